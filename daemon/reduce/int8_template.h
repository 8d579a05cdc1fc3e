/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The kernels of the int8 wire, from an instruction set's WIDEN_CODES (signed bytes in memory to
 * 32-bit lanes) and NARROW_CODES (back, into memory). A run is a bf16 scale and then its codes.
 */
#pragma once

#include "reduce/kernels.h"
#include "reduce/memory.h"
#include "reduce/reduce.h"
#include "util/util.h"

#define LANES (VECTOR_BYTES / sizeof(float))
#define RUN_VECTORS (INT8_RUN / LANES)
#define EACH_VECTOR(v) _Pragma("GCC unroll 8") for (size_t v = 0; (v) < RUN_VECTORS; (v)++)

#define LARGEST_CODE 126
#define CODE_INFINITY 127 /* with its sign */
#define CODE_NAN (-128)
#define F32_INFINITY 0x7f800000
#define ROUNDER 0x1.8p23F /* adding it rounds to an integer, ties to even */

struct values {
	f32s vector[RUN_VECTORS];
};

/* In all of these, a short run is padded with zeros. */
INLINE struct values
load_values(enum dtype dtype, const void *array, size_t first, size_t count)
{
	const char *data = (const char *)array + first * dtype_bytes(dtype);
	char padded[INT8_RUN * sizeof(float)];
	struct values values;

	if (count < INT8_RUN) {
		data = memcpy(memset(padded, 0, sizeof(padded)), data, count * dtype_bytes(dtype));
	}
	EACH_VECTOR(v) values.vector[v] = (f32s)load(dtype, data, v * LANES, LANES);
	return values;
}

INLINE struct values
decode_run(const void *wire, size_t first, size_t count)
{
	const uint8_t *run = (const uint8_t *)wire + int8_wire_bytes(first);
	uint8_t padded[INT8_SCALE_BYTES + INT8_RUN];
	struct values values;
	uint16_t scale;

	if (count < INT8_RUN) {
		run = memcpy(memset(padded, 0, sizeof(padded)), run, int8_wire_bytes(count));
	}
	memcpy(&scale, run, sizeof(scale));
	EACH_VECTOR(v)
	{
		i32s codes = (i32s)WIDEN_CODES(run + INT8_SCALE_BYTES + v * LANES);
		f32s finite = __builtin_convertvector(codes, f32s) *
			      (f32s)SPLAT(u32s, (uint32_t)scale << 16);
		bits value = SELECT((codes == CODE_INFINITY) | (codes == -CODE_INFINITY),
				    ((bits)codes & F32_SIGN) | F32_INFINITY, finite);

		values.vector[v] = (f32s)SELECT(codes == CODE_NAN, SPLAT(u32s, F32_NAN), value);
	}
	return values;
}

/* The largest finite magnitude over LARGEST_CODE, rounded up to bf16. */
INLINE uint16_t
choose_scale(const struct values *values)
{
	union {
		int32_t word;
		float value;
	} largest = {0};
	i32s highest = {0};

	EACH_VECTOR(v)
	{
		i32s magnitude = (i32s)values->vector[v] & INT32_MAX;

		highest = (i32s)SELECT((magnitude > highest) & (magnitude < F32_INFINITY),
				       magnitude, highest);
	}
	for (size_t lane = 0; lane < LANES; lane++) {
		largest.word = MAX(largest.word, highest[lane]);
	}
	largest.value /= LARGEST_CODE;
	return (uint16_t)((largest.word + UINT16_MAX) >> 16);
}

INLINE void
encode_run(const struct values *values, void *wire, size_t first, size_t count)
{
	uint8_t padded[INT8_SCALE_BYTES + INT8_RUN];
	uint8_t *place = (uint8_t *)wire + int8_wire_bytes(first);
	uint8_t *run = count < INT8_RUN ? padded : place;
	uint16_t scale = choose_scale(values);
	f32s step = scale != 0 ? (f32s)SPLAT(u32s, (uint32_t)scale << 16) : SPLAT(f32s, 1.0F);

	memcpy(run, &scale, sizeof(scale));
	EACH_VECTOR(v)
	{
		i32s raw = (i32s)values->vector[v], magnitude = raw & INT32_MAX;
		i32s codes =
			(i32s)(values->vector[v] / step + ROUNDER) - (i32s)SPLAT(f32s, ROUNDER);

		codes = (i32s)SELECT(
			magnitude == F32_INFINITY,
			SELECT(raw < 0, SPLAT(i32s, -CODE_INFINITY), SPLAT(i32s, CODE_INFINITY)),
			codes);
		codes = (i32s)SELECT(magnitude > F32_INFINITY, SPLAT(i32s, CODE_NAN), codes);
		NARROW_CODES(run + INT8_SCALE_BYTES + v * LANES, codes);
	}
	if (count < INT8_RUN) {
		memcpy(place, padded, int8_wire_bytes(count));
	}
}

/* DTYPE_I8 stands for inputs that are on the int8 wire already. */
INLINE void
sum_runs(enum dtype in, const struct pass *pass)
{
	for (size_t first = 0; first < pass->count; first += INT8_RUN) {
		size_t count = MIN(INT8_RUN, pass->count - first);
		struct values total = {0};

		for (uint32_t input = 0; input < pass->input_count; input++) {
			struct values values =
				in == DTYPE_I8 ? decode_run(pass->inputs[input], first, count)
					       : load_values(in, pass->inputs[input], first, count);

			EACH_VECTOR(v) total.vector[v] += values.vector[v];
		}
		if (pass->divisor > 1) {
			EACH_VECTOR(v) total.vector[v] /= (float)pass->divisor;
		}
		encode_run(&total, pass->out, first, count);
	}
}

static TARGET void
sum_to_int8(enum dtype in, const struct pass *pass)
{
	if (in == DTYPE_F32) {
		sum_runs(DTYPE_F32, pass);
	} else if (in == DTYPE_BF16) {
		sum_runs(DTYPE_BF16, pass);
	} else {
		sum_runs(DTYPE_I8, pass);
	}
}

INLINE void
widen_runs(enum dtype dtype, const void *wire, char *out, size_t all)
{
	for (size_t first = 0; first < all;
	     first += INT8_RUN, out += INT8_RUN * dtype_bytes(dtype)) {
		size_t count = MIN(INT8_RUN, all - first);
		struct values values = decode_run(wire, first, count);
		char padded[INT8_RUN * sizeof(float)];

		EACH_VECTOR(v)
		store(dtype, count < INT8_RUN ? padded : out, v * LANES, LANES,
		      (bits)values.vector[v]);
		if (count < INT8_RUN) {
			memcpy(out, padded, count * dtype_bytes(dtype));
		}
	}
}

static TARGET void
widen_int8(enum dtype dtype, const void *wire, void *out, size_t count)
{
	if (dtype == DTYPE_F32) {
		widen_runs(DTYPE_F32, wire, out, count);
	} else {
		widen_runs(DTYPE_BF16, wire, out, count);
	}
}
