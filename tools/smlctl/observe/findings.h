/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include <jansson.h>

/* Appends a sentence to the "findings" of a diagnosis. */
void add_finding(json_t *result, const char *sentence);
