/* SPDX-License-Identifier: Apache-2.0 */
/* Vectors of VECTOR_BYTES and their arithmetic, compiled for TARGET. 16-bit floats become f32. */
#pragma once

#include "ipc/call.h"

#include <string.h>

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__
#error "sml's results are defined by IEEE 754: build it without -ffast-math"
#endif

#define VECTOR_OF(type) type __attribute__((vector_size(VECTOR_BYTES)))

typedef VECTOR_OF(float) f32s;
typedef VECTOR_OF(double) f64s;
typedef VECTOR_OF(int8_t) i8s;
typedef VECTOR_OF(uint8_t) u8s;
typedef VECTOR_OF(int32_t) i32s;
typedef VECTOR_OF(uint32_t) u32s;
typedef VECTOR_OF(int64_t) i64s;
typedef VECTOR_OF(uint64_t) u64s;
typedef u32s bits; /* a vector whose type of element is given apart */
typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES / 2)));

/* Inlined where types and operations are constants, so that every switch on them folds away. */
#define INLINE static inline __attribute__((always_inline)) TARGET
#define UNROLLED _Pragma("GCC unroll 4")

/* mask comes from a comparison. */
#define SELECT(mask, yes, no) (((bits)(mask) & (bits)(yes)) | (~(bits)(mask) & (bits)(no)))
#define SPLAT(type, value) ((type){0} + (value))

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

/* Only NaN differs from itself. */
INLINE bits
is_nan(enum dtype dtype, bits value)
{
	bits same = value;

	return dtype == DTYPE_F64 ? (bits)((f64s)value != (f64s)same)
				  : (bits)((f32s)value != (f32s)same);
}

/* Integers are taken as unsigned, so that they wrap. */
#define ARITHMETIC(dtype, a, sign, b)                                                              \
	((dtype) == DTYPE_F64	 ? (bits)((f64s)(a)sign(f64s)(b))                                  \
	 : dtype_is_float(dtype) ? (bits)((f32s)(a)sign(f32s)(b))                                  \
	 : (dtype) == DTYPE_I64	 ? (bits)((u64s)(a)sign(u64s)(b))                                  \
	 : (dtype) == DTYPE_I32	 ? (bits)((u32s)(a)sign(u32s)(b))                                  \
				 : (bits)((u8s)(a)sign(u8s)(b)))

#define LESS(dtype, a, b)                                                                          \
	((dtype) == DTYPE_F64	 ? (bits)((f64s)(a) < (f64s)(b))                                   \
	 : dtype_is_float(dtype) ? (bits)((f32s)(a) < (f32s)(b))                                   \
	 : (dtype) == DTYPE_I64	 ? (bits)((i64s)(a) < (i64s)(b))                                   \
	 : (dtype) == DTYPE_I32	 ? (bits)((i32s)(a) < (i32s)(b))                                   \
	 : (dtype) == DTYPE_I8	 ? (bits)((i8s)(a) < (i8s)(b))                                     \
				 : (bits)((u8s)(a) < (u8s)(b)))

/* Where neither is less their bits are merged, which keeps a NaN and prefers -0 to +0. */
INLINE bits
minimum(enum dtype dtype, bits a, bits b)
{
	return (a & ~LESS(dtype, b, a)) | (b & ~LESS(dtype, a, b));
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
