/* SPDX-License-Identifier: Apache-2.0 */
/* Works out what holds a job up. docs/monitoring.md gives the reasoning and the thresholds. */
#pragma once

#include <jansson.h>

/*
 * before and after are the "nodes" of two replies to "group", and group is the asked daemon's own
 * description. Returns what `smlctl group --json` prints.
 */
json_t *diagnose(const json_t *group, const json_t *before, const json_t *after);
