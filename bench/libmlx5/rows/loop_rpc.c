/*
 * loop_rpc: a server that echoes each request inline, and posts its receive again. A receive's wr_id is its buffer's
 * address. Each queue pair signals one reply in RUN, and the receives of one poll are posted together.
 */
#include "queues.h"

enum { RUN = 16, MESSAGE = 32, REPLY_ID = 0 };

struct client {
	struct ibv_qp_ex *qp;
	uint32_t replies;
};

struct server {
	struct queues q;
	struct client *clients; /* by their numbers, from first_qpn */
	uint32_t first_qpn;
	int64_t owed; /* the requests that this round has still to answer */
	struct ibv_send_wr reply;
	struct ibv_sge reply_sge;
	struct ibv_recv_wr wr[BATCH];
	struct ibv_sge sge[BATCH];
};

/* Answers a request, and makes its buffer the nth of the list of receives. */
INLINE void serve(struct server *s, uint32_t qpn, uint64_t buffer, uint32_t length, unsigned nth, enum api api)
{
	struct client *client = &s->clients[qpn - s->first_qpn];
	struct ibv_qp_ex *qp = client->qp;
	unsigned signal = ++client->replies % RUN ? 0 : IBV_SEND_SIGNALED;
	NEED(length == MESSAGE);
	if (api & WR_POST) {
		ibv_wr_start(qp);
		qp->wr_flags = signal; /* wr_id stays REPLY_ID */
		ibv_wr_send(qp);
		ibv_wr_set_inline_data(qp, (void *)buffer, MESSAGE);
		NEED(!ibv_wr_complete(qp));
	} else {
		struct ibv_send_wr *bad;
		s->reply_sge.addr = buffer;
		s->reply.send_flags = IBV_SEND_INLINE | signal;
		NEED(!ibv_post_send(&qp->qp_base, &s->reply, &bad));
	}
	s->wr[nth].wr_id = s->sge[nth].addr = buffer;
}

INLINE void post_receives(struct server *s, unsigned count)
{
	struct ibv_recv_wr *last = &s->wr[count - 1], *bad;
	last->next = NULL;
	NEED(!ibv_post_srq_recv(s->q.srq, s->wr, &bad));
	last->next = last + 1;
}

/* Serves the requests among up to BATCH completions, and returns how many there were. */
INLINE unsigned poll_requests(struct server *s, enum api api)
{
	struct ibv_cq_ex *cq = s->q.cq;
	unsigned requests = 0;
	if (api & LAZY_POLL) {
		unsigned count = 0;
		NEED(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
		do {
			NEED(cq->status == IBV_WC_SUCCESS);
			if (cq->wr_id != REPLY_ID)
				serve(s, ibv_wc_read_qp_num(cq), cq->wr_id, ibv_wc_read_byte_len(cq), requests++, api);
		} while (++count < BATCH && !ibv_next_poll(cq));
		ibv_end_poll(cq);
		return requests;
	}
	struct ibv_wc wc[BATCH];
	int count = ibv_poll_cq(ibv_cq_ex_to_cq(cq), BATCH, wc);
	NEED(count > 0);
	for (int k = 0; k < count; k++) {
		NEED(wc[k].status == IBV_WC_SUCCESS);
		if (wc[k].wr_id != REPLY_ID)
			serve(s, wc[k].qp_num, wc[k].wr_id, wc[k].byte_len, requests++, api);
	}
	return requests;
}

INLINE void one_round(struct server *s, enum api api)
{
	for (s->owed += ROUND; s->owed > 0;) {
		BETWEEN_STEPS();
		unsigned requests = poll_requests(s, api);
		if (requests)
			post_receives(s, requests);
		s->owed -= requests;
	}
}

static void round_classic(void *s) { one_round(s, CLASSIC); }
static void round_wr_post(void *s) { one_round(s, WR_POST); }
static void round_lazy_poll(void *s) { one_round(s, LAZY_POLL); }
static void round_extended(void *s) { one_round(s, WR_POST | LAZY_POLL); }

/* Posts a receive for every buffer. */
struct program loop_rpc(const struct queues *q, enum api api)
{
	static void (*const rounds[APIS])(void *) = { round_classic, round_wr_post, round_lazy_poll, round_extended };
	struct server *s = row_allocate(sizeof *s);
	s->q = *q;
	s->first_qpn = q->qps[0]->qp_base.qp_num;
	s->clients = row_allocate(q->shape.queue_pairs * sizeof *s->clients);
	for (uint32_t i = 0; i < q->shape.queue_pairs; i++) {
		NEED(q->qps[i]->qp_base.qp_num == s->first_qpn + i);
		s->clients[i].qp = q->qps[i];
		q->qps[i]->wr_id = REPLY_ID;
	}
	s->reply_sge.length = MESSAGE;
	s->reply = (struct ibv_send_wr){ .wr_id = REPLY_ID, .sg_list = &s->reply_sge, .num_sge = 1, .opcode = IBV_WR_SEND };
	for (unsigned k = 0; k < BATCH; k++) {
		s->sge[k] = (struct ibv_sge){ .length = STRIDE, .lkey = q->lkey };
		s->wr[k] = (struct ibv_recv_wr){ .next = &s->wr[k + 1], .sg_list = &s->sge[k], .num_sge = 1 };
	}
	for (uint64_t i = 0; i < q->shape.buffers; i++) {
		s->wr[0].wr_id = s->sge[0].addr = q->local + STRIDE * i;
		post_receives(s, 1);
	}
	return (struct program){ .state = s, .round = rounds[api] };
}
