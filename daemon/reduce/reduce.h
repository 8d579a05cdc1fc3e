/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The arithmetic of a reduction, in the three steps that a block takes. Every instruction set gives
 * the same bits. Pointers need no alignment, and out may equal an input of the same element size.
 */
#pragma once

#include "ipc/call.h"

#define REDUCE_MAX_INPUTS 1024

struct reduce_format {
	enum dtype dtype;
	enum reduction reduction;
	bool bf16_wire;
};

static inline size_t
reduce_wire_bytes(const struct reduce_format *format)
{
	return format->bf16_wire ? 2 : dtype_bytes(format->dtype);
}

/* Picks the best kernels that the CPU runs, and returns their name. Call before any other. */
const char *reduce_init(void);

/* Picks "avx512", "avx2" or "portable"; false if this CPU or build lacks it. */
bool reduce_select(const char *name);

/*
 * Combines one host's ranks, left to right, into its partial in the wire type. Unless the wire is
 * narrower, a lone rank's input gives the same result as its partial and may stand in for it.
 */
void reduce_ranks(const struct reduce_format *format, const void *const *inputs, uint32_t ranks,
		  void *out, size_t count);

/* Combines the hosts' partials, left to right, into the result in the wire type. */
void reduce_hosts(const struct reduce_format *format, const void *const *partials,
		  const uint16_t *ranks_of_host, uint32_t hosts, void *out, size_t count);

/* Widens a result from the bf16 wire to f32. */
void reduce_widen(const void *result, void *out, size_t count);

/* Whether every bit is zero. Returns at the first that is not. */
bool reduce_is_zero(const void *data, size_t bytes);

/* A memcpy that bypasses the cache. reduce_stream_fence() orders it before later stores. */
void reduce_stream_copy(void *out, const void *data, size_t bytes);
void reduce_stream_fence(void);
