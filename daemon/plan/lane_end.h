/* SPDX-License-Identifier: Apache-2.0 */
/* Where a lane runs on one node, in a group with rails or without. */
#pragma once

#include "plan/layout.h"

struct lane_end {
	const struct endpoint *endpoint;
	uint32_t speed_mbps; /* of the rail; 0: unknown */
	uint32_t rail;
	uint32_t slot;	  /* the lane's number for the rail's transport, below IPC_MAX_LANES */
	uint32_t lanes;	  /* on the rail */
	uint32_t senders; /* lcores that they run on */
	uint32_t sharers; /* those of them that run on this lane's lcore */
};

/* A plan without rails does not tell the lcores, so each lane is taken to have its own. */
struct lane_end group_lane_end(const struct group_layout *layout, uint32_t node, uint32_t lane);

/* Whether two lanes use the same two NICs between this daemon and the node. */
static inline bool
group_lanes_share_path(const struct group_layout *layout, uint32_t node, uint32_t lane,
		       uint32_t other)
{
	const struct node_rails *rails = layout->rails;

	return rails == NULL ||
	       (rails[node].of_lane[lane] == rails[node].of_lane[other] &&
		rails[layout->self].of_lane[lane] == rails[layout->self].of_lane[other]);
}
