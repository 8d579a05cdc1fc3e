/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include <jansson.h>

/* What happened between two replies to "status", as `smlctl top --json` prints it. */
json_t *find_rates(const json_t *before, const json_t *after);
