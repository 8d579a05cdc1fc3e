/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Sends and receives. A sender emits only what a matched receive has room for, so records on this
 * stream never have to wait. Between two local ranks the same records are handled on the spot.
 */
#pragma once

#include "proto/engine/lane_state.h"

struct transfers *transfers_create(const struct lane *lane);
void transfers_destroy(struct transfers *transfers);

/* Returns whether there was work. */
bool transfers_poll(struct lane *lane);
bool transfers_pending(const struct lane *lane);

/* Fails the lane if a transfer has timed out, or its peer has departed. */
void transfers_watch(struct lane *lane);
