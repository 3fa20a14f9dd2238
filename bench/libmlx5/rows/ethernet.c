/*
 * The Ethernet rows of the safe layer, on raw packet queue pairs. Only the last send of a batch is signalled, and
 * buffers are posted again in a circle, so nothing is noted for any frame.
 */
#include "queues.h"

enum { DEPTH = 512, BUFFER_BYTES = 2048, BUFFER_STRIDE = BUFFER_BYTES + 128, FRAME_BYTES = 64, ETHERNET_PORT = 2 };
enum job { SEND, RECEIVE, FORWARD };

struct port {
	struct ibv_qp_ex *qp;
	struct ibv_cq_ex *sent, *received;
	uint64_t buffers;
	uint32_t posted;
};

struct ports {
	struct port *all;
	uint32_t count, turn, lkey;
	uint64_t sum;
	struct ibv_send_wr send[BATCH];
	struct ibv_recv_wr receive[BATCH];
	struct ibv_sge send_sge[BATCH], receive_sge[BATCH];
};

struct port_view {
	struct ring sends, sent, receives, received;
	uint32_t sqn, user_index;
};

/* DEPTH is a multiple of BATCH, so a batch's buffers lie in a row. */
INLINE void post_receives(struct ports *p, struct port *port)
{
	uint64_t address = port->buffers + port->posted % DEPTH * BUFFER_STRIDE;
	for (unsigned k = 0; k < BATCH; k++, address += BUFFER_STRIDE)
		p->receive[k].wr_id = p->receive_sge[k].addr = address;
	port->posted += BATCH;
	struct ibv_recv_wr *bad;
	NEED(!ibv_post_recv(&port->qp->qp_base, p->receive, &bad));
}

INLINE void take_frame(struct ports *p, struct ibv_qp_ex *qp, unsigned k, uint64_t address, uint32_t len,
		       uint64_t *sum, enum job job, enum api api)
{
	if (job == RECEIVE) {
		*sum += address + len;
	} else if (api & WR_POST) {
		if (k == BATCH - 1)
			qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_send(qp);
		ibv_wr_set_sge(qp, p->lkey, address, len);
	} else {
		p->send_sge[k].addr = address, p->send_sge[k].length = len;
	}
}

INLINE void take_frames(struct ports *p, struct port *port, enum job job, enum api api)
{
	struct ibv_cq_ex *cq = port->received;
	struct ibv_qp_ex *qp = port->qp;
	uint64_t sum = 0;
	if (job == SEND) {
		for (unsigned k = 0; k < BATCH; k++)
			take_frame(p, qp, k, port->buffers + k * BUFFER_STRIDE, FRAME_BYTES, &sum, job, api);
	} else if (api & LAZY_POLL) {
		NEED(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
		for (unsigned k = 0; k < BATCH; k++) {
			NEED((k == 0 || !ibv_next_poll(cq)) && cq->status == IBV_WC_SUCCESS);
			take_frame(p, qp, k, cq->wr_id, ibv_wc_read_byte_len(cq), &sum, job, api);
		}
		ibv_end_poll(cq);
	} else {
		struct ibv_wc wc[BATCH];
		NEED(ibv_poll_cq(ibv_cq_ex_to_cq(cq), BATCH, wc) == BATCH);
		for (unsigned k = 0; k < BATCH; k++) {
			NEED(wc[k].status == IBV_WC_SUCCESS);
			take_frame(p, qp, k, wc[k].wr_id, wc[k].byte_len, &sum, job, api);
		}
	}
	p->sum += sum;
}

INLINE void reclaim(struct ports *p, struct port *port, enum job job)
{
	struct ibv_wc wc[ROUND / BATCH];
	int count = ibv_poll_cq(ibv_cq_ex_to_cq(port->sent), ROUND / BATCH, wc);
	NEED(count >= 0);
	for (int k = 0; k < count; k++) {
		NEED(wc[k].status == IBV_WC_SUCCESS);
		if (job == FORWARD)
			post_receives(p, port);
	}
}

INLINE void one_round(struct ports *p, enum job job, enum api api)
{
	p->sum = 0;
	for (unsigned step = 0; step < ROUND / BATCH; step++) {
		BETWEEN_STEPS();
		struct port *port = &p->all[p->turn];
		struct ibv_send_wr *bad;
		if (job != RECEIVE && api & WR_POST)
			ibv_wr_start(port->qp), port->qp->wr_flags = 0;
		take_frames(p, port, job, api);
		if (job == RECEIVE)
			post_receives(p, port);
		else
			NEED(!(api & WR_POST ? ibv_wr_complete(port->qp) : ibv_post_send(&port->qp->qp_base, p->send, &bad)));
		if (job == FORWARD) {
			reclaim(p, port, job);
			p->turn = p->turn + 1 == p->count ? 0 : p->turn + 1;
		}
	}
}

#define ROUND_OF(job, api) static void round_##job##_##api(void *p) { one_round(p, job, api); }
#define ROUNDS_OF(job) ROUND_OF(job, 0) ROUND_OF(job, 1) ROUND_OF(job, 2) ROUND_OF(job, 3)
#define ENTRY(job) [job] = { round_##job##_0, round_##job##_1, round_##job##_2, round_##job##_3 }
ROUNDS_OF(SEND) ROUNDS_OF(RECEIVE) ROUNDS_OF(FORWARD)

static void reclaim_sends(void *state)
{
	struct ports *p = state;
	reclaim(p, p->all, SEND);
}

static struct ibv_cq_ex *create_cq(struct ibv_context *ctx, uint32_t slots, uint64_t fields)
{
	struct ibv_cq_ex *cq = ibv_create_cq_ex(ctx, &(struct ibv_cq_init_attr_ex){
		.cqe = slots - 1, .wc_flags = fields,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED });
	NEED(cq);
	return cq;
}

/* No frame is read or written, so the buffers need only addresses. */
static struct port create_port(struct ibv_pd *pd, uint64_t buffers)
{
	struct port port = { .sent = create_cq(pd->context, DEPTH / BATCH, 0),
			     .received = create_cq(pd->context, DEPTH, IBV_WC_EX_WITH_BYTE_LEN), .buffers = buffers };
	struct ibv_qp *qp = ibv_create_qp_ex(pd->context, &(struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_RAW_PACKET, .pd = pd, .cap = { DEPTH, DEPTH, 1, 1, 0 },
		.send_cq = ibv_cq_ex_to_cq(port.sent), .recv_cq = ibv_cq_ex_to_cq(port.received),
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .send_ops_flags = IBV_QP_EX_WITH_SEND });
	NEED(qp);
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		NEED(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state, .port_num = ETHERNET_PORT },
				    IBV_QP_STATE | IBV_QP_PORT));
	port.qp = ibv_qp_to_qp_ex(qp);
	return port;
}

/* Posts every buffer once. */
struct program ethernet(uint32_t count, enum job job, enum api api)
{
	static void (*const rounds[][APIS])(void *) = { ENTRY(SEND), ENTRY(RECEIVE), ENTRY(FORWARD) };
	setenv("NULLK_ETH_L2", "0", 1);
	const struct queues *q = queues_create(&(struct shape){ .completions = 2, .buffers = 1 });
	struct ports *p = row_allocate(sizeof *p);
	*p = (struct ports){ .all = row_allocate(count * sizeof *p->all), .count = count, .lkey = q->lkey };
	for (unsigned k = 0; k < BATCH; k++) {
		int is_last = k + 1 == BATCH;
		p->send_sge[k] = p->receive_sge[k] = (struct ibv_sge){ .length = BUFFER_BYTES, .lkey = q->lkey };
		p->receive[k] = (struct ibv_recv_wr){
			.next = is_last ? NULL : &p->receive[k + 1], .sg_list = &p->receive_sge[k], .num_sge = 1 };
		p->send[k] = (struct ibv_send_wr){
			.next = is_last ? NULL : &p->send[k + 1], .sg_list = &p->send_sge[k], .num_sge = 1,
			.opcode = IBV_WR_SEND, .send_flags = is_last ? IBV_SEND_SIGNALED : 0 };
	}
	for (uint32_t nth = 0; nth < count; nth++) {
		p->all[nth] = create_port(q->pd, q->local + (uint64_t)nth * DEPTH * BUFFER_STRIDE);
		while (p->all[nth].posted < DEPTH)
			post_receives(p, &p->all[nth]);
	}
	return (struct program){ .state = p, .round = rounds[job][api], .after = job == SEND ? reclaim_sends : NULL };
}

static struct ring completion_ring(struct ibv_cq_ex *cq)
{
	return queues_completion_ring(&(struct queues){ .cq = cq });
}

struct port_view ethernet_port(const struct program *program, uint32_t nth)
{
	const struct port *port = &((const struct ports *)program->state)->all[nth];
	struct mlx5dv_qp dv = { 0 };
	NEED(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .qp = { &port->qp->qp_base, &dv } }, MLX5DV_OBJ_QP));
	return (struct port_view){
		{ dv.sq.buf, dv.dbrec, dv.sq.wqe_cnt, dv.sq.stride }, completion_ring(port->sent),
		{ dv.rq.buf, dv.dbrec, dv.rq.wqe_cnt, dv.rq.stride }, completion_ring(port->received),
		port->qp->qp_base.qp_num, nth };
}

/* Of the addresses and lengths of the frames that the last round has received. */
uint64_t ethernet_sum(const struct program *program) { return ((const struct ports *)program->state)->sum; }
