/* SPDX-License-Identifier: Apache-2.0 */
/* For any CPU: the compiler maps these vectors to SSE2, NEON or plain registers. */
#define KERNELS kernels_portable
#define NAME "portable"
#define TARGET
#define VECTOR_BYTES 16

#include "reduce/template.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#define F16_INFINITY 0x7c00
#define F16_NAN 0x7e00
#define EXTRA_FRACTION_BITS 13
#define EXTRA_BIAS (112U << 23)

INLINE bool
any_set(bits value)
{
	return (((u64s)value)[0] | ((u64s)value)[1]) != 0;
}

INLINE u32s
widen_halves(halves values)
{
	return __builtin_convertvector(values, u32s);
}

INLINE halves
narrow_halves(u32s values)
{
	return __builtin_convertvector(values, halves);
}

INLINE f32s
f32_from_f16(halves values)
{
	u32s wide = widen_halves(values);
	i32s magnitude = (i32s)(wide & 0x7fff);
	u32s normal = ((u32s)magnitude << EXTRA_FRACTION_BITS) + EXTRA_BIAS;
	f32s subnormal = __builtin_convertvector(magnitude, f32s) * 0x1p-24F;
	u32s result = SELECT(magnitude < 0x400, subnormal, normal);

	result = SELECT(magnitude >= F16_INFINITY, normal + EXTRA_BIAS, result);
	return (f32s)(result | (wide & 0x8000) << 16);
}

INLINE halves
f16_from_f32(f32s values)
{
	f32s magnitude = (f32s)((u32s)values & ~F32_SIGN);
	u32s normal = round_off((u32s)magnitude - EXTRA_BIAS, EXTRA_FRACTION_BITS);
	/* Floats just above 0.5 are as far apart as f16's subnormals, so the addition rounds. */
	u32s subnormal = (u32s)(magnitude + 0.5F) - (u32s)SPLAT(f32s, 0.5F);
	u32s result = SELECT(magnitude < 0x1p-14F, subnormal, normal);

	result = SELECT(magnitude >= 0x1p16F, SPLAT(u32s, F16_INFINITY), result);
	result = SELECT((u32s)values == F32_NAN, SPLAT(u32s, F16_NAN), result);
	return narrow_halves(result | ((u32s)values & F32_SIGN) >> 16);
}

INLINE void
stream_store(void *aligned, bits value)
{
#ifdef __x86_64__
	_mm_stream_si128(aligned, (__m128i)value);
#else
	memcpy(aligned, &value, sizeof(value));
#endif
}
