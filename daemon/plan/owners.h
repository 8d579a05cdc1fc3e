/* SPDX-License-Identifier: Apache-2.0 */
/* The order in which a team's hosts and aggregators take the blocks of an all-reduce. */
#pragma once

#include "plan/layout.h"

/* A repeating schedule. */
struct owners {
	uint32_t period;
	uint16_t *nodes; /* for the caller to free */
};

/* Every host of the team gets the same answer for the same aggregators. */
struct owners owners_schedule(const struct group_layout *layout, uint64_t aggregators);

static inline uint32_t
owners_at(const struct owners *owners, uint32_t turn)
{
	return owners->nodes[turn % owners->period];
}
