/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/pool.h"

#include "flow/dpdk_log.h"
#include "util/util.h"

#include <linux/mempolicy.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MIN_BUFFERS_PER_LCORE 512
/*
 * The private area's size sets where frames start. A NIC is fastest with them on a cache line. When
 * the CPU copies them, they start half a line later, so that the protocol's blocks are aligned.
 */
#define PRIVATE_BYTES_FOR_NIC 64
#define PRIVATE_BYTES_FOR_COPIES 32
_Static_assert(sizeof(struct packet) <= PRIVATE_BYTES_FOR_COPIES, "a packet is a private area");
#define TRANSPARENT_HUGEPAGE_BYTES (2 * MIB)

static uint32_t
ring_share(uint32_t buffers, uint32_t divisor, uint32_t most)
{
	return MIN(rte_align32prevpow2(buffers / divisor), most);
}

static struct pool_budget
divide(uint32_t buffers, uint32_t lcores, bool has_descriptors)
{
	struct pool_budget budget = {
		.rx_descriptors = has_descriptors ? ring_share(buffers, 8, 2048) : 64,
		.tx_descriptors = has_descriptors ? ring_share(buffers, 8, 1024) : 0,
		.backlog = ring_share(buffers, 8, 2048),
		.inbox = lcores > 1 ? ring_share(buffers, 8, 4096) : 2,
		.cache = ring_share(buffers, 16, RTE_MEMPOOL_CACHE_MAX_SIZE),
	};
	/* A cache overfills by half, and some drivers need up to two receive queues a lcore. */
	uint32_t reserved = (has_descriptors ? 2 : 1) * budget.rx_descriptors +
			    budget.tx_descriptors + budget.backlog + budget.inbox +
			    2 * budget.cache;

	budget.reservable = buffers - reserved;
	return budget;
}

static void
free_chunk(struct rte_mempool_memhdr *chunk, void *unused)
{
	free(chunk->addr);
}

void
pool_prefer_node(void *start, size_t bytes, int numa_node)
{
	if (numa_node >= 0 && numa_node < LONG_BIT)
		syscall(SYS_mbind, start, bytes, MPOL_PREFERRED, &(unsigned long){1UL << numa_node},
			LONG_BIT + 1UL, MPOL_MF_MOVE);
}

void *
pool_alloc_ordinary(size_t bytes, int numa_node)
{
	size_t whole_bytes = roundup(bytes, TRANSPARENT_HUGEPAGE_BYTES);
	void *memory = aligned_alloc(TRANSPARENT_HUGEPAGE_BYTES, whole_bytes);

	if (memory == NULL)
		return NULL;
	madvise(memory, whole_bytes, MADV_HUGEPAGE);
	pool_prefer_node(memory, whole_bytes, numa_node);
	return memory;
}

/*
 * Without hugetlbfs, DPDK's own memory is in small pages. When no hardware reads the buffers they
 * can be anywhere, and transparent hugepages make them faster both to set up and to use.
 */
static int
populate_from_ordinary_memory(struct rte_mempool *mempool, int numa_node)
{
	size_t object_bytes = mempool->header_size + mempool->elt_size + mempool->trailer_size;
	size_t bytes = roundup(object_bytes * mempool->size, TRANSPARENT_HUGEPAGE_BYTES);
	char *memory = pool_alloc_ordinary(bytes, numa_node);

	if (memory == NULL)
		return -ENOMEM;
	return rte_mempool_populate_iova(mempool, memory, RTE_BAD_IOVA, bytes, free_chunk, NULL);
}

static int
fill(struct rte_mempool *mempool, uint32_t private_bytes, bool from_ordinary_memory, int numa_node)
{
	struct rte_pktmbuf_pool_private layout = {
		.mbuf_data_room_size =
			(uint16_t)(mempool->elt_size - sizeof(struct rte_mbuf) - private_bytes),
		.mbuf_priv_size = (uint16_t)private_bytes};
	int result;

	/* A stack hands out the buffers that were used last, which are still in the CPU's cache. */
	if (rte_mempool_set_ops_byname(mempool, "lf_stack", NULL) != 0 &&
	    rte_mempool_set_ops_byname(mempool, "ring_mp_mc", NULL) != 0)
		return -ENOENT;
	rte_pktmbuf_pool_init(mempool, &layout);
	result = from_ordinary_memory ? populate_from_ordinary_memory(mempool, numa_node)
				      : rte_mempool_populate_default(mempool);
	if (result < 0)
		return result;
	rte_mempool_obj_iter(mempool, rte_pktmbuf_init, NULL);
	return 0;
}

int
pool_create(struct pool *pool, const struct nic_config *config, bool copies, int numa_node,
	    struct error *error)
{
	bool ordinary = copies && !rte_eal_has_hugepages();
	unsigned flags = ordinary ? RTE_MEMPOOL_F_NO_IOVA_CONTIG : 0;
	uint32_t lcores = config->lcores;
	uint32_t frame_bytes = config->port.mtu + FRAME_MAX_LINK_BYTES;
	/* NICs count a buffer's room in KiB, and want some for the frame's check and tags. */
	uint32_t room = copies ? frame_bytes : RTE_ALIGN_CEIL(frame_bytes + 16, 1024);
	uint32_t private_bytes = copies ? PRIVATE_BYTES_FOR_COPIES : PRIVATE_BYTES_FOR_NIC;
	uint32_t element_bytes = RTE_CACHE_LINE_ROUNDUP(sizeof(struct rte_mbuf) + private_bytes +
							RTE_PKTMBUF_HEADROOM + room);
	uint64_t buffers;
	int result;

	pool->payload_offset =
		sizeof(struct rte_mbuf) + private_bytes + RTE_PKTMBUF_HEADROOM + FRAME_HEADER_BYTES;
	pool->buffer_bytes = rte_mempool_calc_obj_size(element_bytes, flags, NULL);
	buffers = config->buffers_mib * MIB / pool->buffer_bytes;
	if (buffers < MIN_BUFFERS_PER_LCORE)
		return error_set(
			error, -EINVAL,
			"memory.buffers_mib = %u is too little for port.mtu = %u; raise it "
			"to %" PRIu64 " or more",
			config->buffers_mib, config->port.mtu,
			howmany((uint64_t)MIN_BUFFERS_PER_LCORE * pool->buffer_bytes, MIB));
	pool->budget = divide((uint32_t)buffers, lcores, !copies);

	dpdk_log_forget();
	pool->mempool = rte_mempool_create_empty(
		UNIQUE_NAME(pool), (unsigned)(buffers * lcores), element_bytes, pool->budget.cache,
		sizeof(struct rte_pktmbuf_pool_private), numa_node, flags);
	result = pool->mempool != NULL
			 ? fill(pool->mempool, private_bytes, ordinary, config->numa_node)
			 : -rte_errno;
	if (result == 0)
		return 0;
	rte_mempool_free(pool->mempool);
	pool->mempool = NULL;
	/* A container may have been given hugepages on another node than the NIC's. */
	if (result == -ENOMEM && numa_node != SOCKET_ID_ANY)
		return pool_create(pool, config, copies, SOCKET_ID_ANY, error);
	if (result == -ENOENT)
		return error_set(error, result,
				 "DPDK has no mempool driver; install its mempool-stack and "
				 "mempool-ring libraries");
	return error_set(
		error, result,
		"cannot allocate %u MiB of packet buffers (%s); lower memory.buffers_mib%s",
		config->buffers_mib * lcores, dpdk_log_reason(result),
		rte_eal_has_hugepages() ? ", or reserve more hugepages and raise the memlock limit"
					: "");
}
