/* SPDX-License-Identifier: Apache-2.0 */
/* AVX-512's own bf16 conversion flushes subnormals to zero, so it is not used. */
#ifdef __x86_64__

#define KERNELS kernels_avx512
#define NAME "avx512"
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq")))
#define VECTOR_BYTES 64

#include "reduce/template.h"

#include <immintrin.h>

INLINE bool
any_set(bits value)
{
	return _mm512_test_epi32_mask((__m512i)value, (__m512i)value) != 0;
}

INLINE u32s
widen_halves(halves values)
{
	return (u32s)_mm512_cvtepu16_epi32((__m256i)values);
}

INLINE halves
narrow_halves(u32s values)
{
	return (halves)_mm512_cvtepi32_epi16((__m512i)values);
}

INLINE f32s
f32_from_f16(halves values)
{
	return _mm512_cvtph_ps((__m256i)values);
}

INLINE halves
f16_from_f32(f32s values)
{
	return (halves)_mm512_maskz_cvtps_ph(UINT16_MAX, values, _MM_FROUND_TO_NEAREST_INT);
}

INLINE void
stream_store(void *aligned, bits value)
{
	_mm512_stream_si512(aligned, (__m512i)value);
}

#endif
