/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The arithmetic of a reduction, in the three steps that a block takes. Every instruction set gives
 * the same bits. Pointers need no alignment, and out may equal an input of the same element size.
 */
#pragma once

#include "ipc/call.h"

#define REDUCE_MAX_INPUTS 1024
#define INT8_RUN 32 /* values that share a scale on the int8 wire */
#define INT8_SCALE_BYTES 2

static inline size_t
int8_wire_bytes(size_t count)
{
	return count + (count + INT8_RUN - 1) / INT8_RUN * INT8_SCALE_BYTES;
}

struct reduce_format {
	enum dtype dtype;
	enum reduction reduction;
	enum wire wire;
};

static inline size_t
reduce_wire_bytes(const struct reduce_format *format, size_t count)
{
	return format->wire == WIRE_INT8
		       ? int8_wire_bytes(count)
		       : count * dtype_bytes(format->dtype) >> (format->wire == WIRE_BF16);
}

/* The reverse. Check it against reduce_wire_bytes() if the length comes from the network. */
static inline size_t
reduce_wire_count(const struct reduce_format *format, size_t bytes)
{
	const size_t run_bytes = INT8_SCALE_BYTES + INT8_RUN;
	size_t rest = bytes % run_bytes;

	return format->wire == WIRE_INT8
		       ? bytes / run_bytes * INT8_RUN +
				 (rest > INT8_SCALE_BYTES ? rest - INT8_SCALE_BYTES : 0)
		       : bytes >> __builtin_ctzl(reduce_wire_bytes(format, 1));
}

/* Picks the best kernels that the CPU runs, and returns their name. Call before any other. */
const char *reduce_init(void);

/* Picks "avx512", "avx2" or "portable"; if this CPU lacks it, picks the last and fails. */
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

/* The same for one rack's hosts. reduce_hosts() then takes each rack's partial as a host's. */
void reduce_rack(const struct reduce_format *format, const void *const *partials,
		 const uint16_t *ranks_of_host, uint32_t hosts, void *out, size_t count);

/* Widens a result from a narrower wire to the call's type. */
void reduce_widen(const struct reduce_format *format, const void *result, void *out, size_t count);

/* Whether every bit is zero. Returns at the first that is not. */
bool reduce_is_zero(const void *data, size_t bytes);

/* A memcpy that bypasses the cache. reduce_stream_fence() orders it before later stores. */
void reduce_stream_copy(void *out, const void *data, size_t bytes);
void reduce_stream_fence(void);
