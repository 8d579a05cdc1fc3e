/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Who is in a group and who owns its blocks. Every daemon derives the same layout from the
 * rendezvous's plan, and it never changes afterwards, so any thread may read it.
 */
#pragma once

#include "core/error.h"

#define GROUP_MAX_HOSTS 1024
#define GROUP_MAX_AGGREGATORS 64
#define GROUP_MAX_NODES (GROUP_MAX_HOSTS + GROUP_MAX_AGGREGATORS)
#define GROUP_MAX_LOCAL_RANKS 256
#define GROUP_MIN_MTU 576
#define GROUP_MAX_MTU 9600
#define GROUP_MAX_BLOCK_BYTES 16384
#define NODE_NAME_BYTES 64
#define NO_NODE UINT32_MAX
#define NODE_SWITCH (NO_NODE - 1) /* the group's SwitchML switch, to send to or to blame */

/* A daemon in a group. Hosts come first, by lowest rank; aggregators, which have no ranks, follow.
 */
struct group_node {
	char name[NODE_NAME_BYTES];
	uint32_t ip;
	uint16_t udp_port;   /* of lane 0 */
	uint32_t speed_mbps; /* 0: unknown */
	bool single_frames;  /* as in port_info */
};

struct group_layout {
	/* Set by whoever calls group_layout_create(). */
	uint64_t id;
	uint32_t lanes;
	uint32_t mtu;
	uint32_t self; /* this daemon's node */
	struct group_node *node;
	uint16_t *host_of_rank;

	uint32_t size;
	uint32_t nodes;

	/* Set by group_layout_finish(). */
	uint32_t hosts;
	uint32_t most_ranks; /* on one host */
	uint32_t block_bytes;
	uint16_t *ranks_of_host;
	uint16_t *host_start;	 /* where a host's ranks begin in ranks_by_host */
	uint16_t *ranks_by_host; /* ascending within a host */
	uint16_t *index_of_rank; /* among its host's ranks */
	uint16_t *owners;	 /* a repeating schedule of all-reduce owners */
	uint32_t owner_period;
};

/* NULL if out of memory. */
struct group_layout *group_layout_create(uint32_t size, uint32_t nodes);

/* Checks what the caller filled in, which may come from the network, and derives the rest. */
int group_layout_finish(struct group_layout *layout, struct error *error);
void group_layout_free(struct group_layout *layout);

static inline bool
group_is_aggregator(const struct group_layout *layout, uint32_t node)
{
	return node >= layout->hosts;
}

/* Whether this daemon exchanges packets with the node. */
static inline bool
group_has_link(const struct group_layout *layout, uint32_t node)
{
	return node != layout->self &&
	       !(group_is_aggregator(layout, node) && group_is_aggregator(layout, layout->self));
}

static inline uint32_t
group_local_ranks(const struct group_layout *layout)
{
	return group_is_aggregator(layout, layout->self) ? 0 : layout->ranks_of_host[layout->self];
}

static inline uint32_t
group_rank_at(const struct group_layout *layout, uint32_t host, uint32_t index)
{
	return layout->ranks_by_host[layout->host_start[host] + index];
}

static inline const char *
group_host_name(const struct group_layout *layout, uint32_t rank)
{
	return layout->node[layout->host_of_rank[rank]].name;
}

/* Two blocks, which is what one packet covers of a buffer on the bf16 wire. */
static inline uint32_t
group_mark_bytes(const struct group_layout *layout)
{
	return 2 * layout->block_bytes;
}

#define NODE_TEXT_BYTES 160

/* Such as "host b (ranks 2, 3)" or "aggregator c". Returns text. */
const char *group_describe_node(const struct group_layout *layout, uint32_t node,
				char text[NODE_TEXT_BYTES]);
