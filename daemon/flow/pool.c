/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/pool.h"

#include "core/util.h"
#include "flow/dpdk_log.h"

#include <sys/mman.h>

#define MIN_BUFFERS_PER_WORKER 512
/*
 * The private area's size sets where frames start. A NIC is fastest with them on a cache line. When
 * the CPU copies them, half a line later is as good, and puts the protocol's blocks on one.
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
divide(uint32_t buffers, uint32_t workers, bool has_descriptors)
{
	struct pool_budget budget = {
		.rx_descriptors = has_descriptors ? ring_share(buffers, 8, 2048) : 64,
		.tx_descriptors = has_descriptors ? ring_share(buffers, 8, 1024) : 0,
		.backlog = ring_share(buffers, 8, 2048),
		.inbox = workers > 1 ? ring_share(buffers, 8, 4096) : 2,
		.outbox = workers > 1 ? ring_share(buffers, 16, 2048) : 2,
		.cache = ring_share(buffers, 32, 256),
	};
	/* A cache overfills by half, and some drivers need up to two receive queues a worker. */
	uint32_t reserved = (has_descriptors ? 2 : 1) * budget.rx_descriptors +
			    budget.tx_descriptors + budget.backlog + budget.inbox + budget.outbox +
			    2 * budget.cache;

	budget.to_lend = buffers - reserved;
	return budget;
}

static void
unmap_chunk(struct rte_mempool_memhdr *chunk, void *unused)
{
	munmap(chunk->addr, chunk->len);
}

/*
 * Without hugetlbfs, DPDK's own memory is in small pages. When no hardware reads the buffers they
 * can be anywhere, and transparent hugepages make them faster both to set up and to use.
 */
static int
populate_from_ordinary_memory(struct rte_mempool *mempool)
{
	size_t object_bytes = mempool->header_size + mempool->elt_size + mempool->trailer_size;
	size_t bytes = roundup(object_bytes * mempool->size, TRANSPARENT_HUGEPAGE_BYTES);
	char *memory =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int result;

	if (memory == MAP_FAILED)
		return -errno;
	madvise(memory, bytes, MADV_HUGEPAGE);
	result = rte_mempool_populate_iova(mempool, memory, RTE_BAD_IOVA, bytes, unmap_chunk, NULL);
	if (result < 0)
		munmap(memory, bytes);
	return result;
}

static int
fill(struct rte_mempool *mempool, uint32_t private_bytes, bool from_ordinary_memory)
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
	result = from_ordinary_memory ? populate_from_ordinary_memory(mempool)
				      : rte_mempool_populate_default(mempool);
	if (result < 0)
		return result;
	rte_mempool_obj_iter(mempool, rte_pktmbuf_init, NULL);
	return 0;
}

static int
explain_failure(int code, uint64_t mib, struct error *error)
{
	if (code == -ENOENT)
		return error_set(error, code,
				 "DPDK has no mempool driver; install its mempool-stack and "
				 "mempool-ring libraries");
	return error_set(error, code,
			 "cannot allocate %" PRIu64 " MiB of packet buffers (%s); lower "
			 "memory.buffers_mib%s",
			 mib, dpdk_log_reason(code),
			 rte_eal_has_hugepages()
				 ? ", or reserve more hugepages and raise the memlock limit"
				 : "");
}

int
pool_create(struct pool *pool, const struct settings *settings, const struct devargs *devargs,
	    int numa_node, struct error *error)
{
	bool copies = devargs_copies_frames(devargs);
	bool ordinary = copies && !rte_eal_has_hugepages();
	unsigned flags = ordinary ? RTE_MEMPOOL_F_NO_IOVA_CONTIG : 0;
	uint32_t workers = settings->lcores.count;
	/* NICs count a buffer's room in KiB, and want some for the frame's check and tags. */
	uint32_t frame_bytes =
		copies ? devargs->frame_bytes : RTE_ALIGN_CEIL(devargs->frame_bytes + 16, 1024);
	uint32_t private_bytes = copies ? PRIVATE_BYTES_FOR_COPIES : PRIVATE_BYTES_FOR_NIC;
	uint32_t element_bytes = RTE_CACHE_LINE_ROUNDUP(sizeof(struct rte_mbuf) + private_bytes +
							RTE_PKTMBUF_HEADROOM + frame_bytes);
	uint64_t buffers;
	int result;

	pool->buffer_bytes = rte_mempool_calc_obj_size(element_bytes, flags, NULL);
	buffers = settings->memory.buffers_mib * MIB / pool->buffer_bytes;
	if (buffers < MIN_BUFFERS_PER_WORKER)
		return error_set(
			error, -EINVAL,
			"memory.buffers_mib = %u is too little for port.mtu = %u; raise it "
			"to %" PRIu64 " or more",
			settings->memory.buffers_mib, settings->port.mtu,
			howmany((uint64_t)MIN_BUFFERS_PER_WORKER * pool->buffer_bytes, MIB));
	pool->budget = divide((uint32_t)buffers, workers, !copies);

	dpdk_log_forget();
	pool->mempool = rte_mempool_create_empty(
		"packets", (unsigned)(buffers * workers), element_bytes, pool->budget.cache,
		sizeof(struct rte_pktmbuf_pool_private), numa_node, flags);
	result = pool->mempool != NULL ? fill(pool->mempool, private_bytes, ordinary) : -rte_errno;
	if (result == 0)
		return 0;
	pool_destroy(pool);
	/* A container may have been given hugepages on another node than the NIC's. */
	if (result == -ENOMEM && numa_node != SOCKET_ID_ANY)
		return pool_create(pool, settings, devargs, SOCKET_ID_ANY, error);
	return explain_failure(result, (uint64_t)settings->memory.buffers_mib * workers, error);
}

void
pool_destroy(struct pool *pool)
{
	rte_mempool_free(pool->mempool);
	pool->mempool = NULL;
}
