/* SPDX-License-Identifier: Apache-2.0 */
/* What the tests of the kernels share. Each runs on every instruction set that this CPU has. */
#pragma once

#include "harness.h"
#include "random.h"
#include "reduce/reduce.h"
#include "util/util.h"

#include <stdlib.h>
#include <string.h>

#define GUARD_BYTES 64
#define GUARD 0xa5

static const char *const instruction_sets[] = {"portable", "avx2", "avx512"};
static uint64_t g_random = 1;

#define FOR_EACH_INSTRUCTION_SET(set)                                                              \
	for (size_t set = 0; (set) < ARRAY_SIZE(instruction_sets); (set)++)                        \
		if (reduce_select(instruction_sets[set]))

/* A misaligned buffer between guard bytes. */
struct fenced {
	uint8_t *base;
	uint8_t *data;
	size_t bytes;
};

static inline struct fenced
fenced_new(size_t bytes)
{
	size_t before = GUARD_BYTES + random_below(&g_random, 64);
	uint8_t *base = malloc(before + bytes + GUARD_BYTES);

	memset(base, GUARD, before + bytes + GUARD_BYTES);
	return (struct fenced){base, base + before, bytes};
}

static inline void
fenced_free(struct fenced *buffer)
{
	bool intact = true;

	for (size_t i = 0; i < GUARD_BYTES; i++) {
		intact &= *(buffer->data - 1 - i) == GUARD &&
			  buffer->data[buffer->bytes + i] == GUARD;
	}
	CU_ASSERT(intact);
	free(buffer->base);
}
