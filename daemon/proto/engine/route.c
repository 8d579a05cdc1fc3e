/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/route.h"

#include "reduce/reduce.h"
#include "util/util.h"

/* Above this, a packet to every host costs more than a second hop. */
#define MAX_EXCHANGE_HOSTS 8
#define MIN_RUNS_EACH 64 /* for lanes and owners, whose shares then differ by little */

enum pattern
route_call_pattern(const struct group_layout *layout)
{
	if (layout->hosts <= MAX_EXCHANGE_HOSTS) {
		return PATTERN_EXCHANGE;
	}
	return layout->sums_in_racks ||
			       (layout->hosts >= TREE_MIN_HOSTS && layout->tree.branches > 1)
		       ? PATTERN_TREE_CALL
		       : PATTERN_ARBITER;
}

/* The top sums every host's contribution itself, so the bits are those of any other size. */
static enum pattern
small_tree_pattern(const struct group_layout *layout, const struct call *call)
{
	struct reduce_format format = {call->dtype, call->reduction, call->wire};

	if (reduce_wire_bytes(&format, call->count) * layout->tree.widest <= layout->block_bytes) {
		return PATTERN_TREE_LISTS;
	}
	return call_row_bytes(call) <= (uint64_t)route_block_span(layout, call) * layout->hosts / 8
		       ? PATTERN_TREE_RESULTS
		       : PATTERN_ALLREDUCE;
}

static enum pattern
allreduce_pattern(const struct group_layout *layout, const struct call *call)
{
	uint64_t row_bytes = call_row_bytes(call), span = route_block_span(layout, call);

	if (layout->sums_in_racks) {
		return PATTERN_TREE;
	}
	/* Two hosts send as many bytes in one hop as in two. */
	if (layout->nodes <= 2) {
		return PATTERN_EXCHANGE;
	}
	if (route_call_pattern(layout) == PATTERN_TREE_CALL) {
		return small_tree_pattern(layout, call);
	}
	if (route_call_pattern(layout) == PATTERN_ARBITER) {
		return row_bytes <= span ? PATTERN_ARBITER : PATTERN_ALLREDUCE;
	}
	return row_bytes * (layout->hosts - 1) <= 4 * span ? PATTERN_EXCHANGE : PATTERN_ALLREDUCE;
}

enum pattern
route_data_pattern(const struct group_layout *layout, const struct call *call)
{
	static const enum pattern patterns[] = {
		[COLLECTIVE_REDUCE] = PATTERN_REDUCE,
		[COLLECTIVE_REDUCE_SCATTER] = PATTERN_REDUCE_SCATTER,
		[COLLECTIVE_BROADCAST] = PATTERN_BROADCAST,
		[COLLECTIVE_ALLGATHER] = PATTERN_ALLGATHER,
		[COLLECTIVE_GATHER] = PATTERN_GATHER,
		[COLLECTIVE_SCATTER] = PATTERN_SCATTER,
		[COLLECTIVE_ALLTOALL] = PATTERN_ALLTOALL,
		[COLLECTIVE_ALLTOALLV] = PATTERN_ALLTOALL,
		[COLLECTIVE_BARRIER] = PATTERN_ALLTOALL,
	};
	enum pattern flat = patterns[call->collective];

	switch (call->collective) {
	case COLLECTIVE_ALLREDUCE:
		return allreduce_pattern(layout, call);
	case COLLECTIVE_REDUCE:
		return layout->sums_in_racks ? PATTERN_TREE_REDUCE : flat;
	case COLLECTIVE_REDUCE_SCATTER:
		return layout->sums_in_racks ? PATTERN_TREE_REDUCE_SCATTER : flat;
	case COLLECTIVE_BROADCAST:
		return layout->tree.of_racks || (route_call_pattern(layout) == PATTERN_TREE_CALL &&
						 call_row_bytes(call) <= layout->block_bytes)
			       ? PATTERN_TREE_BROADCAST
			       : flat;
	case COLLECTIVE_ALLGATHER:
		return layout->tree.of_racks ? PATTERN_TREE_ALLGATHER : flat;
	default:
		return flat;
	}
}

uint32_t
route_run(const struct group_layout *layout, const struct call *call, enum pattern pattern)
{
	bool takes_turns = pattern == PATTERN_ALLREDUCE || pattern == PATTERN_REDUCE ||
			   pattern == PATTERN_BROADCAST;
	uint64_t sharers = (uint64_t)layout->lanes * (takes_turns ? layout->hosts : 1);

	/* In an exchange of several steps, a sum would wait for sends that come after it. */
	if (layout->longest_run == 1 || pattern >= PATTERN_TREE ||
	    (pattern == PATTERN_EXCHANGE && layout->hosts > 2)) {
		return 1;
	}
	if (sharers == 1) {
		return layout->longest_run;
	}
	return (uint32_t)CLAMP(call_row_bytes(call) /
				       (MIN_RUNS_EACH * sharers * route_block_span(layout, call)),
			       1, layout->longest_run);
}

uint32_t
route_steps(const struct group_layout *layout, enum pattern pattern, enum role role)
{
	bool receives = role == ROLE_RECEIVE;

	if (role >= FLAT_ROLES) {
		return 0;
	}
	switch (pattern) {
	case PATTERN_EXCHANGE:
		return role == ROLE_SEND ? layout->hosts - 1 : !receives;
	case PATTERN_ARBITER:
	case PATTERN_ALLREDUCE:
	case PATTERN_REDUCE:
		return 1;
	case PATTERN_BROADCAST:
		return 2;
	case PATTERN_ALLTOALL:
		return receives ? 0 : layout->hosts * layout->most_ranks * layout->most_ranks;
	default:
		return receives ? 0
		       : layout->has_runs || pattern == PATTERN_ALLGATHER
			       ? layout->hosts * layout->most_ranks
			       : layout->size;
	}
}

/* Hosts other than the root's take turns, so that the root's link carries the buffer only once. */
static uint32_t
owner_beside_root(const struct group_layout *layout, const struct step *step)
{
	uint32_t root_host = layout->host_of_rank[step->root];

	return (root_host + 1 + step->turn % (layout->hosts - 1)) % layout->hosts;
}

/*
 * A step is a pair of ranks' indices and a distance between their hosts. At each distance every
 * host has one partner each way, which spreads the load evenly. With runs the distance changes
 * first, so that all links are busy at once; otherwise it changes last.
 */
static bool
find_direct(const struct group_layout *layout, const struct step *step, struct route *route)
{
	uint32_t hosts = layout->hosts, most = layout->most_ranks;
	uint32_t targets = step->pattern == PATTERN_ALLTOALL ? most : 1;
	uint32_t distance = layout->has_runs ? step->index % hosts : step->index / targets / most;
	uint32_t pair = layout->has_runs ? step->index / hosts : step->index % (targets * most);
	uint32_t source_index = pair / targets, target_index = pair % targets;
	uint32_t from = (layout->self + (step->role == ROLE_SEND ? 0 : hosts - distance)) % hosts;

	route->owner = (from + distance) % hosts;
	if (source_index >= layout->ranks_of_host[from] ||
	    target_index >= layout->ranks_of_host[route->owner]) {
		return false;
	}
	route->source = route->out_row = group_rank_at(layout, from, source_index);
	route->target = OWNERS_RANKS;
	if (step->pattern == PATTERN_ALLTOALL) {
		route->target = route->in_row = group_rank_at(layout, route->owner, target_index);
	}
	return true;
}

static bool
find_broadcast(const struct group_layout *layout, const struct step *step, struct route *route)
{
	route->source = step->root;
	if (step->index == 1) {
		route->owner = layout->host_of_rank[step->root];
		route->target = OWNERS_RANKS;
		return true;
	}
	if (layout->hosts == 1) {
		return false;
	}
	route->owner = owner_beside_root(layout, step);
	return true;
}

/* A step for each rank. With runs the hosts take turns, for the same reason as above. */
static bool
find_by_rank(const struct group_layout *layout, const struct step *step, struct route *route)
{
	uint32_t host = step->index % layout->hosts, index = step->index / layout->hosts;
	uint32_t rank = step->index;

	if (layout->has_runs) {
		if (index >= layout->ranks_of_host[host]) {
			return false;
		}
		rank = group_rank_at(layout, host, index);
	}
	if (step->pattern == PATTERN_GATHER) {
		route->source = route->out_row = rank;
		route->target = step->root;
	} else {
		route->source = step->pattern == PATTERN_SCATTER ? step->root : EVERY_RANK;
		route->target = route->in_row = rank;
	}
	route->owner = layout->host_of_rank[route->target];
	return true;
}

static bool
find_any(const struct group_layout *layout, const struct step *step, struct route *route)
{
	*route = (struct route){.source = EVERY_RANK, .target = EVERY_RANK};
	switch (step->pattern) {
	case PATTERN_EXCHANGE:
		route->owner = step->role == ROLE_SEND
				       ? (layout->self + 1 + step->index) % layout->hosts
				       : layout->self;
		route->target = OWNERS_RANKS;
		return true;
	case PATTERN_ARBITER:
		route->owner = step->turn % layout->hosts;
		return true;
	case PATTERN_ALLREDUCE:
		route->owner = owners_at(step->owners, step->turn);
		return true;
	case PATTERN_REDUCE:
		route->owner = layout->hosts > 2 ? owner_beside_root(layout, step)
						 : layout->host_of_rank[step->root];
		route->target = step->root;
		return true;
	case PATTERN_BROADCAST:
		return find_broadcast(layout, step, route);
	case PATTERN_GATHER:
	case PATTERN_SCATTER:
	case PATTERN_REDUCE_SCATTER:
		return find_by_rank(layout, step, route);
	default:
		return find_direct(layout, step, route);
	}
}

bool
route_find(const struct group_layout *layout, const struct step *step, struct route *route)
{
	if (!find_any(layout, step, route)) {
		return false;
	}
	switch (step->role) {
	case ROLE_REDUCE:
		return route->owner == layout->self;
	case ROLE_RECEIVE:
		return route_forwards_to(layout, route, layout->self);
	default:
		return route->owner != layout->self &&
		       (route->source == EVERY_RANK ||
			layout->host_of_rank[route->source] == layout->self);
	}
}
