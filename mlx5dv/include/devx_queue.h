/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * Drives an mlx5 queue pair and completion queue that the Rust crate mlx5dv has exported. The header stands alone, and
 * is written for C99, C++ and CUDA. No GPU has run it.
 *
 * One thread at a time may use a queue. Counts of blocks and of receives start at 0 and wrap at 2^16. The caller
 * keeps them, and never has more outstanding than a ring holds.
 */

#ifndef DEVX_QUEUE_H
#define DEVX_QUEUE_H

#include <stdint.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "devx_queue.h needs a little-endian processor"
#endif

/*
 * For another processor, define these three before the header is included. DEVX_FENCE orders all earlier accesses
 * before all later ones as the adapter sees them, and sends write-combined stores on their way. DEVX_READ_FENCE
 * orders earlier loads before later loads and stores.
 */
#if defined(DEVX_FUNCTION)
#elif defined(__CUDACC__)
#define DEVX_FUNCTION static __device__ inline
#define DEVX_FENCE() __threadfence_system()
#define DEVX_READ_FENCE() __threadfence_system()
#elif defined(__x86_64__)
#define DEVX_FUNCTION static inline
#define DEVX_FENCE() __asm__ volatile("mfence" ::: "memory")
#define DEVX_READ_FENCE() __asm__ volatile("" ::: "memory")
#elif defined(__aarch64__)
#define DEVX_FUNCTION static inline
#define DEVX_FENCE() __asm__ volatile("dsb sy" ::: "memory")
#define DEVX_READ_FENCE() __asm__ volatile("dmb oshld" ::: "memory")
#else
#error "define DEVX_FUNCTION, DEVX_FENCE and DEVX_READ_FENCE for this processor"
#endif

/* mlx5dv::raw::QpDescription. */
struct devx_qp {
	uint64_t send_ring;
	uint64_t send_record; /* the big-endian count of send blocks; 0 if the queue does not use it */
	uint64_t doorbell; /* as the exporting process maps it; 0 for a managed send queue */
	uint64_t receive_ring; /* 0 if there is none */
	uint64_t receive_record; /* the big-endian count of receives; 0 if there is no receive ring */
	uint32_t qpn;
	uint32_t user_index;
	uint32_t send_blocks; /* a power of two */
	uint32_t max_wqe_bytes;
	uint32_t receive_slots; /* a power of two, or 0 */
	uint32_t receive_stride;
};

/* mlx5dv::raw::CqMode. */
enum devx_cq_mode {
	DEVX_CQ_ORDINARY = 0,
	DEVX_CQ_IGNORES_OVERRUN = 1,
	DEVX_CQ_COLLAPSED = 2,
};

/* mlx5dv::raw::CqDescription. */
struct devx_cq {
	uint64_t ring;
	uint64_t record; /* the big-endian count of consumed CQEs; 0 if the adapter does not read it */
	uint32_t cqn;
	uint32_t slots; /* a power of two */
	uint32_t stride; /* 64, or 128 with the CQE in the second half */
	uint32_t mode; /* enum devx_cq_mode */
};

enum {
	DEVX_BLOCK_BYTES = 64,
	DEVX_SEGMENT_BYTES = 16,
	DEVX_OPCODE_RDMA_WRITE = 0x08,
	DEVX_OPCODE_DUMP = 0x23,
	DEVX_SIGNALLED = 0x08, /* a flag: the WQE gets a CQE even if it succeeds */
	DEVX_FENCED = 0x80, /* a flag: the WQE waits for the READs and atomics before it */
	DEVX_END_OF_LIST = 0x100, /* the key that ends a short scatter list */

	DEVX_CQE_BYTES = 64,
	DEVX_CQE_BYTE_COUNT = 44, /* offsets in a CQE */
	DEVX_CQE_SYNDROME = 55,
	DEVX_CQE_TRAILER = 56,
	DEVX_CQE_OP_OWN = 63,
	DEVX_CQE_UNWRITTEN = 0xf1, /* a value of the last byte */
	DEVX_CQE_REQ = 0, /* opcodes of a CQE */
	DEVX_CQE_REQ_ERR = 13,
	DEVX_CQE_RESP_ERR = 14,
	DEVX_CQE_INVALID = 15,
	DEVX_SYNDROME_FLUSHED = 0x05,
	DEVX_CQ_INDEX_MASK = 0xffffff,
};

DEVX_FUNCTION uint32_t devx_swap32(uint32_t value)
{
	return value << 24 | (value & 0xff00) << 8 | (value >> 8 & 0xff00) | value >> 24;
}

DEVX_FUNCTION uint64_t devx_swap64(uint64_t value)
{
	return (uint64_t)devx_swap32((uint32_t)value) << 32 | devx_swap32((uint32_t)(value >> 32));
}

/* Stores a 16-byte segment of two big-endian words. */
DEVX_FUNCTION void devx_put_segment(uint64_t segment, uint64_t first, uint64_t second)
{
	volatile uint64_t *words = (volatile uint64_t *)(uintptr_t)segment;

	words[0] = devx_swap64(first);
	words[1] = devx_swap64(second);
}

DEVX_FUNCTION void devx_put_data(uint64_t segment, uint64_t address, uint32_t lkey, uint32_t bytes)
{
	devx_put_segment(segment, (uint64_t)bytes << 32 | lkey, address);
}

/* The first word of a control segment, which is also the form of a doorbell. */
DEVX_FUNCTION uint64_t devx_control_word(const struct devx_qp *qp, uint16_t index, uint8_t opcode, uint8_t segments)
{
	return (uint64_t)index << 40 | (uint64_t)opcode << 32 | (uint64_t)qp->qpn << 8 | segments;
}

/* Writes the control segment of the WQE that starts at block `index`, and returns the address of the next segment. */
DEVX_FUNCTION uint64_t devx_start_wqe(const struct devx_qp *qp, uint16_t index, uint8_t opcode, uint8_t segments,
				      uint8_t flags)
{
	uint64_t wqe = qp->send_ring + (uint64_t)(index & (qp->send_blocks - 1)) * DEVX_BLOCK_BYTES;

	devx_put_segment(wqe, devx_control_word(qp, index, opcode, segments), (uint64_t)flags << 32);
	return wqe + DEVX_SEGMENT_BYTES;
}

/* Writes an RDMA WRITE of under 2 GiB, for RC or UC, to block `index`. */
DEVX_FUNCTION void devx_write(const struct devx_qp *qp, uint16_t index, uint8_t flags, uint64_t address, uint32_t lkey,
			      uint32_t bytes, uint64_t remote_address, uint32_t rkey)
{
	/* In a data segment, a count of 0 would mean 2 GiB. */
	uint64_t remote = devx_start_wqe(qp, index, DEVX_OPCODE_RDMA_WRITE, bytes ? 3 : 2, flags);

	devx_put_segment(remote, remote_address, (uint64_t)rkey << 32);
	if (bytes)
		devx_put_data(remote + DEVX_SEGMENT_BYTES, address, lkey, bytes);
}

/*
 * Writes a signalled, fenced DUMP to block `index`: the adapter reads the byte at `address` and sends nothing. A read
 * cannot pass a write on PCIe, so its completion shows that the adapter's earlier writes to that device's memory have
 * landed, those of the queue's READs included.
 */
DEVX_FUNCTION void devx_dump(const struct devx_qp *qp, uint16_t index, uint64_t address, uint32_t lkey)
{
	devx_put_data(devx_start_wqe(qp, index, DEVX_OPCODE_DUMP, 2, DEVX_SIGNALLED | DEVX_FENCED), address, lkey, 1);
}

/* Hands the adapter all WQEs before block `head`. */
DEVX_FUNCTION void devx_ring(const struct devx_qp *qp, uint16_t head)
{
	DEVX_FENCE();
	if (qp->send_record) {
		*(volatile uint32_t *)(uintptr_t)qp->send_record = devx_swap32(head);
		DEVX_FENCE();
	}
	if (qp->doorbell) {
		*(volatile uint64_t *)(uintptr_t)qp->doorbell = devx_swap64(devx_control_word(qp, head, 0, 0));
		DEVX_FENCE();
	}
}

/* Posts the receive with the count `index`, of 1 byte to under 2 GiB, and hands it to the adapter. */
DEVX_FUNCTION void devx_receive(const struct devx_qp *qp, uint16_t index, uint64_t address, uint32_t lkey,
				uint32_t bytes)
{
	uint64_t wqe = qp->receive_ring + (uint64_t)(index & (qp->receive_slots - 1)) * qp->receive_stride;

	devx_put_data(wqe, address, lkey, bytes);
	if (qp->receive_stride > DEVX_SEGMENT_BYTES)
		devx_put_data(wqe + DEVX_SEGMENT_BYTES, 0, DEVX_END_OF_LIST, 0);
	DEVX_FENCE();
	*(volatile uint32_t *)(uintptr_t)qp->receive_record = devx_swap32((uint16_t)(index + 1));
}

/* How far a completion queue has been read. It starts as zeros. */
struct devx_poller {
	uint64_t taken; /* of a collapsed queue, the end of the last CQE */
	uint32_t consumed;
	uint8_t is_lapped;
	uint8_t has_failed;
};

struct devx_completion {
	uint32_t qpn;
	uint32_t bytes; /* of a receive or a READ; 0 on a collapsed queue */
	uint16_t index; /* the count at which the WQE starts; all earlier WQEs of its ring have ended too */
	uint8_t opcode; /* DEVX_CQE_REQ for a send that has succeeded */
	uint8_t syndrome; /* of a failure */
};

enum devx_polled {
	DEVX_EMPTY,
	DEVX_COMPLETED,
	DEVX_FAILED,
	/* On a collapsed queue, a flush has taken the place of any CQE that said why. Earlier WQEs may have failed. */
	DEVX_OVERWRITTEN,
	/* A queue that ignores overrun has had as many CQEs waiting as it has slots. It is of no more use. */
	DEVX_LAPPED,
};

DEVX_FUNCTION volatile uint8_t *devx_cqe(const struct devx_cq *cq, uint32_t index)
{
	uint64_t slot = cq->mode == DEVX_CQ_COLLAPSED ? 0 : index & (cq->slots - 1);

	return (volatile uint8_t *)(uintptr_t)(cq->ring + (slot + 1) * cq->stride - DEVX_CQE_BYTES);
}

/* The last eight bytes of a CQE in one load, so that they are all of one completion. */
DEVX_FUNCTION uint64_t devx_trailer(const volatile uint8_t *cqe)
{
	return devx_swap64(*(const volatile uint64_t *)(cqe + DEVX_CQE_TRAILER));
}

/*
 * Takes the next completion, or of a collapsed queue the latest. `completion` means nothing after DEVX_EMPTY and
 * DEVX_LAPPED. The queue pairs must not scatter to their CQEs.
 */
DEVX_FUNCTION enum devx_polled devx_poll(const struct devx_cq *cq, struct devx_poller *poller,
					 struct devx_completion *completion)
{
	volatile uint8_t *cqe = devx_cqe(cq, poller->consumed);
	uint64_t trailer = devx_trailer(cqe);
	uint8_t opcode = (uint8_t)trailer >> 4;
	int is_failure = opcode == DEVX_CQE_REQ_ERR || opcode == DEVX_CQE_RESP_ERR;
	int is_first_failure = is_failure && !poller->has_failed;

	if (poller->is_lapped)
		return DEVX_LAPPED;
	if (opcode == DEVX_CQE_INVALID)
		return DEVX_EMPTY;
	if (cq->mode == DEVX_CQ_ORDINARY && (trailer & 1) != ((poller->consumed & cq->slots) != 0))
		return DEVX_EMPTY;
	if (cq->mode == DEVX_CQ_COLLAPSED && trailer == poller->taken)
		return DEVX_EMPTY;

	DEVX_READ_FENCE();
	completion->qpn = (uint32_t)(trailer >> 32) & 0xffffff;
	completion->index = (uint16_t)(trailer >> 16);
	completion->opcode = opcode;
	completion->syndrome = is_failure ? cqe[DEVX_CQE_SYNDROME] : 0;
	completion->bytes = 0;
	if (!is_failure && cq->mode != DEVX_CQ_COLLAPSED)
		completion->bytes = devx_swap32(*(volatile uint32_t *)(cqe + DEVX_CQE_BYTE_COUNT));
	DEVX_READ_FENCE();

	if (cq->mode == DEVX_CQ_ORDINARY) {
		*(volatile uint32_t *)(uintptr_t)cq->record = devx_swap32(++poller->consumed & DEVX_CQ_INDEX_MASK);
	} else if (cq->mode == DEVX_CQ_IGNORES_OVERRUN) {
		/*
		 * The owner bit cannot show a lap, so each slot is marked once it has been read. The adapter must write the
		 * slot before this one in order to reach this one again.
		 */
		cqe[DEVX_CQE_OP_OWN] = DEVX_CQE_UNWRITTEN;
		DEVX_FENCE();
		poller->is_lapped = devx_cqe(cq, poller->consumed - 1)[DEVX_CQE_OP_OWN] >> 4 != DEVX_CQE_INVALID;
		if (poller->is_lapped)
			return DEVX_LAPPED;
		poller->consumed++;
	} else {
		/* The syndrome may be that of a later CQE. */
		if (is_failure && devx_trailer(cqe) != trailer)
			return DEVX_EMPTY;
		poller->taken = trailer;
		poller->has_failed |= is_failure;
		if (is_first_failure && completion->syndrome == DEVX_SYNDROME_FLUSHED)
			return DEVX_OVERWRITTEN;
	}
	return is_failure ? DEVX_FAILED : DEVX_COMPLETED;
}

#endif
