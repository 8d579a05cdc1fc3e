/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Who is in a group, and where. Every daemon derives the same layout from the rendezvous's plan.
 * Afterwards aggregators may be appended and nothing else changes, so any thread may read it.
 */
#pragma once

#include "plan/rails.h"
#include "plan/tree.h"
#include "util/error.h"

#define GROUP_MAX_HOSTS 1024
#define GROUP_MAX_AGGREGATORS 64
#define GROUP_MIN_TEAM 3 /* fewer hosts already send no more than the tensor */
#define GROUP_MAX_NODES (GROUP_MAX_HOSTS + GROUP_MAX_AGGREGATORS)
#define GROUP_MAX_LOCAL_RANKS 256
#define GROUP_LARGE_NODES 32
/* In a large group: packets for each link, so that one resend does not hold up all the others. */
#define GROUP_LARGE_CREDIT 32
#define GROUP_MIN_MTU 576
#define GROUP_MAX_MTU 9600
#define GROUP_MAX_BLOCK_BYTES 16384
#define SEAL_TRAILER_BYTES 24
#define NODE_NAME_BYTES 64
#define NO_TEAM UINT32_MAX
#define NO_NODE UINT32_MAX
#define NODE_SWITCH (NO_NODE - 1) /* the group's switch, to send to or to blame */

/* A daemon in a group. Hosts come first, by lowest rank, and then the aggregators. */
struct group_node {
	char name[NODE_NAME_BYTES];
	struct endpoint endpoint;
	uint32_t speed_mbps; /* of the ports that the group uses; 0: unknown */
	char rack[NODE_NAME_BYTES];
	uint32_t team; /* derived; see group_in_team() */
};

struct group_layout {
	/* Set by whoever calls group_layout_create(). */
	uint64_t id;
	uint32_t version;  /* the highest that all its daemons speak */
	uint32_t features; /* those that all its daemons have; see wire.h */
	uint32_t lanes;
	uint32_t mtu;
	uint32_t self; /* this daemon's node */
	struct group_node *node;
	struct node_rails *rails; /* by node; NULL if all use only their first port */
	uint16_t *host_of_rank;
	bool has_tree;	    /* FEATURE_TREES */
	bool has_takeover;  /* FEATURE_TAKEOVER */
	bool has_runs;	    /* FEATURE_RUNS */
	bool sums_in_racks; /* as its ranks ask; cleared if there are no racks to sum in */
	bool sealed;
	uint8_t seal_key[32];
	uint64_t first_seal_count; /* of this daemon's packets, on every link */
	uint32_t added_nodes;	   /* the last ones, which came after the group had started */

	uint32_t size;
	_Atomic uint32_t nodes; /* with the aggregators that were lost */

	/* Set by group_layout_finish(). */
	uint32_t hosts;
	uint32_t node_room;	  /* for arrays by node: the most that it can come to have */
	uint32_t most_ranks;	  /* on one host */
	uint32_t packet_overhead; /* what the MTU holds besides a packet's header and records */
	uint32_t block_bytes;
	uint32_t longest_run; /* blocks */
	uint16_t *ranks_of_host;
	uint16_t *host_start;	 /* where a host's ranks begin in ranks_by_host */
	uint16_t *ranks_by_host; /* ascending within a host */
	uint16_t *index_of_rank; /* among its host's ranks */
	struct tree tree;
	uint32_t tree_links; /* with sums_in_racks: the hosts that tree_joins() with this one */
};

struct group_layout *group_layout_create(uint32_t size, uint32_t nodes);

/* Checks what the caller filled in, which may come from the network, and derives the rest. */
int group_layout_finish(struct group_layout *layout, struct error *error);
void group_layout_free(struct group_layout *layout);

/* Appends node[nodes], which the caller has filled in. */
void group_layout_add_aggregator(struct group_layout *layout);

static inline bool
group_is_aggregator(const struct group_layout *layout, uint32_t node)
{
	return node >= layout->hosts;
}

/* Whether a packet from each node is more than a short queue in a switch holds. */
static inline bool
group_is_large(const struct group_layout *layout)
{
	return layout->nodes >= GROUP_LARGE_NODES;
}

/* Sets of aggregators are masks. */
static inline uint64_t
group_aggregator_bit(const struct group_layout *layout, uint32_t node)
{
	return UINT64_C(1) << (node - layout->hosts);
}

/*
 * A team is the hosts whose blocks are summed together, with the aggregators that serve them: a
 * rack if the group sums in racks, else the whole group. These are about this daemon's team.
 */
static inline bool
group_in_team(const struct group_layout *layout, uint32_t node)
{
	return layout->node[node].team == layout->node[layout->self].team;
}

static inline uint32_t
group_team_hosts(const struct group_layout *layout)
{
	return layout->sums_in_racks ? tree_width(&layout->tree, layout->node[layout->self].team)
				     : layout->hosts;
}

/* Any number is a place, counted round the team. */
static inline uint32_t
group_team_host(const struct group_layout *layout, uint32_t place)
{
	return layout->sums_in_racks
		       ? tree_host_at(&layout->tree, layout->node[layout->self].team, place)
		       : place % layout->hosts;
}

static inline uint32_t
group_team_place(const struct group_layout *layout, uint32_t host)
{
	return layout->sums_in_racks ? layout->tree.place_of[host] : host;
}

uint64_t group_team_aggregators(const struct group_layout *layout);

/* Whether this daemon exchanges packets with the node. */
static inline bool
group_has_link(const struct group_layout *layout, uint32_t node)
{
	bool aggregates = group_is_aggregator(layout, layout->self);

	if (!aggregates && !group_is_aggregator(layout, node)) {
		return node != layout->self;
	}
	return aggregates != group_is_aggregator(layout, node) && group_in_team(layout, node);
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

/* The rank may be any number. */
static inline bool
group_has_rank_on(const struct group_layout *layout, uint32_t rank, uint32_t node)
{
	return rank < layout->size && layout->host_of_rank[rank] == node;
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
