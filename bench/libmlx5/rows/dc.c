/* safe_dc_x32 and safe_dc_x1_bf: signalled WRITEs of a DC initiator. Only ibv_wr_* can post to one. */
#include "polls.h"

enum { TARGET = 0x77, TARGET_KEY = 0x5eed };

struct initiator {
	struct queues q;
	struct ibv_qp_ex *qp;
	struct mlx5dv_qp_ex *dv;
	struct ibv_ah *ah;
};

static inline __attribute__((always_inline)) void post_round(const struct initiator *dc, uint64_t batch)
{
	for (uint64_t first = 0; first < ROUND; first += batch) {
		BETWEEN_STEPS();
		struct ibv_qp_ex *qp = dc->qp;
		ibv_wr_start(qp);
		for (uint64_t i = first; i < first + batch; i++) {
			qp->wr_id = i; /* wr_flags is set once */
			ibv_wr_rdma_write(qp, dc->q.rkey, dc->q.remote + PAYLOAD * i);
			mlx5dv_wr_set_dc_addr(dc->dv, dc->ah, TARGET, TARGET_KEY);
			ibv_wr_set_sge(qp, dc->q.lkey, dc->q.local + PAYLOAD * i, PAYLOAD);
		}
		NEED(!ibv_wr_complete(qp));
	}
}

static void post_batches(void *state) { post_round(state, BATCH); }
static void post_singly(void *state) { post_round(state, 1); }
static void poll_all(void *state) { poll_round(&((struct initiator *)state)->q, CLASSIC); }

static struct program start(const struct queues *q, enum api api, void (*round)(void *))
{
	struct initiator *dc = row_allocate(sizeof *dc);
	*dc = (struct initiator){ *q, q->qps[0], mlx5dv_qp_ex_from_ibv_qp_ex(q->qps[0]) };
	NEED(dc->ah = ibv_create_ah(q->pd, &(struct ibv_ah_attr){ .dlid = 5, .port_num = 1 }));
	dc->qp->wr_flags = IBV_SEND_SIGNALED;
	return (struct program){ .state = dc, .round = api == WR_POST ? round : NULL, .after = poll_all };
}

struct program dc_writes(const struct queues *q, enum api api) { return start(q, api, post_batches); }
struct program dc_lone_writes(const struct queues *q, enum api api) { return start(q, api, post_singly); }
