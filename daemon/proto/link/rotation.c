/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/link/rotation.h"

#include "util/util.h"

#define LOSSES_BEFORE_MOVING 16
#define SETTLING_ROUND_TRIPS 3

void
rotation_crowd(struct rotation *rotation, const struct group_layout *layout, uint64_t now_ns,
	       uint64_t round_ns, uint64_t rtt_ns)
{
	uint32_t nodes = layout->nodes;

	if (now_ns >= rotation->crowded_until_ns) {
		/*
		 * Hosts often start one packet apart and in the nodes' order, as a result reaches
		 * them. From their own places they would then all meet.
		 */
		rotation->last_served = (nodes - layout->self) % nodes;
		rotation->losses = 0;
	} else if (now_ns < rotation->moved_until_ns) {
		rotation->losses = 0;
	} else if (rotation->losses >= LOSSES_BEFORE_MOVING) {
		/* The last of a bunch of hosts finds every queue full, round after round. */
		rotation->last_served = (uint32_t)hash_below(now_ns + layout->self, nodes);
		rotation->moved_until_ns = now_ns + SETTLING_ROUND_TRIPS * rtt_ns;
	}
	rotation->crowded_until_ns = now_ns + 2 * round_ns + rtt_ns;
}
