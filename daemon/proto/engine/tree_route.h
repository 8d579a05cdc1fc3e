/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A block's way through the tree. Each branch has an owner for it, which combines the branch's
 * contributions, passes them to the owner in the top branch, and relays the result. So a block
 * crosses an uplink at most once each way. Owners and the top take turns.
 *
 *     SEND -> COMBINE -> REDUCE -> RELAY -> RECEIVE
 *         UP         UP        DOWN     DOWN
 *
 * A rack's aggregator stands between the hosts and their owner, in both directions.
 */
#pragma once

#include "proto/engine/route.h"
#include "proto/link/wire.h"

#define NO_BRANCH UINT32_MAX

/* Whom an owner hears from and sends to in one step. Either list may name the owner itself. */
struct hop {
	uint32_t source_count;
	uint32_t target_count;
	uint16_t *sources; /* in the order of the sum */
	uint16_t *targets;
	enum stream_id in;
	enum stream_id out;
	bool from_hosts; /* each source gives its own ranks' contribution */
};

uint32_t tree_route_steps(const struct group_layout *layout, enum pattern pattern, enum role role);

/*
 * As route_find(). In an owner's role it also fills the hop, whose lists have room for every host;
 * but a hop without sources means a step that stays on this host.
 */
bool tree_route_find(const struct group_layout *layout, const struct step *step,
		     struct route *route, struct hop *hop);
