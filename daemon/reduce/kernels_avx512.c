/* SPDX-License-Identifier: Apache-2.0 */
/* AVX-512's own bf16 conversion flushes subnormals to zero, so it is not used. */
#ifdef __x86_64__

#include "reduce/x86.h"

#define KERNELS kernels_avx512
#define NAME "avx512"
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,bmi")))
#define VECTOR_BYTES 64
#define ANY_SET(v) (_mm512_test_epi32_mask((__m512i)(v), (__m512i)(v)) != 0)
#define WIDEN(v) _mm512_cvtepu16_epi32((__m256i)(v))
#define NARROW(v) _mm512_cvtepi32_epi16((__m512i)(v))
#define F32_FROM_F16(v) _mm512_cvtph_ps((__m256i)(v))
#define F16_FROM_F32(v) _mm512_maskz_cvtps_ph(UINT16_MAX, v, _MM_FROUND_TO_NEAREST_INT)
#define STREAM_STORE(to, v) _mm512_stream_si512(to, (__m512i)(v))
#define WIDEN_CODES(from) _mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)(from)))
#define NARROW_CODES(to, v) _mm_storeu_si128((void *)(to), _mm512_cvtepi32_epi8((__m512i)(v)))
#define TOP_BITS(v) _mm512_movepi8_mask((__m512i)(v))
#define SPREAD_BITS(plane) _mm512_movm_epi8(plane)
#define MAX_BYTES(a, b) _mm512_max_epu8((__m512i)(a), (__m512i)(b))
#define MAX_BYTE(v)                                                                                \
	max_byte(_mm256_max_epu8(_mm512_castsi512_si256((__m512i)(v)),                             \
				 _mm512_extracti64x4_epi64((__m512i)(v), 1)))

#include "reduce/template.h"

#endif
