/* SPDX-License-Identifier: Apache-2.0 */
#ifdef __x86_64__

#include "reduce/x86.h"

#define KERNELS kernels_avx2
#define NAME "avx2"
#define TARGET __attribute__((target("avx2,f16c,bmi")))
#define VECTOR_BYTES 32
#define ANY_SET(v) (!_mm256_testz_si256((__m256i)(v), (__m256i)(v)))
#define WIDEN(v) _mm256_cvtepu16_epi32((__m128i)(v))
#define NARROW(v)                                                                                  \
	_mm_packus_epi32(_mm256_castsi256_si128((__m256i)(v)),                                     \
			 _mm256_extracti128_si256((__m256i)(v), 1))
#define F32_FROM_F16(v) _mm256_cvtph_ps((__m128i)(v))
#define F16_FROM_F32(v) _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)
#define STREAM_STORE(to, v) _mm256_stream_si256(to, (__m256i)(v))
#define WIDEN_CODES(from) _mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)(from)))
#define NARROW_CODES(to, v) narrow_codes(to, (__m256i)(v))
#define TOP_BITS(v) (uint32_t) _mm256_movemask_epi8((__m256i)(v))
#define SPREAD_BITS(plane) spread_bits((uint32_t)(plane))
#define MAX_BYTES(a, b) _mm256_max_epu8((__m256i)(a), (__m256i)(b))
#define MAX_BYTE(v) max_byte((__m256i)(v))

static inline TARGET void
narrow_codes(void *to, __m256i codes)
{
	__m128i halves =
		_mm_packs_epi32(_mm256_castsi256_si128(codes), _mm256_extracti128_si256(codes, 1));

	_mm_storel_epi64(to, _mm_packs_epi16(halves, halves));
}

static inline TARGET __m256i
spread_bits(uint32_t plane)
{
	const __m256i source =
		_mm256_setr_epi64x(0, 0x0101010101010101, 0x0202020202020202, 0x0303030303030303);
	const __m256i bit = _mm256_set1_epi64x((int64_t)0x8040201008040201);

	return _mm256_cmpeq_epi8(_mm256_shuffle_epi8(_mm256_set1_epi32((int)plane), source) & bit,
				 bit);
}

#include "reduce/template.h"

#endif
