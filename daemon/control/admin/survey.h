/* SPDX-License-Identifier: Apache-2.0 */
/* "group": every node's report on one group, gathered over the control connections. */
#pragma once

#include "control/admin/context.h"

stats_command survey_start;
void survey_on_message(struct admin *admin, const struct peer *peer, const struct message *message);
void surveys_tick(struct admin *admin);
