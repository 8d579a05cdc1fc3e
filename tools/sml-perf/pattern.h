/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Test data that is filled in with memcpy and checked with memcmp. A rank's input repeats a random
 * table whose length is prime, so a misplaced block does not match. Each call starts elsewhere in
 * the table, so a stale block does not either.
 */
#pragma once

#include "options.h"
#include "reference.h"

#define PATTERN_REDUCED (-1)

struct pattern;

/* Only whole numbers give one result in any order of adding. Other floats need `order`. */
struct pattern *pattern_create(const struct options *options, const struct type *type,
			       const struct operation *operation, int rank, int size,
			       const struct order *order);
void pattern_destroy(struct pattern *pattern);

/* This rank's input to the call with the given number. */
void pattern_fill(const struct pattern *pattern, uint64_t call, void *input, size_t count);

/*
 * Counts the elements that differ from those of a rank's input, from element first on. The source
 * PATTERN_REDUCED stands for the reduction of all inputs.
 */
size_t pattern_count_wrong(const struct pattern *pattern, uint64_t call, int source, size_t first,
			   const void *output, size_t count);
