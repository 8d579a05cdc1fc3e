/* SPDX-License-Identifier: Apache-2.0 */
/* For any CPU: the compiler maps these vectors to SSE2, NEON or plain registers. */
#define KERNELS kernels_portable
#define NAME "portable"
#define TARGET
#define VECTOR_BYTES 16
#define ANY_SET(v) ((((u64s)(v))[0] | ((u64s)(v))[1]) != 0)
#define WIDEN(v) __builtin_convertvector(v, u32s)
#define NARROW(v) __builtin_convertvector(v, halves)
#define F32_FROM_F16 f32_from_f16
#define F16_FROM_F32 f16_from_f32
#define WIDEN_CODES widen_codes
#define NARROW_CODES narrow_codes
#define TOP_BITS top_bits
#define SPREAD_BITS spread_bits
#define MAX_BYTES(a, b) SELECT((a) > (b), a, b)
#define MAX_BYTE max_byte
#ifdef __x86_64__
#include <emmintrin.h>
#define STREAM_STORE(to, v) _mm_stream_si128(to, (__m128i)(v))
#else
#define STREAM_STORE(to, v) (*(bits *)(to) = (v))
#endif

#include "reduce/elements.h"

#define F16_INFINITY 0x7c00
#define F16_NAN 0x7e00
#define EXTRA_FRACTION_BITS 13
#define EXTRA_BIAS (112U << 23)

INLINE f32s
f32_from_f16(halves values)
{
	u32s wide = WIDEN(values);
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
	return NARROW(result | ((u32s)values & F32_SIGN) >> 16);
}

INLINE i32s
widen_codes(const uint8_t *from)
{
	return (i32s){(int8_t)from[0], (int8_t)from[1], (int8_t)from[2], (int8_t)from[3]};
}

INLINE void
narrow_codes(uint8_t *to, i32s codes)
{
	for (size_t lane = 0; lane < VECTOR_BYTES / sizeof(codes[0]); lane++) {
		to[lane] = (uint8_t)codes[lane];
	}
}

/* The multiplication adds up eight shifted copies, which puts each byte's bit in the top byte. */
INLINE uint64_t
top_bits(u8s bytes)
{
	const uint64_t shifts = UINT64_C(0x0002040810204081);
	u64s tops = (u64s)(bytes & 0x80);

	return tops[0] * shifts >> 56 | tops[1] * shifts >> 56 << 8;
}

INLINE i8s
spread_bits(uint64_t plane)
{
	const uint64_t each_byte = UINT64_C(0x0101010101010101);
	u64s copies = {(plane & 0xff) * each_byte, (plane >> 8 & 0xff) * each_byte};

	return (u8s)(copies & UINT64_C(0x8040201008040201)) != 0;
}

INLINE uint8_t
max_byte(u8s bytes)
{
	uint8_t highest = 0;

	for (size_t i = 0; i < VECTOR_BYTES; i++) {
		highest = bytes[i] > highest ? bytes[i] : highest;
	}
	return highest;
}

#include "reduce/template.h"
