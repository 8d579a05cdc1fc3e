/* SPDX-License-Identifier: Apache-2.0 */
#ifdef __x86_64__

#define KERNELS kernels_avx2
#define NAME "avx2"
#define TARGET __attribute__((target("avx2,f16c")))
#define VECTOR_BYTES 32

#include "reduce/template.h"

#include <immintrin.h>

INLINE bool
any_set(bits value)
{
	return !_mm256_testz_si256((__m256i)value, (__m256i)value);
}

INLINE u32s
widen_halves(halves values)
{
	return (u32s)_mm256_cvtepu16_epi32((__m128i)values);
}

INLINE halves
narrow_halves(u32s values)
{
	return (halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)values),
					_mm256_extracti128_si256((__m256i)values, 1));
}

INLINE f32s
f32_from_f16(halves values)
{
	return _mm256_cvtph_ps((__m128i)values);
}

INLINE halves
f16_from_f32(f32s values)
{
	return (halves)_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
}

INLINE void
stream_store(void *aligned, bits value)
{
	_mm256_stream_si256(aligned, (__m256i)value);
}

#endif
