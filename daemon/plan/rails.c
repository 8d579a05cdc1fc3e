/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A fabric is a set of rails, at least one on every node, that can be expected to reach each other.
 * Lanes are dealt to the fabrics by speed, and on each node to its rails in that fabric.
 */
#include "plan/rails.h"

#include "util/alloc.h"
#include "util/util.h"

#include <stdlib.h>
#include <string.h>

#define WORTHWHILE_PERCENT 5 /* of speed, for which a group takes more lanes */

struct fabrics {
	struct node_rails *nodes;
	uint32_t node_count;
	uint32_t count;
	uint32_t (*members)[MAX_RAILS]; /* by node and fabric: a bit for each rail */
};

typedef bool rail_test(const struct rail_info *rail, const struct rail_info *model);

static uint32_t
ipv4_of(const struct rail_info *rail)
{
	struct ip_address address = endpoint_get_address(&rail->endpoint);

	return address_ipv4(&address);
}

static bool
shares_subnet(const struct rail_info *rail, const struct rail_info *model)
{
	return model->prefix_bits > 0 &&
	       (ipv4_of(rail) ^ ipv4_of(model)) >> (32 - model->prefix_bits) == 0;
}

static bool
is_routed(const struct rail_info *rail, const struct rail_info *model)
{
	return rail->routed;
}

/* Makes one of the rails that pass and are in none yet, if every node has such a rail. */
static void
try_fabric(struct fabrics *fabrics, rail_test *passes, const struct rail_info *model)
{
	for (uint32_t node = 0; node < fabrics->node_count; node++) {
		const struct rail_list *list = &fabrics->nodes[node].list;
		uint32_t members = 0;

		for (uint32_t rail = 0; rail < list->count; rail++) {
			members |= (uint32_t)passes(&list->all[rail], model) << rail;
		}
		for (uint32_t earlier = 0; earlier < fabrics->count; earlier++) {
			members &= ~fabrics->members[node][earlier];
		}
		if (members == 0) {
			return;
		}
		fabrics->members[node][fabrics->count] = members;
	}
	fabrics->count++;
}

/* With nothing in common the first ports are tried, whose transports can say what is wrong. */
static void
find_fabrics(struct fabrics *fabrics)
{
	const struct rail_list *most = &fabrics->nodes[0].list;

	for (uint32_t node = 1; node < fabrics->node_count; node++) {
		if (fabrics->nodes[node].list.count > most->count) {
			most = &fabrics->nodes[node].list;
		}
	}
	for (uint32_t rail = 0; rail < most->count; rail++) {
		try_fabric(fabrics, shares_subnet, &most->all[rail]);
	}
	try_fabric(fabrics, is_routed, NULL);
	for (uint32_t node = 0; fabrics->count == 0 && node < fabrics->node_count; node++) {
		fabrics->members[node][0] = 1;
	}
	fabrics->count = MAX(fabrics->count, 1);
}

/* A link that is down reports no speed. It counts as the node's fastest, or as very fast. */
static uint64_t
speed_of(const struct rail_list *list, uint32_t rail)
{
	uint32_t mbps = list->all[rail].speed_mbps;

	for (uint32_t other = 0; list->all[rail].speed_mbps == 0 && other < list->count; other++) {
		mbps = MAX(mbps, list->all[other].speed_mbps);
	}
	return mbps > 0 ? mbps : INT32_MAX;
}

/* Gives a lane to the one of `choices`, a mask, that then has the least for its speed. */
static uint32_t
deal_one(uint32_t choices, const uint64_t *speeds, uint32_t *lanes)
{
	uint32_t best = (uint32_t)__builtin_ctz(choices);

	for (uint32_t i = best + 1; choices >> i != 0; i++) {
		if ((choices >> i & 1) &&
		    (lanes[i] + 1) * speeds[best] < (lanes[best] + 1) * speeds[i]) {
			best = i;
		}
	}
	lanes[best]++;
	return best;
}

/* That of the node which has least in it. */
static uint64_t
fabric_speed(const struct fabrics *fabrics, uint32_t fabric)
{
	uint64_t least = UINT64_MAX;

	for (uint32_t node = 0; node < fabrics->node_count; node++) {
		const struct rail_list *list = &fabrics->nodes[node].list;
		uint64_t sum = 0;

		for (uint32_t rail = 0; rail < list->count; rail++) {
			sum += (fabrics->members[node][fabric] >> rail & 1) * speed_of(list, rail);
		}
		least = MIN(least, sum);
	}
	return least;
}

void
rails_deal(struct node_rails *nodes, uint32_t count)
{
	struct fabrics fabrics = {nodes, count,
				  .members = must_alloc(count, sizeof(*fabrics.members))};
	uint32_t fabric_of_lane[IPC_MANY_LANES], fabric_lanes[MAX_RAILS] = {0};
	uint64_t speeds[MAX_RAILS] = {0};

	find_fabrics(&fabrics);
	for (uint32_t fabric = 0; fabric < fabrics.count; fabric++) {
		speeds[fabric] = fabric_speed(&fabrics, fabric);
	}
	for (uint32_t lane = 0; lane < IPC_MANY_LANES; lane++) {
		fabric_of_lane[lane] = deal_one((1U << fabrics.count) - 1, speeds, fabric_lanes);
	}
	for (uint32_t node = 0; node < count; node++) {
		uint32_t rail_lanes[MAX_RAILS] = {0};

		for (uint32_t rail = 0; rail < nodes[node].list.count; rail++) {
			speeds[rail] = speed_of(&nodes[node].list, rail);
		}
		for (uint32_t lane = 0; lane < IPC_MANY_LANES; lane++) {
			nodes[node].of_lane[lane] = (uint8_t)deal_one(
				fabrics.members[node][fabric_of_lane[lane]], speeds, rail_lanes);
		}
	}
	free(fabrics.members);
}

uint32_t
rails_follow(struct node_rails *node, const struct node_rails *model, uint32_t lanes)
{
	uint32_t rail_lanes[MAX_RAILS] = {0};
	uint64_t speeds[MAX_RAILS] = {0}, mbps = 0;

	for (uint32_t lane = 0; lane < lanes; lane++) {
		const struct rail_info *other = &model->list.all[model->of_lane[lane]];
		uint32_t near = 0, far = 0;

		for (uint32_t rail = 0; rail < node->list.count; rail++) {
			const struct rail_info *own = &node->list.all[rail];

			speeds[rail] = speed_of(&node->list, rail);
			if (endpoint_shares_network(&own->endpoint, &other->endpoint)) {
				*(shares_subnet(own, other) ? &near : &far) |= 1U << rail;
			}
		}
		node->of_lane[lane] =
			(uint8_t)deal_one(near != 0 ? near : MAX(far, 1), speeds, rail_lanes);
	}
	for (uint32_t rail = 0; rail < node->list.count; rail++) {
		mbps += rail_lanes[rail] > 0 ? node->list.all[rail].speed_mbps : 0;
	}
	return (uint32_t)MIN(mbps, INT32_MAX);
}

uint32_t
rails_in_use(const struct node_rails *node, uint32_t lanes)
{
	uint32_t used = 0;

	for (uint32_t lane = 0; lane < lanes; lane++) {
		used |= 1U << node->of_lane[lane];
	}
	return used;
}

/* Lanes move equal shares, so the slowest sets the pace of all. */
uint32_t
rails_count_lanes(const struct node_rails *nodes, uint32_t count, uint32_t most)
{
	uint64_t slowest[IPC_MANY_LANES], best = 0; /* a lane's speed, by the last lane's number */
	uint32_t lanes = 1;

	memset(slowest, 0xff, sizeof(slowest));
	for (const struct node_rails *node = nodes; node < nodes + count; node++) {
		uint32_t rail_lanes[MAX_RAILS] = {0}, lcores = 0;
		uint64_t least = UINT64_MAX;

		for (uint32_t lane = 0; lane < most; lane++) {
			uint32_t rail = node->of_lane[lane];

			lcores += rail_lanes[rail]++ == 0 ? node->list.all[rail].lcores : 0;
			least = MIN(least, speed_of(&node->list, rail) * KIB / rail_lanes[rail]);
			slowest[lane] = MIN(slowest[lane], least);
		}
		lanes = CLAMP(lcores, lanes, most);
	}
	for (uint32_t more = lanes; more <= most; more++) {
		best = MAX(best, more * slowest[more - 1]);
	}
	while (lanes * slowest[lanes - 1] * (100 + WORTHWHILE_PERCENT) < best * 100) {
		lanes++;
	}
	return lanes;
}
