/*
 * What the files of this folder share. Each is libmlx5's side of a row, as a program that the Rust benchmark times
 * and plays the adapter for. All are linked into one library; bench/src/verbs.rs declares the same interface.
 */
#pragma once

#include <stdint.h>
#include <stdlib.h>

#include <infiniband/mlx5dv.h>

#define NEED(x) do { if (__builtin_expect(!(x), 0)) row_failed(#x, __FILE__, __LINE__); } while (0)
#define INLINE static inline __attribute__((always_inline))
/* As in the Rust loops, the program's state goes through memory between steps. */
#define BETWEEN_STEPS() __asm__ volatile("" ::: "memory")

enum { ROUND = 256, BATCH = 32, STRIDE = 64 };
enum { PAYLOAD = 128 }; /* too many bytes to be inlined or to arrive in a CQE */

/* The calls that a program makes: ibv_post_send and ibv_poll_cq, but for these. */
enum api { CLASSIC = 0, WR_POST = 1 /* ibv_wr_* */, LAZY_POLL = 2 /* ibv_start_poll */, APIS = 4 };

enum transport { RC, DC };

struct shape {
	enum transport transport;
	uint32_t queue_pairs, send_depth, max_inline, completions;
	uint32_t shared_receives; /* 0 for no shared queue */
	uint32_t buffers;         /* of up to PAYLOAD bytes each */
};

/* Queue pairs on one CQ, in a thread domain and without locks. They are never destroyed. */
struct queues {
	struct shape shape;
	struct ibv_pd *pd;
	struct ibv_cq_ex *cq;
	struct ibv_srq *srq;
	struct ibv_qp_ex **qps;
	uint64_t local, remote;
	uint32_t lkey, rkey;
};

/* Only round is measured. It is NULL where the program has no form for an API; before and after may be too. */
struct program {
	void *state;
	void (*before)(void *), (*round)(void *), (*after)(void *);
};

struct ring {
	void *start, *record;
	uint32_t slots, stride;
};

struct queues *queues_create(const struct shape *shape);
struct ring queues_completion_ring(const struct queues *q);

__attribute__((noreturn, cold)) void row_failed(const char *what, const char *file, int line);

/* Zeroed, and on a cache line. */
void *row_allocate(size_t bytes);
