/* SPDX-License-Identifier: Apache-2.0 */
/*
 * memif MTU BYTES:WARMUP:ITERATIONS: times DPDK's memif driver alone. Two ranks send each other a
 * buffer in frames as long as smld's blocks, straight from where it lies, and drop what arrives
 * unread: there is no sum, no output, no header and no acknowledgement.
 */
#include "ipc/clock.h"
#include "timing.h"

#include <rte_ethdev.h>
#include <rte_version.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#define BURST 8
#define BUFFERS 1023

/* As smld has them. */
static uint16_t frame_bytes = 8896;
static int ring_order = 8;

static void
require(bool holds, const char *what)
{
	if (!holds)
		rte_exit(EXIT_FAILURE, "cannot %s\n", what);
}

static int
allowed_cpu(int index)
{
	cpu_set_t allowed;
	int cpu = -1;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (index %= CPU_COUNT(&allowed); index >= 0; index -= CPU_ISSET(cpu, &allowed) != 0)
		cpu++;
	return cpu;
}

static bool
link_comes_up(void)
{
	struct rte_eth_link link = {0};

	for (int ms = 0; ms < 200 && rte_eth_link_get_nowait(0, &link) == 0 && !link.link_status;
	     ms++)
		usleep(1000);
	return link.link_status;
}

static void
open_port(int rank, const char *socket)
{
	char lcores[32], device[256];
	char *arguments[] = {"memif",
			     "--no-huge",
			     "--no-shconf",
			     "--no-pci",
			     "--no-telemetry",
			     "--log-level=*:critical",
			     "-m",
			     "64",
			     lcores,
			     device};
	struct rte_mempool *pool;

	snprintf(lcores, sizeof(lcores), "--lcores=0@%d", allowed_cpu(rank));
	snprintf(device, sizeof(device),
		 "--vdev=net_memif0,role=%s,socket=%s,socket-abstract=no,rsize=%d,bsize=9664",
		 rank == 0 ? "server" : "client", socket, ring_order);
	require(rte_eal_init(RTE_DIM(arguments), arguments) >= 0, "start DPDK");
	pool = rte_pktmbuf_pool_create("frames", BUFFERS, 64, 0, RTE_PKTMBUF_HEADROOM + frame_bytes,
				       SOCKET_ID_ANY);
	require(pool != NULL && rte_eth_dev_configure(0, 1, 1, &(struct rte_eth_conf){0}) == 0 &&
			rte_eth_rx_queue_setup(0, 0, 64, SOCKET_ID_ANY, NULL, pool) == 0 &&
			rte_eth_tx_queue_setup(0, 0, 64, SOCKET_ID_ANY, NULL) == 0,
		"set up the port");
	/* A client fails until the server has started, and never tries again by itself. */
	while (rte_eth_dev_start(0) != 0 || !link_comes_up())
		if (rank != 0) {
			rte_eth_dev_stop(0);
			usleep(10000);
		}
}

static long
send_some(uint8_t *data, long first, long frames)
{
	struct rte_mbuf mbufs[BURST], *burst[BURST];
	uint16_t count = (uint16_t)RTE_MIN(frames - first, BURST);

	for (uint16_t i = 0; i < count; i++) {
		burst[i] = &mbufs[i];
		mbufs[i] = (struct rte_mbuf){.buf_addr = data + (first + i) * frame_bytes,
					     .pkt_len = frame_bytes,
					     .data_len = frame_bytes,
					     .nb_segs = 1};
		rte_mbuf_refcnt_set(burst[i], 2); /* so that the driver returns it to no pool */
	}
	return rte_eth_tx_burst(0, 0, burst, count);
}

static double
exchange(uint8_t *data, long frames)
{
	uint64_t start_ns = clock_now_ns();

	for (long sent = 0, received = 0; sent < frames || received < frames;) {
		struct rte_mbuf *burst[BURST];
		uint16_t count =
			rte_eth_rx_burst(0, 0, burst, (uint16_t)RTE_MIN(frames - received, BURST));

		rte_pktmbuf_free_bulk(burst, count);
		received += count;
		sent += send_some(data, sent, frames);
	}
	return (double)(clock_now_ns() - start_ns) / NS_PER_S;
}

int
main(int argc, char **argv)
{
	const char *rank = getenv("RANK"), *socket = getenv("MEMIF_SOCKET");
	struct work work;
	double *seconds;
	uint8_t *data;
	long frames;

	require(argc == 3 && work_parse(argv[2], &work) && rank != NULL && socket != NULL,
		"run without MTU BYTES:WARMUP:ITERATIONS, $RANK and $MEMIF_SOCKET");
	if (strcmp(argv[1], "9000") != 0) {
		require(strcmp(argv[1], "1500") == 0, "use another MTU than 1500 or 9000");
		frame_bytes = 1408;
		ring_order = 10;
	}
	frames = (work.bytes + frame_bytes - 1) / frame_bytes;
	data = mmap(NULL, frames * frame_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
		    -1, 0);
	seconds = calloc(work.warmup + work.iterations, sizeof(*seconds));
	require(data != MAP_FAILED && seconds != NULL, "allocate the buffer");
	madvise(data, frames * frame_bytes, MADV_HUGEPAGE);
	memset(data, 1, frames * frame_bytes);
	open_port(rank[0] != '0', socket);
	for (int i = 0; i < work.warmup + work.iterations; i++)
		seconds[i] = exchange(data, frames);
	work_print(&work, rte_version(), seconds + work.warmup);
	free(seconds);
	/* The driver unmaps the rings when the other end goes, even while they are being read. */
	usleep(200000);
	_exit(EXIT_SUCCESS);
}
