/* SPDX-License-Identifier: Apache-2.0 */
/* Which requests there are and who may make them, and those that only set something. */
#pragma once

#include "control/admin/context.h"

/* request may be any JSON, or NULL. */
stats_command commands_run;
