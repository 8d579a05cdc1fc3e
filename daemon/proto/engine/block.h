/* SPDX-License-Identifier: Apache-2.0 */
/* Moves one block in one role. A step changes nothing until all that it needs is there. */
#pragma once

#include "proto/engine/lane_state.h"

/*
 * Takes the role's step for up to `most` blocks from its cursor on, and returns for how many. 0 if
 * it must wait, or if the lane has halted.
 */
uint32_t block_step(struct lane *lane, struct op *op, enum role role, const struct route *route,
		    uint32_t most);

/* One step on an aggregator, which learns what to do from the records themselves. */
bool block_aggregate(struct lane *lane);
