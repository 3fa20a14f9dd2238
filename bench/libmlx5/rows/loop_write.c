/*
 * loop_write: post, poll, reuse. One WRITE in RUN is signalled, and its wr_id names the run of buffers that is free
 * again with it, so nothing is done for the completion of an unsignalled one.
 */
#include "queues.h"

enum { RUN = 16, RUNS = BATCH / RUN };

struct writer {
	struct queues q;
	uint32_t turn;
	uint64_t written;
	struct ibv_send_wr wr[BATCH];
	struct ibv_sge sge[BATCH];
};

/* Posts these runs of buffers on the queue pair whose turn it is. */
INLINE void post(struct writer *w, const uint64_t *runs, enum api api)
{
	struct ibv_qp_ex *qp = w->q.qps[w->turn];
	uint64_t remote = w->q.remote + PAYLOAD * (w->written & (w->q.shape.buffers - 1));
	if (api & WR_POST)
		ibv_wr_start(qp);
	for (unsigned run = 0; run < RUNS; run++) {
		uint64_t local = runs[run];
		if (api & WR_POST)
			qp->wr_id = local, qp->wr_flags = 0;
		else
			w->wr[run * RUN + RUN - 1].wr_id = local;
		for (unsigned k = 0; k < RUN; k++, local += PAYLOAD, remote += PAYLOAD) {
			if (api & WR_POST) {
				if (k == RUN - 1)
					qp->wr_flags = IBV_SEND_SIGNALED;
				ibv_wr_rdma_write(qp, w->q.rkey, remote);
				ibv_wr_set_sge(qp, w->q.lkey, local, PAYLOAD);
			} else {
				w->sge[run * RUN + k].addr = local;
				w->wr[run * RUN + k].wr.rdma.remote_addr = remote;
			}
		}
	}
	struct ibv_send_wr *bad;
	NEED(!(api & WR_POST ? ibv_wr_complete(qp) : ibv_post_send(&qp->qp_base, w->wr, &bad)));
	w->written += BATCH;
	w->turn = w->turn + 1 == w->q.shape.queue_pairs ? 0 : w->turn + 1;
}

INLINE void poll_runs(struct ibv_cq_ex *cq, uint64_t *runs, enum api api)
{
	if (api & LAZY_POLL) {
		NEED(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
		for (unsigned run = 0; run < RUNS; run++) {
			NEED((run == 0 || !ibv_next_poll(cq)) && cq->status == IBV_WC_SUCCESS);
			runs[run] = cq->wr_id;
		}
		ibv_end_poll(cq);
		return;
	}
	struct ibv_wc wc[RUNS];
	NEED(ibv_poll_cq(ibv_cq_ex_to_cq(cq), RUNS, wc) == RUNS);
	for (unsigned run = 0; run < RUNS; run++) {
		NEED(wc[run].status == IBV_WC_SUCCESS);
		runs[run] = wc[run].wr_id;
	}
}

INLINE void one_round(struct writer *w, enum api api)
{
	for (unsigned step = 0; step < ROUND / BATCH; step++) {
		uint64_t runs[RUNS];
		BETWEEN_STEPS();
		poll_runs(w->q.cq, runs, api);
		post(w, runs, api);
	}
}

static void round_classic(void *w) { one_round(w, CLASSIC); }
static void round_extended(void *w) { one_round(w, WR_POST | LAZY_POLL); }

/* Posts every buffer once. */
struct program loop_write(const struct queues *q, enum api api)
{
	static void (*const rounds[APIS])(void *) = { [CLASSIC] = round_classic, [WR_POST | LAZY_POLL] = round_extended };
	struct writer *w = row_allocate(sizeof *w);
	w->q = *q;
	for (unsigned k = 0; k < BATCH; k++) {
		w->sge[k] = (struct ibv_sge){ .length = PAYLOAD, .lkey = q->lkey };
		w->wr[k] = (struct ibv_send_wr){
			.next = k + 1 < BATCH ? &w->wr[k + 1] : NULL, .sg_list = &w->sge[k], .num_sge = 1,
			.opcode = IBV_WR_RDMA_WRITE, .wr.rdma.rkey = q->rkey,
			.send_flags = k % RUN == RUN - 1 ? IBV_SEND_SIGNALED : 0 };
	}
	while (w->written < q->shape.buffers) {
		uint64_t runs[RUNS];
		for (unsigned run = 0; run < RUNS; run++)
			runs[run] = q->local + PAYLOAD * (w->written + run * RUN);
		post(w, runs, CLASSIC);
	}
	return (struct program){ .state = w, .round = rounds[api] };
}
