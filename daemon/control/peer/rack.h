/* SPDX-License-Identifier: Apache-2.0 */
/* Which rack this host is in. */
#pragma once

#include "config/settings.h"
#include "plan/layout.h"

/* The key `rack`, else SML_RACK, else the nearest switch that Slurm names; else "". */
void rack_find(const struct settings *settings, char rack[NODE_NAME_BYTES]);
