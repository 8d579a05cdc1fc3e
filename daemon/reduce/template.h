/* SPDX-License-Identifier: Apache-2.0 */
/* The kernels, written once. Defines KERNELS, called NAME, on the vectors of vectors.h. */
#pragma once

#include "core/util.h"
#include "reduce/kernels.h"
#include "reduce/vectors.h"

#include <string.h>

#define UNROLL 4 /* vectors a step */
#define UNROLLED _Pragma("GCC unroll 4")
#define CACHE_LINE 64

#define F32_SIGN 0x80000000U
#define F32_NAN 0x7fc00000U
#define F64_NAN UINT64_C(0x7ff8000000000000)

/* The constants that a loop is compiled for. 16-bit floats are held as f32. */
struct recipe {
	enum dtype in;
	enum dtype out;
	enum reduction reduction;
};

INLINE bool
is_half(enum dtype dtype)
{
	return dtype == DTYPE_F16 || dtype == DTYPE_BF16;
}

INLINE size_t
lanes_of(enum dtype dtype)
{
	return VECTOR_BYTES / (is_half(dtype) ? sizeof(float) : dtype_bytes(dtype));
}

/* Drops low bits, to nearest with ties to even. */
INLINE u32s
round_off(u32s values, unsigned dropped)
{
	return (values + ((1U << (dropped - 1)) - 1) + (values >> dropped & 1)) >> dropped;
}

/* Elements [first, first + lanes) of an array; lanes beyond are zero. */
INLINE bits
load(enum dtype dtype, const void *array, size_t first, size_t lanes)
{
	const char *data = (const char *)array + first * dtype_bytes(dtype);
	halves narrow = {0};
	bits value = {0};

	if (!is_half(dtype)) {
		memcpy(&value, data, lanes * dtype_bytes(dtype));
		return value;
	}
	memcpy(&narrow, data, lanes * dtype_bytes(dtype));
	return dtype == DTYPE_F16 ? (bits)f32_from_f16(narrow) : widen_halves(narrow) << 16;
}

INLINE bits
canonical(enum dtype dtype, bits value)
{
	/* NOLINTBEGIN(misc-redundant-expression): only NaN differs from itself. */
	if (dtype == DTYPE_F64) {
		return SELECT((f64s)value != (f64s)value, SPLAT(u64s, F64_NAN), value);
	}
	if (dtype_is_float(dtype)) {
		return SELECT((f32s)value != (f32s)value, SPLAT(u32s, F32_NAN), value);
	}
	/* NOLINTEND(misc-redundant-expression) */
	return value;
}

INLINE void
store(enum dtype dtype, void *array, size_t first, size_t lanes, bits value)
{
	char *data = (char *)array + first * dtype_bytes(dtype);
	halves narrow;

	if (!is_half(dtype)) {
		memcpy(data, &value, lanes * dtype_bytes(dtype));
		return;
	}
	narrow = dtype == DTYPE_F16 ? f16_from_f32((f32s)value)
				    : narrow_halves(round_off(value, 16));
	memcpy(data, &narrow, lanes * dtype_bytes(dtype));
}

/* Integers are taken as unsigned, so that they wrap. */
#define ARITHMETIC(dtype, a, sign, b)                                                              \
	((dtype) == DTYPE_F64	 ? (bits)((f64s)(a)sign(f64s)(b))                                  \
	 : dtype_is_float(dtype) ? (bits)((f32s)(a)sign(f32s)(b))                                  \
	 : (dtype) == DTYPE_I64	 ? (bits)((u64s)(a)sign(u64s)(b))                                  \
	 : (dtype) == DTYPE_I32	 ? (bits)((u32s)(a)sign(u32s)(b))                                  \
				 : (bits)((u8s)(a)sign(u8s)(b)))

INLINE bits
less(enum dtype dtype, bits a, bits b)
{
	switch (dtype) {
	case DTYPE_F64:
		return (bits)((f64s)a < (f64s)b);
	case DTYPE_I8:
		return (bits)((i8s)a < (i8s)b);
	case DTYPE_U8:
		return (bits)((u8s)a < (u8s)b);
	case DTYPE_I32:
		return (bits)((i32s)a < (i32s)b);
	case DTYPE_I64:
		return (bits)((i64s)a < (i64s)b);
	default:
		return (bits)((f32s)a < (f32s)b);
	}
}

/* Where neither is less their bits are merged, which keeps a NaN and prefers -0 to +0. */
INLINE bits
minimum(enum dtype dtype, bits a, bits b)
{
	return (a & ~less(dtype, b, a)) | (b & ~less(dtype, a, b));
}

/* Reverses the order of a type's values. */
INLINE bits
mirror(enum dtype dtype, bits value)
{
	if (dtype == DTYPE_F64) {
		return (bits)(-(f64s)value);
	}
	return dtype_is_float(dtype) ? value ^ F32_SIGN : ~value;
}

INLINE bits
apply(enum dtype dtype, enum reduction reduction, bits a, bits b)
{
	switch (reduction) {
	case REDUCTION_MIN:
		return minimum(dtype, a, b);
	case REDUCTION_MAX:
		return mirror(dtype, minimum(dtype, mirror(dtype, a), mirror(dtype, b)));
	case REDUCTION_PROD:
		return ARITHMETIC(dtype, a, *, b);
	case REDUCTION_AND:
		return a & b;
	case REDUCTION_OR:
		return a | b;
	case REDUCTION_XOR:
		return a ^ b;
	default:
		return ARITHMETIC(dtype, a, +, b);
	}
}

/* The divisor need not fit the type of an element. */
#define DIVIDE_EACH(type, value, divisor)                                                          \
	do {                                                                                       \
		type elements = (type)(value);                                                     \
		for (size_t i = 0; i < VECTOR_BYTES / sizeof(elements[0]); i++) {                  \
			elements[i] = (__typeof__(elements[0]))(elements[i] / (int32_t)(divisor)); \
		}                                                                                  \
		(value) = (bits)elements;                                                          \
	} while (0)

static __attribute__((noinline)) TARGET bits
divide_integers(enum dtype dtype, bits value, uint32_t divisor)
{
	if (dtype == DTYPE_I8) {
		DIVIDE_EACH(i8s, value, divisor);
	} else if (dtype == DTYPE_U8) {
		DIVIDE_EACH(u8s, value, divisor);
	} else if (dtype == DTYPE_I32) {
		DIVIDE_EACH(i32s, value, divisor);
	} else {
		DIVIDE_EACH(i64s, value, divisor);
	}
	return value;
}

INLINE bits
divide(enum dtype dtype, bits value, uint32_t divisor)
{
	if (dtype == DTYPE_F64) {
		return (bits)((f64s)value / (double)divisor);
	}
	return dtype_is_float(dtype) ? (bits)((f32s)value / (float)divisor)
				     : divide_integers(dtype, value, divisor);
}

INLINE bits
load_input(struct recipe recipe, const struct pass *pass, uint32_t input, size_t first,
	   size_t lanes)
{
	bits value = load(recipe.in, pass->inputs[input], first, lanes);

	if (recipe.in == DTYPE_F16 && recipe.reduction == REDUCTION_SUM && pass->weights != NULL) {
		return (bits)((f32s)value * (float)pass->weights[input]);
	}
	return value;
}

/* Reads every input before it writes, since the output may be one of them. */
INLINE void
step(struct recipe recipe, const struct pass *pass, size_t first, size_t vectors, size_t lanes)
{
	bits totals[UNROLL];

	UNROLLED
	for (size_t v = 0; v < vectors; v++) {
		totals[v] = load_input(recipe, pass, 0, first + v * lanes, lanes);
	}
	for (uint32_t input = 1; input < pass->input_count; input++) {
		UNROLLED
		for (size_t v = 0; v < vectors; v++) {
			bits value = load_input(recipe, pass, input, first + v * lanes, lanes);

			totals[v] = apply(recipe.in, recipe.reduction, totals[v], value);
		}
	}
	if (recipe.reduction == REDUCTION_SUM && pass->divisor > 1) {
		UNROLLED
		for (size_t v = 0; v < vectors; v++) {
			totals[v] = divide(recipe.in, totals[v], pass->divisor);
		}
	}
	UNROLLED
	for (size_t v = 0; v < vectors; v++) {
		store(recipe.out, pass->out, first + v * lanes, lanes,
		      canonical(recipe.in, totals[v]));
	}
}

INLINE void
run(struct recipe recipe, const struct pass *shared)
{
	const struct pass pass = *shared; /* a copy, which the output cannot alias */
	const size_t lanes = lanes_of(recipe.in);
	size_t first = 0;

	for (; first + UNROLL * lanes <= pass.count; first += UNROLL * lanes) {
		step(recipe, &pass, first, UNROLL, lanes);
	}
	for (; first < pass.count; first += lanes) {
		step(recipe, &pass, first, 1, MIN(lanes, pass.count - first));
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
combine_bitwise(enum dtype dtype, enum reduction reduction, const struct pass *pass)
{
	struct pass bytes = *pass;

	bytes.count *= dtype_bytes(dtype);
	if (reduction == REDUCTION_AND) {
		run((struct recipe){DTYPE_U8, DTYPE_U8, REDUCTION_AND}, &bytes);
	} else if (reduction == REDUCTION_OR) {
		run((struct recipe){DTYPE_U8, DTYPE_U8, REDUCTION_OR}, &bytes);
	} else {
		run((struct recipe){DTYPE_U8, DTYPE_U8, REDUCTION_XOR}, &bytes);
	}
}

static TARGET void
combine(enum dtype dtype, enum reduction reduction, const struct pass *pass)
{
	if (reduction >= REDUCTION_AND) {
		combine_bitwise(dtype, reduction, pass);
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

INLINE bool
any_set(bits value)
{
	uint64_t merged = 0;

	for (size_t i = 0; i < VECTOR_BYTES / sizeof(merged); i++) {
		merged |= ((u64s)value)[i];
	}
	return merged != 0;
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
		if (any_set(merged)) {
			return false;
		}
	}
	for (; first < bytes; first += VECTOR_BYTES) {
		if (any_set(load(DTYPE_U8, data, first, MIN(VECTOR_BYTES, bytes - first)))) {
			return false;
		}
	}
	return true;
}

/* Only whole lines are streamed: a partly streamed line costs more than it saves. */
static TARGET void
stream_copy(void *out, const void *data, size_t bytes)
{
	size_t head = MIN(bytes, -(uintptr_t)out % CACHE_LINE);
	size_t tail = bytes - (bytes - head) % CACHE_LINE;

	memcpy(out, data, head);
	UNROLLED
	for (size_t first = head; first < tail; first += VECTOR_BYTES) {
		stream_store((char *)out + first, load(DTYPE_U8, data, first, VECTOR_BYTES));
	}
	memcpy((char *)out + tail, (const char *)data + tail, bytes - tail);
}

const struct kernels KERNELS = {NAME, combine, sum_f32_to_bf16, widen_bf16, is_zero, stream_copy};
