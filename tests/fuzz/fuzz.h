/* SPDX-License-Identifier: Apache-2.0 */
/* Each fuzz_NAME.c is a libFuzzer target. An input that has run out reads as zeros. */
#pragma once

#include "util/util.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

struct input {
	const uint8_t *data;
	size_t bytes;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

static inline _Noreturn void
fuzz_fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: broken rule: %s\n", file, line, condition);
	abort();
}

static inline void
take_bytes(struct input *input, void *out, size_t bytes)
{
	size_t present = MIN(bytes, input->bytes);

	memcpy(out, input->data, present);
	memset((char *)out + present, 0, bytes - present);
	input->data += present;
	input->bytes -= present;
}

/* Uses one byte for a limit up to 256, else two or four. */
static inline uint32_t
take_below(struct input *input, uint32_t limit)
{
	uint32_t number = 0;

	take_bytes(input, &number, limit <= 1 << 8 ? 1 : limit <= 1 << 16 ? 2 : 4);
	return number % limit;
}

/* Overwrites up to 8 bytes of a region. */
static inline void
take_scribble(struct input *input, void *region, size_t region_bytes)
{
	size_t offset = take_below(input, (uint32_t)region_bytes);
	size_t bytes = 1 + take_below(input, 8);

	take_bytes(input, (char *)region + offset, MIN(bytes, region_bytes - offset));
}

/* Exactly as long as asked, so that ASan sees any access beyond. */
static inline uint8_t *
exact_copy(const void *data, size_t bytes)
{
	/* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): glibc allocates 0 bytes too. */
	return memcpy(malloc(bytes), data, bytes);
}
