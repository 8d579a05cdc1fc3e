/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/route.h"

/* Above this, a packet to every host costs more than a second hop. */
#define MAX_EXCHANGE_HOSTS 8

enum pattern
route_call_pattern(const struct group_layout *layout)
{
	return layout->hosts <= MAX_EXCHANGE_HOSTS ? PATTERN_EXCHANGE : PATTERN_ARBITER;
}

static enum pattern
allreduce_pattern(const struct group_layout *layout, const struct call *call)
{
	uint64_t wire_bytes = call_row_bytes(call) >> call->bf16_wire;

	/* Two hosts send as many bytes in one hop as in two. */
	if (layout->nodes <= 2) {
		return PATTERN_EXCHANGE;
	}
	if (route_call_pattern(layout) == PATTERN_ARBITER) {
		return wire_bytes <= layout->block_bytes ? PATTERN_ARBITER : PATTERN_ALLREDUCE;
	}
	return wire_bytes * (layout->hosts - 1) <= 4 * (uint64_t)layout->block_bytes
		       ? PATTERN_EXCHANGE
		       : PATTERN_ALLREDUCE;
}

enum pattern
route_data_pattern(const struct group_layout *layout, const struct call *call)
{
	switch (call->collective) {
	case COLLECTIVE_ALLREDUCE:
		return allreduce_pattern(layout, call);
	case COLLECTIVE_REDUCE:
		return PATTERN_REDUCE;
	case COLLECTIVE_REDUCE_SCATTER:
		return PATTERN_REDUCE_SCATTER;
	case COLLECTIVE_BROADCAST:
		return PATTERN_BROADCAST;
	case COLLECTIVE_ALLGATHER:
		return PATTERN_ALLGATHER;
	case COLLECTIVE_GATHER:
		return PATTERN_GATHER;
	case COLLECTIVE_SCATTER:
		return PATTERN_SCATTER;
	default:
		return PATTERN_ALLTOALL;
	}
}

uint32_t
route_steps(const struct group_layout *layout, enum pattern pattern, enum role role)
{
	bool collects = role == ROLE_COLLECT;

	switch (pattern) {
	case PATTERN_EXCHANGE:
		return role == ROLE_FEED ? layout->hosts - 1 : !collects;
	case PATTERN_ARBITER:
	case PATTERN_ALLREDUCE:
	case PATTERN_REDUCE:
		return 1;
	case PATTERN_BROADCAST:
		return 2;
	case PATTERN_ALLGATHER:
		return collects ? 0 : layout->hosts * layout->most_ranks;
	case PATTERN_ALLTOALL:
		return collects ? 0 : layout->hosts * layout->most_ranks * layout->most_ranks;
	default:
		return collects ? 0 : layout->size;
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
 * Steps go by the distance between two hosts, then by sending rank, then by receiving rank. At each
 * distance every host has one partner each way, which spreads the load evenly.
 */
static bool
find_direct(const struct group_layout *layout, const struct step *step, struct route *route)
{
	uint32_t hosts = layout->hosts, most = layout->most_ranks;
	uint32_t targets = step->pattern == PATTERN_ALLTOALL ? most : 1;
	uint32_t distance = step->index / targets / most;
	uint32_t source_index = step->index / targets % most;
	uint32_t target_index = step->index % targets;
	uint32_t from = (layout->self + (step->role == ROLE_FEED ? 0 : hosts - distance)) % hosts;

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

static bool
find_any(const struct group_layout *layout, const struct step *step, struct route *route)
{
	*route = (struct route){.source = EVERY_RANK, .target = EVERY_RANK};
	switch (step->pattern) {
	case PATTERN_EXCHANGE:
		route->owner = step->role == ROLE_FEED
				       ? (layout->self + 1 + step->index) % layout->hosts
				       : layout->self;
		route->target = OWNERS_RANKS;
		return true;
	case PATTERN_ARBITER:
		route->owner = step->turn % layout->hosts;
		return true;
	case PATTERN_ALLREDUCE:
		route->owner = layout->owners[step->turn % layout->owner_period];
		return true;
	case PATTERN_REDUCE:
		route->owner = layout->hosts > 2 ? owner_beside_root(layout, step)
						 : layout->host_of_rank[step->root];
		route->target = step->root;
		return true;
	case PATTERN_BROADCAST:
		return find_broadcast(layout, step, route);
	case PATTERN_GATHER:
		route->source = route->out_row = step->index;
		route->target = step->root;
		break;
	case PATTERN_SCATTER:
		route->source = step->root;
		route->target = route->in_row = step->index;
		break;
	case PATTERN_REDUCE_SCATTER:
		route->target = route->in_row = step->index;
		break;
	default:
		return find_direct(layout, step, route);
	}
	route->owner = layout->host_of_rank[route->target];
	return true;
}

bool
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

bool
route_find(const struct group_layout *layout, const struct step *step, struct route *route)
{
	if (!find_any(layout, step, route)) {
		return false;
	}
	switch (step->role) {
	case ROLE_SERVE:
		return route->owner == layout->self;
	case ROLE_COLLECT:
		return route_forwards_to(layout, route, layout->self);
	default:
		return route->owner != layout->self &&
		       (route->source == EVERY_RANK ||
			layout->host_of_rank[route->source] == layout->self);
	}
}
