/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/tree_route.h"

#include "util/util.h"

struct way {
	uint32_t place;	     /* of the owner, in every branch */
	uint32_t top;	     /* a branch */
	uint32_t second_top; /* NO_BRANCH, or one that has all it needs to find the result itself */
	uint32_t aggregator; /* of this host's rack, or NO_NODE */
};

uint32_t
tree_route_steps(const struct group_layout *layout, enum pattern pattern, enum role role)
{
	switch (pattern) {
	case PATTERN_TREE_RESULTS:
		return role != ROLE_COMBINE;
	case PATTERN_TREE_BROADCAST:
		return role == ROLE_REDUCE ? 2 : 1;
	case PATTERN_TREE_ALLGATHER:
		return role == ROLE_SEND ? 0 : layout->size;
	case PATTERN_TREE_REDUCE_SCATTER:
		return role == ROLE_RECEIVE ? 0 : layout->size;
	default:
		return 1;
	}
}

/* Each place meets each top equally often, and neighbouring blocks have different tops. */
static void
choose_by_turn(const struct group_layout *layout, const struct step *step, struct way *way)
{
	const struct tree *tree = &layout->tree;

	way->place = step->turn;
	way->top = (step->turn / tree->widest + step->turn % tree->widest) % tree->branches;
	/* Two branches send as many bytes in one hop as in two. */
	if (tree->branches == 2 && step->pattern != PATTERN_TREE_RESULTS) {
		way->second_top = 1 - way->top;
	}
	if (step->pattern == PATTERN_TREE) {
		uint32_t node = owners_at(step->owners, step->turn / group_team_hosts(layout));

		way->aggregator = group_is_aggregator(layout, node) ? node : NO_NODE;
	}
}

/* Other hosts and branches take turns, so that the root's links carry the buffer only once. */
static void
choose_beside_root(const struct tree *tree, uint32_t root_host, uint32_t turn, struct way *way)
{
	uint32_t branch = tree->branch_of[root_host], width = tree_width(tree, branch);
	uint32_t others = MAX(width - 1, 1), round = turn / others;

	way->place = (tree->place_of[root_host] + 1 + turn % others) % width +
		     width * (round % tree->widest);
	way->top = (branch + 1 +
		    (round / tree->widest + round % tree->widest + turn % others) %
			    (tree->branches - 1)) %
		   tree->branches;
}

/* The host itself is the top. Wider branches still share the work among all their hosts. */
static void
choose_host(const struct tree *tree, uint32_t host, uint32_t turn, struct way *way)
{
	way->top = tree->branch_of[host];
	way->place = tree->place_of[host] + tree_width(tree, way->top) * (turn % tree->widest);
}

static struct way
find_way(const struct group_layout *layout, const struct step *step, struct route *route)
{
	const struct tree *tree = &layout->tree;
	struct way way = {.second_top = NO_BRANCH, .aggregator = NO_NODE};
	uint32_t root_host = layout->host_of_rank[step->root];

	*route = (struct route){.source = EVERY_RANK, .target = EVERY_RANK};
	switch (step->pattern) {
	case PATTERN_TREE_REDUCE:
		route->target = step->root;
		choose_beside_root(tree, root_host, step->turn, &way);
		way.top = tree->branches == 2 ? tree->branch_of[root_host] : way.top;
		break;
	case PATTERN_TREE_BROADCAST:
		route->source = step->root;
		choose_beside_root(tree, root_host, step->turn, &way);
		way.second_top = tree->branch_of[root_host];
		break;
	case PATTERN_TREE_REDUCE_SCATTER:
		route->target = route->in_row = step->index;
		choose_host(tree, layout->host_of_rank[step->index], step->turn, &way);
		break;
	case PATTERN_TREE_ALLGATHER:
		route->source = route->out_row = step->index;
		choose_host(tree, layout->host_of_rank[step->index], step->turn, &way);
		break;
	default:
		choose_by_turn(layout, step, &way);
	}
	return way;
}

static bool
branch_has(const struct group_layout *layout, uint32_t branch, uint32_t rank)
{
	return rank == EVERY_RANK || layout->tree.branch_of[layout->host_of_rank[rank]] == branch;
}

static bool
host_has(const struct group_layout *layout, uint32_t host, uint32_t rank)
{
	return rank == EVERY_RANK || layout->host_of_rank[rank] == host;
}

static void
add_source(struct hop *hop, uint32_t node)
{
	hop->sources[hop->source_count++] = (uint16_t)node;
}

static void
add_target(struct hop *hop, uint32_t node)
{
	hop->targets[hop->target_count++] = (uint16_t)node;
}

static void
list_combine(const struct group_layout *layout, const struct route *route, const struct way *way,
	     struct hop *hop)
{
	const struct tree *tree = &layout->tree;
	uint32_t branch = tree->branch_of[layout->self];

	hop->in = hop->out = STREAM_UP;
	hop->from_hosts = way->aggregator == NO_NODE;
	for (uint32_t i = tree->start[branch]; hop->from_hosts && i < tree->start[branch + 1];
	     i++) {
		if (host_has(layout, tree->hosts[i], route->source)) {
			add_source(hop, tree->hosts[i]);
		}
	}
	if (!hop->from_hosts) {
		add_source(hop, way->aggregator);
	}
	add_target(hop, tree_host_at(tree, way->top, way->place));
	if (way->second_top != NO_BRANCH) {
		add_target(hop, tree_host_at(tree, way->second_top, way->place));
	}
}

static void
list_reduce(const struct group_layout *layout, const struct route *route, const struct way *way,
	    struct hop *hop)
{
	const struct tree *tree = &layout->tree;
	bool is_second = tree->branch_of[layout->self] == way->second_top;

	hop->in = STREAM_UP;
	hop->out = STREAM_DOWN;
	for (uint32_t host = 0; hop->from_hosts && host < layout->hosts; host++) {
		add_source(hop, host);
	}
	for (uint32_t branch = 0; branch < tree->branches; branch++) {
		uint32_t owner = tree_host_at(tree, branch, way->place);

		if (!hop->from_hosts && branch_has(layout, branch, route->source)) {
			add_source(hop, owner);
		}
		if ((branch == way->second_top) == is_second &&
		    branch_has(layout, branch, route->target)) {
			add_target(hop, owner);
		}
	}
}

static void
list_relay(const struct group_layout *layout, const struct route *route, const struct way *way,
	   struct hop *hop)
{
	const struct tree *tree = &layout->tree;
	uint32_t branch = tree->branch_of[layout->self];

	hop->in = hop->out = STREAM_DOWN;
	add_source(hop,
		   tree_host_at(tree, branch == way->second_top ? branch : way->top, way->place));
	if (way->aggregator != NO_NODE) {
		add_target(hop, way->aggregator);
		return;
	}
	for (uint32_t i = tree->start[branch]; i < tree->start[branch + 1]; i++) {
		if (route_forwards_to(layout, route, tree->hosts[i])) {
			add_target(hop, tree->hosts[i]);
		}
	}
}

static bool
find_hop(const struct group_layout *layout, const struct step *step, const struct route *route,
	 const struct way *way, struct hop *hop)
{
	uint32_t branch = layout->tree.branch_of[layout->self];

	if (step->role == ROLE_COMBINE && branch_has(layout, branch, route->source)) {
		list_combine(layout, route, way, hop);
	} else if (step->role == ROLE_REDUCE && (branch == way->top || branch == way->second_top)) {
		hop->from_hosts = step->pattern == PATTERN_TREE_RESULTS;
		list_reduce(layout, route, way, hop);
	} else if (step->role == ROLE_RELAY && branch_has(layout, branch, route->target)) {
		list_relay(layout, route, way, hop);
	}
	return hop->source_count > 0;
}

bool
tree_route_find(const struct group_layout *layout, const struct step *step, struct route *route,
		struct hop *hop)
{
	const struct tree *tree = &layout->tree;
	struct way way = find_way(layout, step, route);
	bool receives;

	*hop = (struct hop){.sources = hop->sources, .targets = hop->targets};
	/* The root's own host copies its input. */
	if (step->pattern == PATTERN_TREE_BROADCAST && step->index == 1) {
		route->owner = layout->host_of_rank[step->root];
		route->target = OWNERS_RANKS;
		return route->owner == layout->self;
	}
	route->owner = tree_host_at(tree, tree->branch_of[layout->self], way.place);
	switch (step->role) {
	case ROLE_SEND:
		if (step->pattern == PATTERN_TREE_RESULTS) {
			route->owner = tree_host_at(tree, way.top, way.place);
		} else if (way.aggregator != NO_NODE) {
			route->owner = way.aggregator;
		}
		return route->owner != layout->self &&
		       host_has(layout, layout->self, route->source);
	case ROLE_RECEIVE:
		receives = route_forwards_to(layout, route, layout->self);
		route->owner = way.aggregator != NO_NODE ? way.aggregator : route->owner;
		return receives;
	default:
		return route->owner == layout->self && find_hop(layout, step, route, &way, hop);
	}
}
