/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/link/rotation.h"

#include "util/util.h"

#define LOSSES_BEFORE_MOVING 16
#define SETTLING_ROUND_TRIPS 3

/*
 * Hosts often start one packet apart and in the nodes' order, as a result reaches them. A place
 * that is linear in the time or in the node would then bring many of them together.
 */
static uint32_t
random_place(const struct group_layout *layout, uint64_t now_ns)
{
	return (uint32_t)hash_below(hash_mix(now_ns * GROUP_MAX_NODES + layout->self),
				    layout->nodes);
}

void
rotation_crowd(struct rotation *rotation, const struct group_layout *layout, uint64_t now_ns,
	       uint64_t round_ns, uint64_t rtt_ns)
{
	if (now_ns >= rotation->crowded_until_ns) {
		rotation->last_served = random_place(layout, now_ns);
		rotation->losses = 0;
	} else if (now_ns < rotation->moved_until_ns) {
		rotation->losses = 0;
	} else if (rotation->losses >= LOSSES_BEFORE_MOVING) {
		/* The last of a bunch of hosts finds every queue full, round after round. */
		rotation->last_served = random_place(layout, now_ns);
		rotation->moved_until_ns = now_ns + SETTLING_ROUND_TRIPS * rtt_ns;
	}
	rotation->crowded_until_ns = now_ns + 2 * round_ns + rtt_ns;
}
