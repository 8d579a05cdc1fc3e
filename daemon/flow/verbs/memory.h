/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The packet buffers, registered with a device. Clients' heaps are not: a region keeps the old
 * pages after a client has given memory back, and a send would then carry stale data.
 */
#pragma once

#include "flow/pool.h"
#include "flow/verbs/device.h"

struct region {
	uintptr_t start;
	size_t bytes;
	struct ibv_mr *registration;
};

struct verbs_memory {
	struct region *regions; /* almost always one */
	uint32_t count;
};

int memory_register(struct verbs_memory *memory, const struct pool *pool, struct ibv_pd *domain,
		    int numa_node, struct error *error);

/* Also after a failure. */
void memory_release(struct verbs_memory *memory);

/* The bytes must lie in a buffer of the pool. */
static inline struct ibv_sge
memory_describe(const struct verbs_memory *memory, const uint8_t *start, uint32_t bytes)
{
	const struct region *region = memory->regions;

	while ((uintptr_t)start - region->start >= region->bytes)
		region++;
	return (struct ibv_sge){(uintptr_t)start, bytes, region->registration->lkey};
}
