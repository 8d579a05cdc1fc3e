/* SPDX-License-Identifier: Apache-2.0 */
/* The reply to "status". It only reads counters, so no lcore ever waits for it. */
#pragma once

#include "control/admin/context.h"

json_t *status_describe(const struct admin *admin, const struct viewer *viewer);

/* Adds "work", which counts what a restart would interrupt, and returns its sum. */
uint32_t status_put_work(json_t *object, const struct admin *admin);
