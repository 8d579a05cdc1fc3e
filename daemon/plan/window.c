/* SPDX-License-Identifier: Apache-2.0 */
#include "plan/window.h"

#include "plan/lane_end.h"
#include "util/util.h"

#define MIN_CREDIT 4
#define MAX_FIXED_CREDIT 1024
#define MIN_FLOOR 2
#define FLOOR_BYTES_PER_MBPS 250 /* 2 ms of the link */

static uint32_t
speed_of(const struct lane_end *end)
{
	return end->speed_mbps > 0 ? end->speed_mbps : UINT32_MAX;
}

static uint32_t
count_aggregators(const struct group_layout *layout)
{
	return (uint32_t)__builtin_popcountll(group_team_aggregators(layout));
}

static bool
is_aside(const struct group_layout *layout, uint32_t node)
{
	return layout->sums_in_racks && !group_is_aggregator(layout, MAX(node, layout->self)) &&
	       !tree_joins(&layout->tree, layout->self, node);
}

/* How many links carry as much of an all-reduce as this one. */
static uint32_t
peers_like(const struct group_layout *layout, uint32_t node)
{
	if (group_is_aggregator(layout, MAX(node, layout->self))) {
		return count_aggregators(layout);
	}
	return layout->sums_in_racks && !is_aside(layout, node) ? layout->tree_links
								: layout->hosts - 1;
}

/* Between hosts, contributions and results flow the same way at once. */
static uint32_t
busy_streams(const struct group_layout *layout)
{
	if (group_is_aggregator(layout, layout->self)) {
		return group_team_hosts(layout) << layout->sums_in_racks;
	}
	return layout->sums_in_racks ? 2 * (layout->tree_links + count_aggregators(layout))
				     : 2 * (layout->hosts - 1) + count_aggregators(layout);
}

struct link_window
window_of_link(const struct group_layout *layout, uint32_t node, uint32_t lane, uint32_t window)
{
	struct lane_end own = group_lane_end(layout, layout->self, lane);
	struct lane_end other = group_lane_end(layout, node, lane);
	uint32_t peers = peers_like(layout, node);
	uint64_t mbps = MIN(speed_of(&own), speed_of(&other));
	uint64_t floor = MIN((uint64_t)speed_of(&own) * FLOOR_BYTES_PER_MBPS / own.lanes,
			     (uint64_t)speed_of(&other) * FLOOR_BYTES_PER_MBPS / other.lanes) /
			 peers / layout->block_bytes;
	uint32_t credit = MIN_CREDIT;

	while (credit < MIN(window / peers, MAX_FIXED_CREDIT)) {
		credit *= 2;
	}
	return (struct link_window){
		.credit = credit,
		.floor = (uint32_t)CLAMP(floor, MIN_FLOOR, 2 * credit),
		.nic_rate = (double)speed_of(&own) / 8000 * own.sharers / own.lanes,
		.link_rate = (double)mbps / 8000,
		.senders = own.senders,
		.is_aside = is_aside(layout, node),
		.streams = busy_streams(layout),
	};
}
