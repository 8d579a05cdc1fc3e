/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/verbs/memory.h"

#include "util/alloc.h"

/* DPDK cuts a pool into chunks wherever physical pages do not follow each other. */
static void
add_chunk(struct rte_mempool *mempool, void *argument, struct rte_mempool_memhdr *chunk,
	  unsigned index)
{
	struct verbs_memory *memory = argument;
	struct region *next = &memory->regions[memory->count];

	if (index > 0 && next[-1].start + next[-1].bytes == (uintptr_t)chunk->addr)
		next[-1].bytes += chunk->len;
	else
		memory->regions[memory->count++] =
			(struct region){.start = (uintptr_t)chunk->addr, .bytes = chunk->len};
}

int
memory_register(struct verbs_memory *memory, const struct pool *pool, struct ibv_pd *domain,
		int numa_node, struct error *error)
{
	/* No peer gets access. A device that lacks relaxed ordering ignores it. */
	const unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING;

	memory->regions = must_alloc(pool->mempool->nb_mem_chunks, sizeof(struct region));
	rte_mempool_mem_iter(pool->mempool, add_chunk, memory);
	for (struct region *region = memory->regions; region < memory->regions + memory->count;
	     region++) {
		/* Now, because registered pages never move. */
		pool_prefer_node((void *)region->start, region->bytes, numa_node);
		region->registration = ibv.reg_mr_iova2(domain, (void *)region->start,
							region->bytes, region->start, access);
		if (region->registration == NULL)
			return library_explain(domain->context->device,
					       "register the packet buffers", errno, error);
	}
	return 0;
}

void
memory_release(struct verbs_memory *memory)
{
	for (uint32_t i = 0; i < memory->count && memory->regions[i].registration != NULL; i++)
		ibv.dereg_mr(memory->regions[i].registration);
	free(memory->regions);
}
