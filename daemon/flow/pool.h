/* SPDX-License-Identifier: Apache-2.0 */
/* The packet buffers: one mempool, and how each lcore's share of it is divided. */
#pragma once

#include "flow/compat.h"
#include "flow/nic.h"

#define FRAME_HEADER_BYTES (RTE_ETHER_HDR_LEN + IP_UDP_HEADER_BYTES)

/* The most buffers that each place may hold, for one lcore. Rings have a power of two. */
struct pool_budget {
	uint32_t rx_descriptors;
	uint32_t tx_descriptors;
	uint32_t backlog;
	uint32_t inbox;
	uint32_t cache;
	uint32_t reservable;
};

struct pool {
	struct rte_mempool *mempool;
	uint32_t buffer_bytes;
	uint32_t payload_offset; /* from an mbuf to where a received payload lies */
	struct pool_budget budget;
};

/* With copies, the CPU copies every frame in and out, and no hardware reads the buffers. */
int pool_create(struct pool *pool, const struct nic_config *config, bool copies, int numa_node,
		struct error *error);

/* Puts the pages on the NUMA node, unless that is -1. A failure only costs speed. */
void pool_prefer_node(void *start, size_t bytes, int numa_node);

/*
 * In transparent hugepages, for free(). Without a NUMA node, each page lies near the thread that
 * touches it first.
 */
void *pool_alloc_ordinary(size_t bytes, int numa_node);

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

/* Sets an mbuf's bounds to a frame that ends where the packet does. */
static inline void
frame_set_bounds(struct rte_mbuf *mbuf, const uint8_t *start, const struct packet *packet)
{
	mbuf->data_off = (uint16_t)(start - (const uint8_t *)mbuf->buf_addr);
	mbuf->pkt_len = mbuf->data_len = (uint16_t)(packet->data + packet->bytes - start);
}

/* Copies any external payload into the frame. Until then it counts in pkt_len, not in data_len. */
static inline void
frame_gather(struct rte_mbuf *frame)
{
	if (frame->data_len < frame->pkt_len)
		packet_gather(packet_of(frame)->data, packet_of(frame));
	frame->data_len = (uint16_t)frame->pkt_len;
}
