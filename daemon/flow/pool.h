/* SPDX-License-Identifier: Apache-2.0 */
/* The packet buffers: one mempool, and how each worker's share of it is divided. */
#pragma once

#include "core/packet.h"
#include "flow/compat.h"
#include "flow/devargs.h"

/* The most buffers that each place may hold, for one worker. Rings have a power of two. */
struct pool_budget {
	uint32_t rx_descriptors;
	uint32_t tx_descriptors;
	uint32_t backlog;
	uint32_t inbox;
	uint32_t outbox;
	uint32_t cache;
	uint32_t to_lend;
};

struct pool {
	struct rte_mempool *mempool;
	uint32_t buffer_bytes;
	struct pool_budget budget;
};

int pool_create(struct pool *pool, const struct settings *settings, const struct devargs *devargs,
		int numa_node, struct error *error);
void pool_destroy(struct pool *pool);

/* A packet is its mbuf's private area. */
static inline struct packet *
packet_of(struct rte_mbuf *mbuf)
{
	return (struct packet *)(mbuf + 1);
}

static inline struct rte_mbuf *
mbuf_of(struct packet *packet)
{
	return (struct rte_mbuf *)packet - 1;
}
