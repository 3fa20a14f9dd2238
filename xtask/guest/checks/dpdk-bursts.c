/*
 * Counts the instructions of DPDK's burst functions: dpdk-bursts EAL_OPTION...
 *
 * One burst of frames goes round and round by loopback, so each call moves a whole burst and no poll is empty.
 * The processor's trap flag is set only around those calls, and each trap is counted.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_flow.h>
#include <rte_mbuf.h>
#include <rte_version.h>

enum { PORT = 0, QUEUE = 0, BURST = 32, FRAME_BYTES = 64, DESCRIPTORS = 512, MBUFS = 8191, CACHED_MBUFS = 256 };
/* Whole passes over the rings, so that work which is done only now and then has its share. */
enum { WARM_BURSTS = 2 * DESCRIPTORS / BURST, COUNTED_BURSTS = 2 * DESCRIPTORS / BURST };
enum { EXPERIMENTAL_ETHER_TYPE = 0x88b5 };
enum { TRAP_FLAG = 0x100, WAITS = 1000, WAIT_MICROSECONDS = 10000 };

#define NEED(condition) ((condition) ? (void)0 : rte_exit(EXIT_FAILURE, "does not hold: %s\n", #condition))

static volatile long steps;

/* A string instruction traps for each repetition, and is counted once. */
static void count_step(int signal, siginfo_t *info, void *context)
{
	static greg_t last;
	greg_t next = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];

	(void)signal, (void)info;
	steps += next != last;
	last = next;
}

typedef uint16_t burst_function(struct rte_mbuf **frames);

static uint16_t nothing(struct rte_mbuf **frames) { return (void)frames, BURST; }
static uint16_t receive(struct rte_mbuf **frames) { return rte_eth_rx_burst(PORT, QUEUE, frames, BURST); }
static uint16_t transmit(struct rte_mbuf **frames) { return rte_eth_tx_burst(PORT, QUEUE, frames, BURST); }

/* It calls a function, so the compiler keeps nothing below the stack pointer. */
__attribute__((noipa)) static long steps_of(burst_function *burst, struct rte_mbuf **frames)
{
	steps = 0;
	__asm__ volatile("pushfq; orq %0, (%%rsp); popfq" : : "i"(TRAP_FLAG) : "memory", "cc");
	uint16_t moved = burst(frames);
	__asm__ volatile("pushfq; andq %0, (%%rsp); popfq" : : "i"(~TRAP_FLAG) : "memory", "cc");
	NEED(moved == BURST);
	return steps;
}

/* A counter is asked, because an empty poll would do some of the next one's work. */
static void await_frames(uint64_t count)
{
	uint64_t id, arrived;

	NEED(rte_eth_xstats_get_id_by_name(PORT, "rx_unicast_packets", &id) == 0);
	for (int waits = 0; NEED(rte_eth_xstats_get_by_id(PORT, &id, &arrived, 1) == 1), arrived < count; waits++) {
		NEED(waits < WAITS);
		usleep(WAIT_MICROSECONDS);
	}
}

/* Anything else, such as the multicasts of Linux's own interface, would put the bursts out of step. */
static void admit_only_our_frames(void)
{
	struct rte_flow_item_eth ours = { .hdr.ether_type = RTE_BE16(EXPERIMENTAL_ETHER_TYPE) };
	struct rte_flow_item_eth mask = { .hdr.ether_type = RTE_BE16(UINT16_MAX) };
	struct rte_flow_item pattern[] = { { .type = RTE_FLOW_ITEM_TYPE_ETH, .spec = &ours, .mask = &mask }, { 0 } };
	struct rte_flow_action actions[] = { { RTE_FLOW_ACTION_TYPE_QUEUE, &(struct rte_flow_action_queue){ QUEUE } }, { 0 } };
	struct rte_flow_error error;

	NEED(rte_flow_create(PORT, &(struct rte_flow_attr){ .ingress = 1 }, pattern, actions, &error));
}

/* As testpmd does, it promises that all mbufs are of one pool and have one owner, if the driver can use that. */
static struct rte_mempool *start_port(void)
{
	struct rte_eth_dev_info info;
	struct rte_mempool *pool =
		rte_pktmbuf_pool_create("frames", MBUFS, CACHED_MBUFS, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);

	NEED(pool && rte_eth_dev_info_get(PORT, &info) == 0);
	struct rte_eth_conf config = {
		.lpbk_mode = 1,
		.txmode.offloads = info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE,
	};
	NEED(rte_flow_isolate(PORT, 1, &(struct rte_flow_error){ 0 }) == 0);
	NEED(rte_eth_dev_configure(PORT, 1, 1, &config) == 0);
	NEED(rte_eth_rx_queue_setup(PORT, QUEUE, DESCRIPTORS, SOCKET_ID_ANY, NULL, pool) == 0);
	NEED(rte_eth_tx_queue_setup(PORT, QUEUE, DESCRIPTORS, SOCKET_ID_ANY, NULL) == 0);
	NEED(rte_eth_dev_start(PORT) == 0 && rte_eth_xstats_reset(PORT) == 0);
	admit_only_our_frames();
	return pool;
}

/* Each is for the port's own address, and ends in its number. */
static void make_frames(struct rte_mempool *pool, struct rte_mbuf **frames)
{
	struct rte_ether_hdr header = { .src_addr = { { 2, 0, 0, 0, 0, 2 } }, .ether_type = RTE_BE16(EXPERIMENTAL_ETHER_TYPE) };

	NEED(rte_eth_macaddr_get(PORT, &header.dst_addr) == 0 && rte_pktmbuf_alloc_bulk(pool, frames, BURST) == 0);
	for (int nth = 0; nth < BURST; nth++) {
		char *bytes = rte_pktmbuf_append(frames[nth], FRAME_BYTES);

		NEED(bytes);
		memcpy(memset(bytes, nth, FRAME_BYTES), &header, sizeof(header));
	}
}

static void check_frames(struct rte_mbuf **frames)
{
	for (int nth = 0; nth < BURST; nth++)
		NEED(frames[nth]->pkt_len == FRAME_BYTES && rte_pktmbuf_mtod(frames[nth], char *)[FRAME_BYTES - 1] == nth);
}

int main(int argc, char **argv)
{
	struct sigaction action = { .sa_sigaction = count_step, .sa_flags = SA_SIGINFO };
	struct rte_eth_burst_mode receive_mode, transmit_mode;
	struct rte_mbuf *frames[BURST];
	long receiving = 0, transmitting = 0;

	NEED(rte_eal_init(argc, argv) >= 0 && sigaction(SIGTRAP, &action, NULL) == 0);
	make_frames(start_port(), frames);
	long overhead = steps_of(nothing, frames);

	for (int nth = 1; nth <= WARM_BURSTS + COUNTED_BURSTS; nth++) {
		if (nth <= WARM_BURSTS) {
			NEED(transmit(frames) == BURST);
			await_frames(nth * BURST);
			NEED(receive(frames) == BURST);
		} else {
			transmitting += steps_of(transmit, frames) - overhead;
			await_frames(nth * BURST);
			receiving += steps_of(receive, frames) - overhead;
		}
		check_frames(frames);
	}
	NEED(rte_eth_rx_burst_mode_get(PORT, QUEUE, &receive_mode) == 0);
	NEED(rte_eth_tx_burst_mode_get(PORT, QUEUE, &transmit_mode) == 0);
	printf("%s: receive %.1f (%s), send %.1f (%s)\n", rte_version(), (double)receiving / (COUNTED_BURSTS * BURST),
	       receive_mode.info, (double)transmitting / (COUNTED_BURSTS * BURST), transmit_mode.info);
	NEED(rte_eth_dev_stop(PORT) == 0 && rte_eth_dev_close(PORT) == 0);
	return rte_eal_cleanup();
}
