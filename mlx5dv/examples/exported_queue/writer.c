/* Posts and polls WRITEs as a GPU kernel would: with the descriptions and the header, and no library. */

#include "devx_queue.h"

/* `Job` of main.rs. */
struct job {
	uint64_t source;
	uint64_t target;
	uint32_t lkey;
	uint32_t rkey;
	uint32_t writes;
	uint32_t bytes; /* of each */
};

enum { BURST = 8 };

/*
 * Copies the job's source to its target, and flushes. Returns DEVX_COMPLETED, or what else a poll gave: DEVX_EMPTY once
 * `is_late` says so. The queues are new, and each holds a burst.
 */
int run_job(const struct devx_qp *qp, const struct devx_cq *cq, const struct job *job, int (*is_late)(void))
{
	struct devx_poller poller = { 0, 0, 0, 0 };
	const uint32_t wqes = job->writes + 1;
	uint32_t posted = 0, completed = 0;

	while (completed < wqes) {
		struct devx_completion completion;
		enum devx_polled polled;

		if (posted < wqes && posted - completed + BURST <= qp->send_blocks) {
			do {
				uint64_t offset = (uint64_t)posted * job->bytes;
				uint8_t flags = posted % BURST == BURST - 1 ? DEVX_SIGNALLED : 0;

				if (posted < job->writes)
					devx_write(qp, (uint16_t)posted, flags, job->source + offset, job->lkey, job->bytes,
						   job->target + offset, job->rkey);
				else
					devx_dump(qp, (uint16_t)posted, job->source, job->lkey);
			} while (++posted < wqes && posted % BURST != 0);
			devx_ring(qp, (uint16_t)posted);
		}

		polled = devx_poll(cq, &poller, &completion);
		if (polled == DEVX_COMPLETED)
			completed += (uint16_t)(completion.index + 1 - completed);
		else if (polled != DEVX_EMPTY || is_late())
			return polled;
	}
	return DEVX_COMPLETED;
}
