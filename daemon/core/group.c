/* SPDX-License-Identifier: Apache-2.0 */
#include "core/group.h"

#include "core/packet.h"
#include "core/util.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define BLOCK_ALIGN 64
#define MIN_OWNER_PERIOD 1024
#define RANKS_NAMED 8

struct group_layout *
group_layout_create(uint32_t size, uint32_t nodes)
{
	struct group_layout *layout = calloc(1, sizeof(*layout));

	if (layout == NULL) {
		return NULL;
	}
	layout->size = size;
	layout->nodes = nodes;
	layout->node = calloc(nodes, sizeof(*layout->node));
	layout->host_of_rank = calloc(3 * (size_t)size + 2 * (size_t)nodes, sizeof(uint16_t));
	layout->owners = calloc(MAX(MIN_OWNER_PERIOD, 4 * nodes), sizeof(uint16_t));
	if (layout->node == NULL || layout->host_of_rank == NULL || layout->owners == NULL) {
		group_layout_free(layout);
		return NULL;
	}
	layout->ranks_by_host = layout->host_of_rank + size;
	layout->index_of_rank = layout->ranks_by_host + size;
	layout->ranks_of_host = layout->index_of_rank + size;
	layout->host_start = layout->ranks_of_host + nodes;
	return layout;
}

void
group_layout_free(struct group_layout *layout)
{
	if (layout != NULL) {
		free(layout->node);
		free(layout->host_of_rank);
		free(layout->owners);
		free(layout);
	}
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

/*
 * Shares that finish together on every link. With n hosts, and aggregators worth K hosts' links in
 * all, a host owns (n - K) / (n^2 + K (n - 2)) of the blocks. Speeds are relative to the slowest
 * host, and an unknown one counts as equal. Integers keep every daemon's answer the same.
 */
static void
weigh_owners(const struct group_layout *layout, int64_t *weights)
{
	const int64_t unit = 1024;
	int64_t n = layout->hosts, slowest = INT32_MAX, worth = 0;

	for (uint32_t host = 0; host < layout->hosts; host++) {
		if (layout->node[host].speed_mbps > 0) {
			slowest = MIN(slowest, layout->node[host].speed_mbps);
		}
	}
	for (uint32_t node = layout->hosts; node < layout->nodes; node++) {
		int64_t speed = layout->node[node].speed_mbps;

		weights[node] = speed == 0 || slowest == INT32_MAX
					? unit
					: CLAMP(speed * unit / slowest, 1, n * unit);
		worth += weights[node];
		weights[node] *= 2 * (n - 1);
	}
	for (uint32_t host = 0; host < layout->hosts; host++) {
		weights[host] = MAX(0, n * unit - worth);
	}
}

/* Smooth weighted round robin, so that any stretch of blocks is shared as the whole is. */
static void
schedule_owners(struct group_layout *layout)
{
	int64_t weights[GROUP_MAX_NODES] = {0}, owed[GROUP_MAX_NODES] = {0}, total = 0;

	weigh_owners(layout, weights);
	for (uint32_t node = 0; node < layout->nodes; node++) {
		total += weights[node];
	}
	layout->owner_period = layout->nodes == layout->hosts
				       ? layout->hosts
				       : MAX(MIN_OWNER_PERIOD, 4 * layout->nodes);
	for (uint32_t turn = 0; turn < layout->owner_period; turn++) {
		uint32_t next = 0;

		for (uint32_t node = 0; node < layout->nodes; node++) {
			owed[node] += weights[node];
			next = owed[node] > owed[next] ? node : next;
		}
		owed[next] -= total;
		layout->owners[turn] = (uint16_t)next;
	}
}

int
group_layout_finish(struct group_layout *layout, struct error *error)
{
	if (place_ranks(layout, error) != 0) {
		return error->code;
	}
	if (layout->hosts == 0 || layout->nodes - layout->hosts > GROUP_MAX_AGGREGATORS ||
	    (layout->hosts == 1 && layout->nodes > 1) || layout->self >= layout->nodes ||
	    layout->lanes < 1 || layout->lanes > IPC_MAX_LANES || layout->mtu < GROUP_MIN_MTU ||
	    layout->mtu > GROUP_MAX_MTU) {
		return error_set(error, -EPROTO, "The rendezvous sent an impossible plan.");
	}
	layout->block_bytes = layout->nodes == 1
				      ? GROUP_MAX_BLOCK_BYTES
				      : (layout->mtu - IP_UDP_HEADER_BYTES - SML_HEADER_BYTES) /
						BLOCK_ALIGN * BLOCK_ALIGN;
	schedule_owners(layout);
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
