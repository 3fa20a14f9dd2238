/* Polling ROUND completions whose wr_ids count from 0, as bench.c does. */
#pragma once

#include "queues.h"

/* Returns the sum of the wr_ids of BATCH completions. */
INLINE uint64_t poll_batch(struct ibv_cq_ex *cq, enum api api)
{
	uint64_t sum = 0;
	if (api & LAZY_POLL) {
		unsigned count = 0;
		NEED(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
		do {
			NEED(cq->status == IBV_WC_SUCCESS);
			sum += cq->wr_id;
		} while (++count < BATCH && !ibv_next_poll(cq));
		ibv_end_poll(cq);
		NEED(count == BATCH);
		return sum;
	}
	struct ibv_wc wc[BATCH];
	NEED(ibv_poll_cq(ibv_cq_ex_to_cq(cq), BATCH, wc) == BATCH);
	for (unsigned k = 0; k < BATCH; k++) {
		NEED(wc[k].status == IBV_WC_SUCCESS);
		sum += wc[k].wr_id;
	}
	return sum;
}

INLINE void poll_round(const struct queues *q, enum api api)
{
	uint64_t sum = 0;
	for (unsigned step = 0; step < ROUND / BATCH; step++) {
		BETWEEN_STEPS();
		sum += poll_batch(q->cq, api);
	}
	NEED(sum == ROUND * (ROUND - 1) / 2);
}
