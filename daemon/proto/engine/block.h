/* SPDX-License-Identifier: Apache-2.0 */
/* Moves one block in one role. A step changes nothing until all that it needs is there. */
#pragma once

#include "proto/engine/lane_state.h"

/* Takes one step. False if it must wait, or if the lane has halted. */
bool block_step(struct lane *lane, struct op *op, uint32_t column, enum role role,
		const struct route *route);

/* One step on an aggregator, which learns what to do from the records themselves. */
bool block_aggregate(struct lane *lane);
