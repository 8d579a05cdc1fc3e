/* SPDX-License-Identifier: Apache-2.0 */
#include "switchml/quantize.h"

#include "util/util.h"

#include <endian.h>
#include <math.h>
#include <string.h>

/* The loops have a fixed inner length and no branches, so that compilers vectorize them at -O2. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
#define VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORIZED
#endif

#define LANES SWITCHML_VECTOR_ELEMENTS
#define MANTISSA_BITS 23
#define EXPONENT_BIAS 126 /* of a mantissa in [0.5, 1) */

typedef uint32_t unaligned_word __attribute__((aligned(1), may_alias));

VECTORIZED int8_t
switchml_exponent(const float *values, uint32_t count)
{
	const unaligned_word *words = (const unaligned_word *)values;
	uint32_t lanes[LANES] = {0};
	int exponent = SWITCHML_EXPONENT_MIN;

	for (size_t at = 0; at < count; at += LANES)
		for (size_t i = 0; i < LANES; i++)
			lanes[i] = MAX(lanes[i], words[at + i] & INT32_MAX);
	for (size_t i = 0; i < LANES; i++)
		exponent = MAX(exponent, (int)(lanes[i] >> MANTISSA_BITS) - EXPONENT_BIAS);
	return (int8_t)MIN(exponent, SWITCHML_EXPONENT_NAN);
}

float
switchml_scale(int8_t exponent, uint32_t workers)
{
	if (exponent == SWITCHML_EXPONENT_NAN)
		return 0;
	/* The product overflows in float and the division is in double, as on stock peers. */
	return (float)((double)INT32_MAX / ((float)workers * ldexpf(1, exponent)));
}

VECTORIZED void
switchml_quantize(const float *restrict values, uint32_t count, uint32_t used, float scale,
		  void *restrict out)
{
	unaligned_word *words = out;

	if (scale == 0) {
		memset(out, 0, count * sizeof(*words));
		return;
	}
	for (size_t at = 0; at < count; at += LANES) {
		for (size_t i = 0; i < LANES; i++) {
			/* Adding 1.5 * 2^52 leaves the rounded integer in the low bits. */
			double shifted = (double)(values[at + i] * scale) + 0x1.8p52;
			uint64_t bits;

			memcpy(&bits, &shifted, sizeof(bits));
			words[at + i] = htobe32((uint32_t)bits);
		}
	}
	/* After the last whole vector, stock workers round ties away from zero. */
	for (uint32_t i = used - used % LANES; i < count; i++)
		words[i] = htobe32((uint32_t)(int32_t)roundf(values[i] * scale));
}

VECTORIZED void
switchml_dequantize(const void *restrict sums, uint32_t count, float scale, float *restrict out)
{
	const unaligned_word *words = sums;
	float divisor = scale != 0 ? scale : NAN;

	for (size_t at = 0; at < count; at += LANES)
		for (size_t i = 0; i < LANES; i++)
			out[at + i] = (float)(int32_t)be32toh(words[at + i]) / divisor;
}

VECTORIZED void
switchml_swap(const void *restrict values, uint32_t count, void *restrict out)
{
	for (size_t at = 0; at < count; at += LANES)
		for (size_t i = 0; i < LANES; i++)
			((unaligned_word *)out)[at + i] =
				htobe32(((const unaligned_word *)values)[at + i]);
}
