/*
 * bench.c as a library, so that the Rust benchmark can take turns with its loops in one process.
 * Nothing here is measured. bench/src/baseline.rs declares the same interface.
 */
#define main bench_main
#include "bench.c"

/* Where libmlx5 has put a queue, and the values that every variant posts. */
struct view {
	void *send_ring, *receive_ring, *record, *doorbell, *cq_ring, *cq_record;
	uint64_t local, remote;
	uint32_t send_blocks, qpn, lkey, rkey, len, offload_key;
	uint8_t address_vector[sizeof(struct mlx5_wqe_av)];
};

static _Alignas(4096) char payload[MEMORY];

const struct row *baseline_row(const char *name)
{
	for (size_t i = 0; i < sizeof payload; i++)
		payload[i] = i * 7 + i / 256;
	for (const struct row *r = rows; r < rows + sizeof rows / sizeof *rows; r++)
		if (!strcmp(r->name, name))
			return r;
	return NULL;
}

/* NULL where libmlx5 has no such API. */
struct queue *baseline_create(const struct row *r, enum variant v)
{
	return exists(r, v) ? create(r, v, payload) : NULL;
}

void baseline_view(const struct queue *q, struct view *view)
{
	*view = (struct view){ q->dv.sq.buf, q->dv.rq.buf, q->dv.dbrec, q->dv.bf.reg, q->dvcq.buf, q->dvcq.dbrec,
			       q->local, q->remote, q->dv.sq.wqe_cnt, q->qpn, q->lkey, q->rkey, q->len, q->offload_key };
	memcpy(view->address_vector, &q->av, sizeof q->av);
}

double baseline_sample(const struct row *r, enum variant v, struct queue *q) { return sample(r, v, q); }
double baseline_measure(void (*round)(struct queue *), struct queue *state) { return measure(round, state); }
void baseline_fabricate(const struct row *r, struct queue *q) { fabricate(q, r->op); }

/* What differs between two queues where the device would look, or NULL. */
const char *baseline_difference(const struct row *r, const struct queue *a, const struct queue *b)
{
	if (rings_differ(r->op, a, b))
		return "ring";
	if (memcmp(a->dv.dbrec, b->dv.dbrec, 8))
		return "doorbell record";
	if (memcmp(a->dv.bf.reg, b->dv.bf.reg, 2 * BF_HALF))
		return "doorbell register";
	return r->op == POLL && a->dvcq.dbrec[0] != b->dvcq.dbrec[0] ? "consumer index" : NULL;
}

int baseline_is_counting(void) { return RUNNING_ON_VALGRIND; }
void baseline_start_count(void) { CALLGRIND_ZERO_STATS; }
void baseline_dump_count(const char *label) { CALLGRIND_DUMP_STATS_AT(label); }
