/* SPDX-License-Identifier: Apache-2.0 */
/* Groups' last operations, and what is kept of those that ended, for a look after the event. */
#pragma once

#include "control/admin/context.h"

stats_command history_on_trace;
void history_init(struct admin *admin);
void history_add(struct admin *admin, const struct group *group);
json_t *history_describe(const struct admin *admin, const struct viewer *viewer);
void history_free(struct admin *admin);
