/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The one thing in which collectives differ: each block's contributors, owner and receivers.
 *
 * A column is a series of steps, each of which moves one block. A host walks them three times, once
 * in each role, and sees only steps in which that role may have a part. Two hosts meet the steps
 * that they share in the same order, and all orders fit one global order, so the oldest step can
 * always run.
 */
#pragma once

#include "core/group.h"

enum role {
	ROLE_FEED,    /* as a contributor: send to the owner */
	ROLE_SERVE,   /* as the owner: combine the contributions and pass on the result */
	ROLE_COLLECT, /* as a receiver: take the result from its owner */
	ROLE_COUNT,
};

#define EVERY_RANK UINT32_MAX
#define OWNERS_RANKS (UINT32_MAX - 1)

struct route {
	uint32_t source; /* a rank, or EVERY_RANK */
	uint32_t owner;	 /* a node */
	uint32_t target; /* a rank, EVERY_RANK or OWNERS_RANKS */
	uint32_t in_row;
	uint32_t out_row;
};

enum pattern {
	PATTERN_EXCHANGE,  /* every host sums everything itself, in one hop */
	PATTERN_ARBITER,   /* the host whose turn it is answers for all */
	PATTERN_ALLREDUCE, /* owners take turns by weight */
	PATTERN_REDUCE,
	PATTERN_REDUCE_SCATTER,
	PATTERN_BROADCAST,
	PATTERN_ALLGATHER,
	PATTERN_GATHER,
	PATTERN_SCATTER,
	PATTERN_ALLTOALL,
};

/* How a call's data moves. */
enum pattern route_data_pattern(const struct group_layout *layout, const struct call *call);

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
};

/* Returns whether this host has a part in the step, in that role. */
bool route_find(const struct group_layout *layout, const struct step *step, struct route *route);

/* Whether the owner sends this route's result on to another host. */
bool route_forwards_to(const struct group_layout *layout, const struct route *route, uint32_t host);
