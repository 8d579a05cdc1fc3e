/* SPDX-License-Identifier: Apache-2.0 */
#include "plan/layout.h"

#include "util/alloc.h"
#include "util/packet.h"
#include "util/util.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK_ALIGN 64
#define RUN_BYTES 15488 /* at MTU 1500, four runs fill a large frame */
#define RANKS_NAMED 8

struct group_layout *
group_layout_create(uint32_t size, uint32_t nodes)
{
	struct group_layout *layout = must_alloc(1, sizeof(*layout));

	layout->size = size;
	layout->nodes = nodes;
	layout->node = must_alloc(nodes, sizeof(*layout->node));
	layout->host_of_rank = must_alloc(
		3 * (size_t)size + 2 * (size_t)nodes + GROUP_MAX_AGGREGATORS, sizeof(uint16_t));
	layout->ranks_by_host = layout->host_of_rank + size;
	layout->index_of_rank = layout->ranks_by_host + size;
	layout->host_start = layout->index_of_rank + size;
	layout->ranks_of_host = layout->host_start + nodes;
	return layout;
}

void
group_layout_free(struct group_layout *layout)
{
	explicit_bzero(layout->seal_key, sizeof(layout->seal_key));
	tree_destroy(&layout->tree);
	free(layout->node);
	free(layout->rails);
	free(layout->host_of_rank);
	free(layout);
}

static int
place_ranks(struct group_layout *layout, struct error *error)
{
	for (uint32_t rank = 0; rank < layout->size; rank++) {
		uint32_t host = layout->host_of_rank[rank];

		if (host > layout->hosts || host >= MIN(layout->nodes, GROUP_MAX_HOSTS)) {
			return error_set(error, -EINVAL, "A group spans at most %d hosts.",
					 GROUP_MAX_HOSTS);
		}
		if (layout->ranks_of_host[host] == GROUP_MAX_LOCAL_RANKS) {
			return error_set(error, -EINVAL,
					 "Host %s has more than the limit of %d ranks in a group.",
					 layout->node[host].name, GROUP_MAX_LOCAL_RANKS);
		}
		layout->hosts = MAX(layout->hosts, host + 1);
		layout->index_of_rank[rank] = layout->ranks_of_host[host]++;
		layout->most_ranks = MAX(layout->most_ranks, layout->ranks_of_host[host]);
	}
	for (uint32_t host = 1; host < layout->hosts; host++) {
		layout->host_start[host] =
			layout->host_start[host - 1] + layout->ranks_of_host[host - 1];
	}
	for (uint32_t rank = 0; rank < layout->size; rank++) {
		uint32_t start = layout->host_start[layout->host_of_rank[rank]];

		layout->ranks_by_host[start + layout->index_of_rank[rank]] = (uint16_t)rank;
	}
	return 0;
}

/* The lowest host in the node's rack; `hosts` if there is none. */
static uint32_t
first_in_rack(const struct group_layout *layout, uint32_t node)
{
	uint32_t host = 0;

	while (host < layout->hosts &&
	       strcmp(layout->node[host].rack, layout->node[node].rack) != 0) {
		host++;
	}
	return host;
}

static void
place_aggregator(struct group_layout *layout, uint32_t node)
{
	uint32_t host = first_in_rack(layout, node);

	layout->node[node].team = !layout->sums_in_racks ? 0
				  : host < layout->hosts ? layout->tree.branch_of[host]
							 : NO_TEAM;
	if (layout->rails != NULL && node >= layout->nodes - layout->added_nodes) {
		layout->node[node].speed_mbps =
			rails_follow(&layout->rails[node], layout->rails, layout->lanes);
	}
}

static void
build_tree(struct group_layout *layout)
{
	uint16_t first[GROUP_MAX_HOSTS];

	for (uint32_t host = 0; host < layout->hosts; host++) {
		first[host] = (uint16_t)first_in_rack(layout, host);
	}
	tree_build(&layout->tree, layout->hosts, layout->has_tree ? first : NULL,
		   layout->ranks_of_host);
	layout->sums_in_racks &= layout->tree.of_racks;
	for (uint32_t host = 0; layout->sums_in_racks && host < layout->hosts; host++) {
		layout->node[host].team = layout->tree.branch_of[host];
		layout->tree_links += !group_is_aggregator(layout, layout->self) &&
				      host != layout->self &&
				      tree_joins(&layout->tree, layout->self, host);
	}
	for (uint32_t node = layout->hosts; node < layout->nodes; node++) {
		place_aggregator(layout, node);
	}
}

void
group_layout_add_aggregator(struct group_layout *layout)
{
	place_aggregator(layout, layout->nodes);
	layout->added_nodes++;
	layout->nodes++;
}

uint64_t
group_team_aggregators(const struct group_layout *layout)
{
	uint64_t aggregators = 0;

	for (uint32_t node = layout->hosts; node < layout->nodes; node++) {
		aggregators |= group_in_team(layout, node) ? group_aggregator_bit(layout, node) : 0;
	}
	return aggregators;
}

int
group_layout_finish(struct group_layout *layout, struct error *error)
{
	if (place_ranks(layout, error) != 0) {
		return error->code;
	}
	if (layout->hosts == 0 || layout->nodes - layout->hosts > GROUP_MAX_AGGREGATORS ||
	    (layout->hosts == 1 && layout->nodes > 1) || layout->self >= layout->nodes ||
	    layout->lanes < 1 || layout->lanes > IPC_MANY_LANES || layout->mtu < GROUP_MIN_MTU ||
	    layout->mtu > GROUP_MAX_MTU || layout->added_nodes > layout->nodes - layout->hosts ||
	    (layout->has_takeover && layout->hosts < GROUP_MIN_TEAM)) {
		return error_set(error, -EPROTO, "The rendezvous sent an impossible plan.");
	}
	layout->packet_overhead = IP_UDP_HEADER_BYTES + (layout->sealed ? SEAL_TRAILER_BYTES : 0);
	layout->block_bytes = layout->nodes == 1
				      ? GROUP_MAX_BLOCK_BYTES
				      : (layout->mtu - layout->packet_overhead - SML_HEADER_BYTES) /
						BLOCK_ALIGN * BLOCK_ALIGN;
	/* A large group's links have too little credit, and its switches too little room. */
	layout->longest_run = layout->has_runs && layout->hosts < GROUP_LARGE_NODES
				      ? MAX(RUN_BYTES / layout->block_bytes, 1)
				      : 1;
	layout->node_room =
		layout->has_takeover ? layout->hosts + GROUP_MAX_AGGREGATORS : layout->nodes;
	layout->node =
		must_have(reallocarray(layout->node, layout->node_room, sizeof(*layout->node)));
	if (layout->rails != NULL) {
		layout->rails = must_have(
			reallocarray(layout->rails, layout->node_room, sizeof(*layout->rails)));
		rails_deal(layout->rails, layout->nodes - layout->added_nodes);
	}
	build_tree(layout);
	if (layout->node[layout->self].team == NO_TEAM) {
		return error_set(error, -ECONNREFUSED,
				 "The group sums in racks, and has no host in that of %s.",
				 layout->node[layout->self].name);
	}
	return 0;
}

const char *
group_describe_node(const struct group_layout *layout, uint32_t node, char text[NODE_TEXT_BYTES])
{
	uint32_t ranks = layout->ranks_of_host[node];
	int used;

	if (group_is_aggregator(layout, node)) {
		snprintf(text, NODE_TEXT_BYTES, "aggregator %s", layout->node[node].name);
		return text;
	}
	used = snprintf(text, NODE_TEXT_BYTES, "host %s (rank%s", layout->node[node].name,
			ranks > 1 ? "s" : "");
	for (uint32_t i = 0; i < MIN(ranks, RANKS_NAMED); i++) {
		used += snprintf(text + used, NODE_TEXT_BYTES - (size_t)used, "%s %u",
				 i > 0 ? "," : "", group_rank_at(layout, node, i));
	}
	snprintf(text + used, NODE_TEXT_BYTES - (size_t)used, ranks > RANKS_NAMED ? ", ...)" : ")");
	return text;
}
