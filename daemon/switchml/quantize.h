/* SPDX-License-Identifier: Apache-2.0 */
/*
 * SwitchML's block floating point, bit for bit as its stock client computes it. Counts are
 * multiples of SWITCHML_VECTOR_ELEMENTS. Integers need no alignment, and buffers do not overlap.
 */
#pragma once

#include <stdint.h>

#define SWITCHML_VECTOR_ELEMENTS 16

/* Below this, the scale of a lone worker would be infinite. */
#define SWITCHML_EXPONENT_MIN (-96)
/* Stands for NaN, Inf and magnitudes from 2^126. It zeroes the scale of stock peers too. */
#define SWITCHML_EXPONENT_NAN 127

/* The exponent to advertise: every magnitude is below 2 to its power. */
int8_t switchml_exponent(const float *values, uint32_t count);

/* From the largest exponent of all workers. Zero if the block's sum cannot be represented. */
float switchml_scale(int8_t exponent, uint32_t workers);

/* Writes big-endian integers. The values from index `used` on are zeros that pad the block. */
void switchml_quantize(const float *values, uint32_t count, uint32_t used, float scale, void *out);

/* Reads big-endian sums. A zero scale gives NaN. */
void switchml_dequantize(const void *sums, uint32_t count, float scale, float *out);

/* Converts 32-bit integers to or from big-endian. */
void switchml_swap(const void *values, uint32_t count, void *out);
