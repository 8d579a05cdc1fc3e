/* SPDX-License-Identifier: Apache-2.0 */
/* Arithmetic on one vector of any type. 16-bit floats are held as f32. */
#pragma once

#include "ipc/call.h"
#include "reduce/vectors.h"

#include <string.h>

#define F32_SIGN 0x80000000U
#define F32_NAN 0x7fc00000U
#define F64_NAN UINT64_C(0x7ff8000000000000)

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

/* Only NaN differs from itself. */
INLINE bits
is_nan(enum dtype dtype, bits value)
{
	bits same = value;

	return dtype == DTYPE_F64 ? (bits)((f64s)value != (f64s)same)
				  : (bits)((f32s)value != (f32s)same);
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
