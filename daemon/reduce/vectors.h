/* SPDX-License-Identifier: Apache-2.0 */
/* Vector types of VECTOR_BYTES, for functions compiled with the attributes in TARGET. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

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

/* mask comes from a comparison. */
#define SELECT(mask, yes, no) (((bits)(mask) & (bits)(yes)) | (~(bits)(mask) & (bits)(no)))
#define SPLAT(type, value) ((type){0} + (value))

/* What the file of each instruction set defines. */
INLINE bool any_set(bits value);
INLINE u32s widen_halves(halves values);
INLINE halves narrow_halves(u32s values); /* each below 65536 */
INLINE f32s f32_from_f16(halves values);
INLINE halves f16_from_f32(f32s values); /* to nearest, ties to even; NaN comes in canonical */
INLINE void stream_store(void *aligned, bits value);
