/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Where a lane stands in its round of the nodes. Every host goes round in one direction at one
 * speed, so hosts that stand apart never send to the same node at once.
 */
#pragma once

#include "plan/layout.h"

struct rotation {
	uint32_t last_served; /* a node */

	/* In a large group. */
	uint64_t crowded_until_ns; /* since most links had packets to send */
	uint64_t moved_until_ns;   /* losses until then are from an earlier place */
	uint32_t losses;
};

/* When nothing is in flight: goes back to the host's own place, which no other host has. */
static inline void
rotation_rest(struct rotation *rotation, const struct group_layout *layout)
{
	rotation->last_served = layout->self;
	rotation->crowded_until_ns = 0;
}

/*
 * Before a turn in which most of a large group's links have packets. round_ns serves each once.
 * Moves to a place that other hosts are unlikely to share.
 */
void rotation_crowd(struct rotation *rotation, const struct group_layout *layout, uint64_t now_ns,
		    uint64_t round_ns, uint64_t rtt_ns);
