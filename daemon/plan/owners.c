/* SPDX-License-Identifier: Apache-2.0 */
#include "plan/owners.h"

#include "util/alloc.h"
#include "util/util.h"

#define MIN_PERIOD 1024

struct candidate {
	uint16_t node;
	int64_t weight;
	int64_t owed;
};

/*
 * Shares that finish together on every link. With n hosts, and aggregators worth K hosts' links in
 * all, a host owns (n - K) / (n^2 + K (n - 2)) of the blocks. Speeds are relative to the slowest
 * host, and an unknown one counts as equal. Integers keep every daemon's answer the same.
 */
static void
weigh(const struct group_layout *layout, struct candidate *candidates, uint32_t count)
{
	const int64_t unit = 1024;
	int64_t n = group_team_hosts(layout), slowest = INT32_MAX, worth = 0;

	for (uint32_t i = 0; i < n; i++) {
		if (layout->node[candidates[i].node].speed_mbps > 0) {
			slowest = MIN(slowest, layout->node[candidates[i].node].speed_mbps);
		}
	}
	for (uint32_t i = (uint32_t)n; i < count; i++) {
		int64_t speed = layout->node[candidates[i].node].speed_mbps;

		candidates[i].weight = speed == 0 || slowest == INT32_MAX
					       ? unit
					       : CLAMP(speed * unit / slowest, 1, n * unit);
		worth += candidates[i].weight;
		candidates[i].weight *= 2 * (n - 1);
	}
	for (uint32_t i = 0; i < n; i++) {
		candidates[i].weight = MAX(0, n * unit - worth);
	}
}

/* Smooth weighted round robin, so that any stretch of blocks is shared as the whole is. */
static uint16_t
take_turn(struct candidate *candidates, uint32_t count)
{
	struct candidate *next = candidates;
	int64_t total = 0;

	for (struct candidate *candidate = candidates; candidate < candidates + count;
	     candidate++) {
		total += candidate->weight;
		candidate->owed += candidate->weight;
		next = candidate->owed > next->owed ? candidate : next;
	}
	next->owed -= total;
	return next->node;
}

struct owners
owners_schedule(const struct group_layout *layout, uint64_t aggregators)
{
	struct candidate *candidates = must_alloc(layout->nodes, sizeof(*candidates));
	uint32_t count = group_team_hosts(layout);
	struct owners owners;

	for (uint32_t i = 0; i < count; i++) {
		candidates[i].node = (uint16_t)group_team_host(layout, i);
	}
	aggregators = count < GROUP_MIN_TEAM ? 0 : aggregators;
	for (uint64_t left = aggregators; left != 0; left &= left - 1) {
		candidates[count++].node =
			(uint16_t)(layout->hosts + (uint32_t)__builtin_ctzll(left));
	}
	weigh(layout, candidates, count);
	owners.period = aggregators == 0 ? count : MAX(MIN_PERIOD, 4 * count);
	owners.nodes = must_alloc(owners.period, sizeof(*owners.nodes));
	for (uint32_t turn = 0; turn < owners.period; turn++) {
		owners.nodes[turn] =
			aggregators == 0 ? candidates[turn].node : take_turn(candidates, count);
	}
	free(candidates);
	return owners;
}
