/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Lossless packing of f32, bf16 and f16, whose neighbours have nearly the same exponent and often
 * end in zeros. docs/protocol.md has the format. Every instruction set gives the same bytes.
 */
#pragma once

#include "ipc/call.h"

/* Both functions may touch this many bytes past the end of the packed data. */
#define PACK_SLACK_BYTES 512

static inline bool
pack_takes(enum dtype dtype)
{
	return dtype == DTYPE_F32 || dtype == DTYPE_BF16 || dtype == DTYPE_F16;
}

/* Returns the packed length, or 0 if that would be above most_bytes. count is not 0. */
size_t pack_values(enum dtype dtype, const void *values, size_t count, uint8_t *out,
		   size_t most_bytes);

/* False unless `packed` holds exactly `count` values. It may come from the network. */
bool unpack_values(enum dtype dtype, const uint8_t *packed, size_t bytes, void *out, size_t count);
