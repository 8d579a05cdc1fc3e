/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The kernels, written once. Defines KERNELS, called NAME, from an instruction set's ANY_SET (is
 * any bit set?), WIDEN and NARROW (between 16 and 32 bits, for values that fit), F32_FROM_F16,
 * F16_FROM_F32 (ties to even; NaN comes in canonical) and STREAM_STORE (aligned, past the cache).
 */
#pragma once

#include "ipc/units.h"
#include "reduce/int8_template.h"
#include "reduce/kernels.h"
#include "reduce/memory.h"
#include "reduce/pack_template.h"
#include "util/util.h"

#define UNROLL 4 /* vectors a step */

/* The constants that a loop is compiled for. */
struct recipe {
	enum dtype in;
	enum dtype out;
	enum reduction reduction;
};

/* The elements of one step: UNROLL whole vectors, or one that may be partly filled. */
struct span {
	size_t first;
	size_t vectors;
	size_t lanes;
};

/* NaN is rare, so a step tests only the sum of its vectors. Inf - Inf is a harmless false hit. */
INLINE void
make_canonical(enum dtype dtype, bits *values, size_t vectors)
{
	bits canonical = dtype == DTYPE_F64 ? (bits)SPLAT(u64s, F64_NAN) : SPLAT(u32s, F32_NAN);
	bits sum = values[0];

	UNROLLED
	for (size_t v = 1; v < vectors; v++) {
		sum = apply(dtype, REDUCTION_SUM, sum, values[v]);
	}
	if (__builtin_expect(ANY_SET(is_nan(dtype, sum)), false)) {
		UNROLLED
		for (size_t v = 0; v < vectors; v++) {
			values[v] = SELECT(is_nan(dtype, values[v]), canonical, values[v]);
		}
	}
}

/*
 * A whole step of bf16 reads two vectors' worth at once, and parts it into even and odd elements.
 * That takes a shift or a mask, where keeping their order takes shuffles.
 */
INLINE bool
in_pairs(struct recipe recipe, struct span span)
{
	return recipe.in == DTYPE_BF16 && span.vectors == UNROLL;
}

INLINE bits
load_input(struct recipe recipe, const struct pass *pass, uint32_t input, struct span span,
	   size_t v)
{
	bits value;

	if (in_pairs(recipe, span)) {
		value = load(DTYPE_I32, pass->inputs[input], span.first / 2 + v / 2 * span.lanes,
			     span.lanes);
		return v % 2 == 0 ? value << 16 : value & 0xffff0000U;
	}
	value = load(recipe.in, pass->inputs[input], span.first + v * span.lanes, span.lanes);
	if (recipe.in == DTYPE_F16 && recipe.reduction == REDUCTION_SUM && pass->weights != NULL) {
		return (bits)((f32s)value * (float)pass->weights[input]);
	}
	return value;
}

INLINE void
store_totals(struct recipe recipe, void *out, struct span span, const bits *totals)
{
	UNROLLED
	for (size_t v = 0; v < span.vectors; v++) {
		size_t first = span.first + v * span.lanes;

		if (!in_pairs(recipe, span)) {
			store(recipe.out, out, first, span.lanes, totals[v]);
		} else if (v % 2 == 0) {
			store(DTYPE_I32, out, first / 2, span.lanes,
			      round_off(totals[v], 16) | round_off(totals[v + 1], 16) << 16);
		}
	}
}

/* Reads every input before it writes, since the output may be one of them. */
INLINE void
step(struct recipe recipe, const struct pass *pass, struct span span)
{
	bits totals[UNROLL];

	UNROLLED
	for (size_t v = 0; v < span.vectors; v++) {
		totals[v] = load_input(recipe, pass, 0, span, v);
	}
	for (uint32_t input = 1; input < pass->input_count; input++) {
		UNROLLED
		for (size_t v = 0; v < span.vectors; v++) {
			totals[v] = apply(recipe.in, recipe.reduction, totals[v],
					  load_input(recipe, pass, input, span, v));
		}
	}
	if (recipe.reduction == REDUCTION_SUM && pass->divisor > 1) {
		UNROLLED
		for (size_t v = 0; v < span.vectors; v++) {
			totals[v] = divide(recipe.in, totals[v], pass->divisor);
		}
	}
	if (dtype_is_float(recipe.in)) {
		make_canonical(recipe.in, totals, span.vectors);
	}
	store_totals(recipe, pass->out, span, totals);
}

INLINE void
run(struct recipe recipe, const struct pass *shared)
{
	const struct pass pass = *shared; /* a copy, which the output cannot alias */
	const size_t lanes = lanes_of(recipe.in);
	size_t first = 0;

	for (; first + UNROLL * lanes <= pass.count; first += UNROLL * lanes) {
		step(recipe, &pass, (struct span){first, UNROLL, lanes});
	}
	/* A block seldom ends with a whole step, and a partly filled vector is slow to move. */
	for (; first + lanes <= pass.count; first += lanes) {
		step(recipe, &pass, (struct span){first, 1, lanes});
	}
	if (first < pass.count) {
		step(recipe, &pass, (struct span){first, 1, pass.count - first});
	}
}

INLINE void
run_type(enum dtype dtype, enum reduction reduction, const struct pass *pass)
{
	if (reduction == REDUCTION_MIN) {
		run((struct recipe){dtype, dtype, REDUCTION_MIN}, pass);
	} else if (reduction == REDUCTION_MAX) {
		run((struct recipe){dtype, dtype, REDUCTION_MAX}, pass);
	} else if (reduction == REDUCTION_PROD) {
		run((struct recipe){dtype, dtype, REDUCTION_PROD}, pass);
	} else {
		run((struct recipe){dtype, dtype, REDUCTION_SUM}, pass);
	}
}

static TARGET void
combine(enum dtype dtype, enum reduction reduction, const struct pass *pass)
{
	struct pass bytes = *pass; /* bitwise operations need no type */

	bytes.count *= dtype_bytes(dtype);
	if (reduction == REDUCTION_AND) {
		run((struct recipe){DTYPE_U8, DTYPE_U8, REDUCTION_AND}, &bytes);
	} else if (reduction == REDUCTION_OR) {
		run((struct recipe){DTYPE_U8, DTYPE_U8, REDUCTION_OR}, &bytes);
	} else if (reduction == REDUCTION_XOR) {
		run((struct recipe){DTYPE_U8, DTYPE_U8, REDUCTION_XOR}, &bytes);
	} else if (dtype == DTYPE_F32) {
		run_type(DTYPE_F32, reduction, pass);
	} else if (dtype == DTYPE_BF16) {
		run_type(DTYPE_BF16, reduction, pass);
	} else if (dtype == DTYPE_F16) {
		run_type(DTYPE_F16, reduction, pass);
	} else if (dtype == DTYPE_F64) {
		run_type(DTYPE_F64, reduction, pass);
	} else if (dtype == DTYPE_I8) {
		run_type(DTYPE_I8, reduction, pass);
	} else if (dtype == DTYPE_U8) {
		run_type(DTYPE_U8, reduction, pass);
	} else if (dtype == DTYPE_I32) {
		run_type(DTYPE_I32, reduction, pass);
	} else {
		run_type(DTYPE_I64, reduction, pass);
	}
}

static TARGET void
sum_f32_to_bf16(const struct pass *pass)
{
	run((struct recipe){DTYPE_F32, DTYPE_BF16, REDUCTION_SUM}, pass);
}

static TARGET void
widen_bf16(const void *data, void *out, size_t count)
{
	const size_t lanes = lanes_of(DTYPE_F32);
	size_t first = 0;

	for (; first + lanes <= count; first += lanes) {
		store(DTYPE_F32, out, first, lanes, load(DTYPE_BF16, data, first, lanes));
	}
	if (first < count) {
		size_t rest = count - first;

		store(DTYPE_F32, out, first, rest, load(DTYPE_BF16, data, first, rest));
	}
}

static TARGET bool
is_zero(const void *data, size_t bytes)
{
	size_t first = 0;

	if (bytes > 0 && *(const char *)data != 0) {
		return false;
	}
	while (first + (size_t)UNROLL * VECTOR_BYTES <= bytes) {
		bits merged = {0};

		UNROLLED
		for (size_t v = 0; v < UNROLL; v++, first += VECTOR_BYTES) {
			merged |= load(DTYPE_U8, data, first, VECTOR_BYTES);
		}
		if (ANY_SET(merged)) {
			return false;
		}
	}
	for (; first < bytes; first += VECTOR_BYTES) {
		if (ANY_SET(load(DTYPE_U8, data, first, MIN(VECTOR_BYTES, bytes - first)))) {
			return false;
		}
	}
	return true;
}

/* Only whole lines are streamed: a partly streamed line costs more than it saves. */
static TARGET void
stream_copy(void *out, const void *data, size_t bytes)
{
	size_t head = MIN(bytes, -(uintptr_t)out % IPC_CACHE_LINE);
	size_t tail = bytes - (bytes - head) % IPC_CACHE_LINE;

	memcpy(out, data, head);
	UNROLLED
	for (size_t first = head; first < tail; first += VECTOR_BYTES) {
		STREAM_STORE((void *)((char *)out + first),
			     load(DTYPE_U8, data, first, VECTOR_BYTES));
	}
	memcpy((char *)out + tail, (const char *)data + tail, bytes - tail);
}

const struct kernels KERNELS = {NAME,	     combine,	  sum_f32_to_bf16, widen_bf16, is_zero,
				stream_copy, sum_to_int8, widen_int8,	   pack,       unpack};
