/* SPDX-License-Identifier: Apache-2.0 */
/* Admits the collectives that the local ranks post, walks their steps, and reports progress. */
#pragma once

#include "proto/engine/lane_state.h"

void collectives_init(struct lane *lane);

/* Returns whether there was work. */
bool collectives_poll(struct lane *lane);
