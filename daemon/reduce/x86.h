/* SPDX-License-Identifier: Apache-2.0 */
/* What the AVX2 and AVX-512 kernels share. */
#pragma once

#include <immintrin.h>
#include <stdint.h>

/* x86 finds the smallest of eight words in one step, so this inverts the bytes. */
static inline __attribute__((target("avx2"))) uint8_t
max_byte(__m256i bytes)
{
	__m128i inverse =
		~_mm_max_epu8(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1));

	return (uint8_t)~_mm_cvtsi128_si32(
		_mm_minpos_epu16(_mm_min_epu8(inverse, _mm_srli_epi16(inverse, 8))));
}
