/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Adds "lossy_links", "lossy_host" and any finding to a diagnosis. Returns true on loss. */
bool diagnose_loss(json_t *result, const json_t *before, const json_t *after);
