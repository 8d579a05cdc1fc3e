/* SPDX-License-Identifier: Apache-2.0 */
/* Works out what holds a job up. docs/monitoring.md gives the reasoning and the thresholds. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/*
 * before and after are the "nodes" of two replies to "group", and group is the asked daemon's own
 * description. Returns what `smlctl group --json` prints.
 */
json_t *diagnose(const json_t *group, const json_t *before, const json_t *after);

/* loss.c: adds "lossy_links" and "lossy_host", and appends any finding. Says if there is loss. */
bool diagnose_loss(json_t *result, const json_t *before, const json_t *after);

void add_finding(json_t *result, const char *sentence);
