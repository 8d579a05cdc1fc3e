/* SPDX-License-Identifier: Apache-2.0 */
#include "reduce/switchml_quantize.h"

#include "core/util.h"

#include <endian.h>
#include <math.h>
#include <string.h>

/* The loops have a fixed inner length and no branches, so that compilers vectorize them at -O2. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORIZED
#endif

#define LANES SWITCHML_VECTOR_ELEMENTS
#define MANTISSA_BITS 23
#define EXPONENT_BIAS 126 /* of a mantissa in [0.5, 1) */

typedef uint32_t unaligned_word __attribute__((aligned(1), may_alias));

VECTORIZED static uint32_t
largest_magnitude_bits(const unaligned_word *words, uint32_t count)
{
	uint32_t lanes[LANES] = {0};
	uint32_t largest = 0;

	for (size_t at = 0; at < count; at += LANES)
		for (size_t i = 0; i < LANES; i++)
			lanes[i] = MAX(lanes[i], words[at + i] & INT32_MAX);
	for (size_t i = 0; i < LANES; i++)
		largest = MAX(largest, lanes[i]);
	return largest;
}

int8_t
switchml_exponent(const float *values, uint32_t count)
{
	uint32_t bits = largest_magnitude_bits((const unaligned_word *)values, count);
	int exponent = (int)(bits >> MANTISSA_BITS) - EXPONENT_BIAS;

	return (int8_t)CLAMP(exponent, SWITCHML_EXPONENT_MIN, SWITCHML_EXPONENT_NAN);
}

float
switchml_scale(int8_t exponent, uint32_t workers)
{
	if (exponent == SWITCHML_EXPONENT_NAN)
		return 0;
	/* The product overflows to Inf in float and the division is in double, as on stock peers.
	 */
	return (float)((double)INT32_MAX / ((float)workers * ldexpf(1, exponent)));
}

VECTORIZED static void
quantize_to_even(const float *restrict values, uint32_t count, float scale,
		 unaligned_word *restrict out)
{
	for (size_t at = 0; at < count; at += LANES) {
		for (size_t i = 0; i < LANES; i++) {
			/* In double, adding 1.5 * 2^52 leaves the rounded integer in the low bits.
			 */
			double shifted = (double)(values[at + i] * scale) + 0x1.8p52;
			uint64_t bits;

			memcpy(&bits, &shifted, sizeof(bits));
			out[at + i] = htobe32((uint32_t)bits);
		}
	}
}

void
switchml_quantize(const float *values, uint32_t count, uint32_t ties_away, float scale, void *out)
{
	unaligned_word *words = out;

	if (scale == 0) {
		memset(out, 0, count * sizeof(*words));
		return;
	}
	quantize_to_even(values, count, scale, words);
	for (uint32_t i = ties_away; i < count; i++)
		words[i] = htobe32((uint32_t)(int32_t)roundf(values[i] * scale));
}

VECTORIZED static void
divide_sums(const unaligned_word *restrict sums, uint32_t count, float scale, float *restrict out)
{
	for (size_t at = 0; at < count; at += LANES)
		for (size_t i = 0; i < LANES; i++)
			out[at + i] = (float)(int32_t)be32toh(sums[at + i]) / scale;
}

void
switchml_dequantize(const void *sums, uint32_t count, float scale, float *out)
{
	if (scale != 0) {
		divide_sums(sums, count, scale, out);
		return;
	}
	for (uint32_t i = 0; i < count; i++)
		out[i] = NAN;
}

VECTORIZED static void
swap_words(const unaligned_word *restrict words, uint32_t count, unaligned_word *restrict out)
{
	for (size_t at = 0; at < count; at += LANES)
		for (size_t i = 0; i < LANES; i++)
			out[at + i] = htobe32(words[at + i]);
}

void
switchml_swap(const void *values, uint32_t count, void *out)
{
	swap_words(values, count, out);
}
