/* SPDX-License-Identifier: Apache-2.0 */
#include "control/rendezvous/rail_plan.h"

#include "proto/link/wire.h"
#include "util/alloc.h"
#include "util/util.h"

#include <stdlib.h>

/* A switch hears each host on its first port. */
static bool
can_use_rails(const struct plan *plan)
{
	const struct daemon_info *nodes = plan->nodes.items;
	bool any_has_several = false;

	for (uint32_t node = 0; node < plan->nodes.count; node++) {
		if (nodes[node].rails.count == 0) {
			return false;
		}
		any_has_several |= nodes[node].rails.count > 1;
	}
	return any_has_several && plan->features & FEATURE_RAILS && !plan->with_switch;
}

static void
deal(struct plan *plan, uint32_t most_lanes)
{
	struct node_rails *rails = must_alloc(plan->nodes.count, sizeof(*rails));
	struct daemon_info *nodes = plan->nodes.items;

	for (uint32_t node = 0; node < plan->nodes.count; node++) {
		rails[node].list = nodes[node].rails;
	}
	rails_deal(rails, plan->nodes.count);
	plan->lanes = rails_count_lanes(rails, plan->nodes.count, most_lanes);
	plan->mtu = GROUP_MAX_MTU;
	for (uint32_t node = 0; node < plan->nodes.count; node++) {
		uint32_t used = rails_in_use(&rails[node], plan->lanes);
		uint64_t mbps = 0;

		for (; used != 0; used &= used - 1) {
			const struct rail_info *rail = &nodes[node].rails.all[__builtin_ctz(used)];

			plan->mtu = MIN(plan->mtu, rail->mtu);
			mbps += rail->speed_mbps;
		}
		nodes[node].speed_mbps = (uint32_t)MIN(mbps, INT32_MAX);
	}
	free(rails);
}

void
rail_plan_finish(struct plan *plan)
{
	uint32_t most_lanes = plan->features & FEATURE_MANY_LANES ? IPC_MANY_LANES : IPC_MAX_LANES;
	struct daemon_info *nodes = plan->nodes.items;

	if (plan->nodes.count > 1 && can_use_rails(plan)) {
		deal(plan, most_lanes);
		return;
	}
	if (plan->nodes.count == 1 && !plan->with_switch) {
		plan->lanes = CLAMP(nodes[0].all_lcores, plan->lanes, most_lanes);
	}
	plan->features &= ~FEATURE_RAILS;
	for (uint32_t node = 0; node < plan->nodes.count; node++) {
		nodes[node].rails = (struct rail_list){0};
	}
}
