/* SPDX-License-Identifier: Apache-2.0 */
/* "capture" and "frames". Frames that are not fetched in time are counted and lost. */
#pragma once

#include "control/admin/context.h"

stats_command capture_on_start, capture_on_frames;

/* When a connection that captures is closed. */
void capture_stop(const struct stats_connection *connection);
