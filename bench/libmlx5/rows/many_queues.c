/* poll_shared_x32 and safe_poll_srq_*: polling a CQ on which queue pairs take turns. */
#include "polls.h"

static void post_writes(void *state)
{
	const struct queues *q = state;
	for (uint64_t i = 0; i < ROUND; i++) {
		struct ibv_qp_ex *qp = q->qps[i % q->shape.queue_pairs];
		ibv_wr_start(qp);
		qp->wr_id = i, qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_rdma_write(qp, q->rkey, q->remote);
		ibv_wr_set_sge(qp, q->lkey, q->local, PAYLOAD);
		NEED(!ibv_wr_complete(qp));
	}
}

static void post_receives(void *state)
{
	const struct queues *q = state;
	for (uint64_t i = 0; i < ROUND; i++) {
		struct ibv_sge sge = { q->local + PAYLOAD * i, PAYLOAD, q->lkey };
		struct ibv_recv_wr wr = { .wr_id = i, .sg_list = &sge, .num_sge = 1 }, *bad;
		NEED(!ibv_post_srq_recv(q->srq, &wr, &bad));
	}
}

static void round_classic(void *q) { poll_round(q, CLASSIC); }
static void round_lazy_poll(void *q) { poll_round(q, LAZY_POLL); }

/* It polls receives if the queue pairs have a shared queue, and else WRITEs. */
struct program many_queues(struct queues *q, enum api api)
{
	static void (*const rounds[APIS])(void *) = { [CLASSIC] = round_classic, [LAZY_POLL] = round_lazy_poll };
	return (struct program){ .state = q, .before = q->srq ? post_receives : post_writes, .round = rounds[api] };
}
