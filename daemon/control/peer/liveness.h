/* SPDX-License-Identifier: Apache-2.0 */
/* Heartbeats, and when a silent connection is given up. */
#pragma once

#include "control/peer/peer.h"

/* Every TICK_MS. */
void liveness_tick(struct peers *peers);
