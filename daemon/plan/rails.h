/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Which of its NICs each node uses for each lane. Every daemon derives the same from the plan, so
 * all of this is in integers.
 */
#pragma once

#include "ipc/rings.h"
#include "util/endpoint.h"

#include <stddef.h>

#define MAX_RAILS 16

/* One of a daemon's ports. */
struct rail_info {
	struct endpoint endpoint;
	uint32_t speed_mbps; /* 0: unknown */
	uint32_t mtu;
	uint32_t lcores;
	uint32_t prefix_bits; /* of its IPv4 subnet; 0 without one */
	bool routed;	      /* it may reach addresses outside that */
};

struct rail_list {
	size_t count;
	struct rail_info all[MAX_RAILS];
};

struct node_rails {
	struct rail_list list;
	uint8_t of_lane[IPC_MANY_LANES];
};

/* Fills in of_lane, so that the first n lanes suit a group of n. Every node must have a rail. */
void rails_deal(struct node_rails *nodes, uint32_t count);

/*
 * The same for a node that joins later, which takes rails that suit those of one that was dealt.
 * Returns the speed of those that have one of the first `lanes`.
 */
uint32_t rails_follow(struct node_rails *node, const struct node_rails *model, uint32_t lanes);

/* After dealing: the fewest lanes, up to `most`, that use the rails' lcores and their speed. */
uint32_t rails_count_lanes(const struct node_rails *nodes, uint32_t count, uint32_t most);

/* A bit for each rail that has one of the first `lanes`. */
uint32_t rails_in_use(const struct node_rails *node, uint32_t lanes);
