/* SPDX-License-Identifier: Apache-2.0 */
#include "plan/lane_end.h"

#include "util/util.h"

struct lane_end
group_lane_end(const struct group_layout *layout, uint32_t node, uint32_t lane)
{
	const struct node_rails *rails;
	const struct rail_info *info;
	struct lane_end end;

	if (layout->rails == NULL) {
		return (struct lane_end){
			&layout->node[node].endpoint, layout->node[node].speed_mbps,
			.slot = lane % IPC_MAX_LANES, .lanes = layout->lanes,
			.senders = layout->lanes,     .sharers = 1};
	}
	rails = &layout->rails[node];
	info = &rails->list.all[rails->of_lane[lane]];
	end = (struct lane_end){&info->endpoint, info->speed_mbps, .rail = rails->of_lane[lane]};
	for (uint32_t other = 0; other < layout->lanes; other++) {
		end.slot = other == lane ? end.lanes % IPC_MAX_LANES : end.slot;
		end.lanes += rails->of_lane[other] == end.rail;
	}
	end.senders = MIN(end.lanes, info->lcores);
	for (uint32_t nth = 0; nth < end.lanes; nth++) {
		end.sharers += nth % IPC_MAX_LANES % info->lcores == end.slot % info->lcores;
	}
	return end;
}
