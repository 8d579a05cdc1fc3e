/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The one thing in which collectives differ: each block's contributors, owner and receivers.
 *
 * A column is a series of steps, each of which moves one block. A host walks them three times, once
 * in each role, and skips the steps in which that role has no part. A group with a tree has two
 * more roles. Every host takes its steps in one global order, so the oldest unfinished step can
 * always run and there is no deadlock.
 *
 * Small blocks go in runs of consecutive columns, which share a lane and a route. Each step then
 * moves the whole run before the next step starts, and the next step goes to another host.
 */
#pragma once

#include "plan/owners.h"

enum role {
	ROLE_SEND,    /* as a contributor: send to the owner */
	ROLE_REDUCE,  /* as the owner: combine the contributions and pass on the result */
	ROLE_RECEIVE, /* as a receiver: take the result from its owner */
	FLAT_ROLES,
	ROLE_COMBINE = FLAT_ROLES, /* as a branch's owner: pass its contributions up as one */
	ROLE_RELAY,		   /* and pass the result down to its receivers */
	ROLE_COUNT,
};

#define EVERY_RANK UINT32_MAX
#define OWNERS_RANKS (UINT32_MAX - 1)

struct route {
	uint32_t source; /* a rank, or EVERY_RANK */
	uint32_t owner;	 /* a node; in a tree, the one that this host sends to or receives from */
	uint32_t target; /* a rank, EVERY_RANK or OWNERS_RANKS */
	uint32_t in_row;
	uint32_t out_row;
};

enum pattern {
	PATTERN_EXCHANGE,  /* every host sums everything itself, in one hop */
	PATTERN_ARBITER,   /* one host, chosen by turn, combines and tells the others */
	PATTERN_ALLREDUCE, /* owners take turns by weight */
	PATTERN_REDUCE,
	PATTERN_REDUCE_SCATTER,
	PATTERN_BROADCAST,
	PATTERN_ALLGATHER,
	PATTERN_GATHER,
	PATTERN_SCATTER,
	PATTERN_ALLTOALL,

	/* See tree_route.h. */
	PATTERN_TREE,	      /* an all-reduce that sums in racks */
	PATTERN_TREE_CALL,    /* each branch compares its calls and passes one up */
	PATTERN_TREE_LISTS,   /* each branch passes its contributions up in one record */
	PATTERN_TREE_RESULTS, /* contributions go straight to the top */
	PATTERN_TREE_REDUCE,
	PATTERN_TREE_REDUCE_SCATTER,
	PATTERN_TREE_BROADCAST,
	PATTERN_TREE_ALLGATHER,
};

/* Whether aggregators may take blocks. */
static inline bool
pattern_has_owners(enum pattern pattern)
{
	return pattern == PATTERN_ALLREDUCE || pattern == PATTERN_TREE;
}

/* A block covers this much of a row. On a narrower wire that is a whole mark of f32. */
static inline uint32_t
route_block_span(const struct group_layout *layout, const struct call *call)
{
	return layout->block_bytes << (call->wire != WIRE_NATIVE && call->dtype == DTYPE_F32);
}

/* How a collective's data moves. Not for a send or receive. */
enum pattern route_data_pattern(const struct group_layout *layout, const struct call *call);

/* How many blocks form a run. */
uint32_t route_run(const struct group_layout *layout, const struct call *call,
		   enum pattern pattern);

/* How calls are compared. Ranks that disagree on a call must still agree on this. */
enum pattern route_call_pattern(const struct group_layout *layout);

uint32_t route_steps(const struct group_layout *layout, enum pattern pattern, enum role role);

/* Which step. `turn` picks the owner where owners take turns. */
struct step {
	enum pattern pattern;
	enum role role;
	uint32_t root;
	uint32_t turn;
	uint32_t index;
	const struct owners *owners; /* if the pattern has them */
};

/* Returns whether this host has a part in the step, in that role. */
bool route_find(const struct group_layout *layout, const struct step *step, struct route *route);

/* Whether the owner sends this route's result on to another host. */
static inline bool
route_forwards_to(const struct group_layout *layout, const struct route *route, uint32_t host)
{
	if (host == route->owner || route->target == OWNERS_RANKS) {
		return false;
	}
	if (route->target != EVERY_RANK) {
		return layout->host_of_rank[route->target] == host;
	}
	return route->source == EVERY_RANK || layout->host_of_rank[route->source] != host;
}
