/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Adds the "tree", and a finding if sums in racks would help. The verdict must be there. */
void diagnose_racks(json_t *result, const json_t *group, const json_t *nodes);
void show_racks(const json_t *result, bool all);
