/* Makes the queues of a row over the null kernel, and says where their rings are. Nothing here is measured. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "queues.h"

struct qp_view {
	struct ring sends;
	uint32_t qpn, user_index;
};

void row_failed(const char *what, const char *file, int line)
{
	fprintf(stderr, "%s:%d: %s failed (errno %d)\n", file, line, what, errno);
	exit(1);
}

void *row_allocate(size_t bytes)
{
	void *memory;
	NEED(!posix_memalign(&memory, 64, bytes));
	return memset(memory, 0, bytes);
}

static struct ibv_qp_ex *create_qp(const struct queues *q)
{
	const struct shape *shape = &q->shape;
	struct ibv_cq *cq = ibv_cq_ex_to_cq(q->cq);
	struct mlx5dv_qp_init_attr initiator = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
						 .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI };
	struct ibv_qp *qp = mlx5dv_create_qp(q->pd->context, &(struct ibv_qp_init_attr_ex){
		.qp_type = shape->transport == DC ? IBV_QPT_DRIVER : IBV_QPT_RC,
		.send_cq = cq, .recv_cq = cq, .srq = q->srq, .pd = q->pd,
		.cap = { .max_send_wr = shape->send_depth, .max_send_sge = 1, .max_inline_data = shape->max_inline },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = q->srq ? IBV_QP_EX_WITH_SEND : IBV_QP_EX_WITH_RDMA_WRITE,
	}, shape->transport == DC ? &initiator : NULL);
	NEED(qp);
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		NEED(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state, .port_num = 1 }, IBV_QP_STATE | IBV_QP_PORT));
	return ibv_qp_to_qp_ex(qp);
}

struct queues *queues_create(const struct shape *shape)
{
	setenv("MLX5_SINGLE_THREADED", "1", 1);
	/* An 8-byte doorbell costs it less than the BlueFlame copy that the safe layer makes of a lone WQE. */
	setenv("MLX5_SHUT_UP_BF", "1", 1);
	unsetenv("NULLK_QPN");
	struct ibv_device **devices = ibv_get_device_list(NULL);
	NEED(devices && devices[0] && !strcmp(devices[0]->name, "mlx5_null"));
	struct ibv_context *ctx = ibv_open_device(devices[0]);
	NEED(ctx);
	unsetenv("MLX5_SHUT_UP_BF");

	struct queues *q = row_allocate(sizeof *q);
	struct ibv_pd *pd = ibv_alloc_pd(ctx);
	struct ibv_td *td = ibv_alloc_td(ctx, &(struct ibv_td_init_attr){ 0 });
	NEED(pd && td);
	size_t bytes = (size_t)shape->buffers * PAYLOAD;
	struct ibv_mr *mr = ibv_reg_mr(pd, row_allocate(bytes), bytes, IBV_ACCESS_LOCAL_WRITE);
	NEED(mr);
	*q = (struct queues){ .shape = *shape, .local = (uintptr_t)mr->addr, .lkey = mr->lkey,
			      .remote = 0x7f0012340000, .rkey = 0x1a3b00 };
	NEED(q->pd = ibv_alloc_parent_domain(ctx, &(struct ibv_parent_domain_init_attr){ .pd = pd, .td = td }));
	NEED(q->cq = ibv_create_cq_ex(ctx, &(struct ibv_cq_init_attr_ex){
		.cqe = shape->completions - 1, .wc_flags = shape->shared_receives ? IBV_WC_EX_WITH_QP_NUM | IBV_WC_EX_WITH_BYTE_LEN : 0,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED }));
	if (shape->shared_receives)
		NEED(q->srq = ibv_create_srq(q->pd, &(struct ibv_srq_init_attr){ .attr = { shape->shared_receives, 1 } }));
	q->qps = row_allocate(shape->queue_pairs * sizeof *q->qps);
	for (uint32_t i = 0; i < shape->queue_pairs; i++)
		q->qps[i] = create_qp(q);
	return q;
}

struct ring queues_completion_ring(const struct queues *q)
{
	struct mlx5dv_cq dv = { 0 };
	NEED(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { ibv_cq_ex_to_cq(q->cq), &dv } }, MLX5DV_OBJ_CQ));
	return (struct ring){ dv.buf, dv.dbrec, dv.cqe_cnt, dv.cqe_size };
}

/* The queues must have a shared one. mlx5dv does not give its size, but its last slot is the list's first tail. */
struct ring queues_shared_ring(const struct queues *q)
{
	struct mlx5dv_srq dv = { 0 };
	NEED(q->srq && !mlx5dv_init_obj(&(struct mlx5dv_obj){ .srq = { q->srq, &dv } }, MLX5DV_OBJ_SRQ));
	return (struct ring){ dv.buf, dv.dbrec, dv.tail + 1, dv.stride };
}

/* libmlx5 hands out the user indices of a context in order, and a plain SRQ takes none. */
struct qp_view queues_queue_pair(const struct queues *q, uint32_t nth)
{
	struct ibv_qp *qp = &q->qps[nth]->qp_base;
	struct mlx5dv_qp dv = { 0 };
	NEED(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .qp = { qp, &dv } }, MLX5DV_OBJ_QP));
	return (struct qp_view){ { dv.sq.buf, dv.dbrec, dv.sq.wqe_cnt, dv.sq.stride }, qp->qp_num, nth };
}
