/* SPDX-License-Identifier: Apache-2.0 */
/* Moves one block or call through a branch's owner, or through a rack's aggregator. */
#pragma once

#include "proto/engine/lane_state.h"

/* Takes lane->hop. False if it must wait, or if the lane has halted. */
bool tree_step(struct lane *lane, struct op *op, uint32_t column, enum role role,
	       const struct route *route);

/* Up to two steps on an aggregator, which learns what to do from the records themselves. */
bool tree_aggregate(struct lane *lane);
