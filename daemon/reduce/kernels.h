/* SPDX-License-Identifier: Apache-2.0 */
/* What each instruction set provides, by compiling template.h. */
#pragma once

#include "ipc/call.h"

/* One pass over some inputs. */
struct pass {
	const void *const *inputs;
	const uint16_t *weights; /* f16 sums only: a factor for each input, or NULL */
	uint32_t input_count;
	uint32_t divisor; /* of a sum; 1: none */
	void *out;
	size_t count;
};

struct kernels {
	const char *name;
	/* REDUCTION_AVG is taken as a sum: the pass says how to divide it. */
	void (*combine)(enum dtype dtype, enum reduction reduction, const struct pass *pass);
	void (*sum_f32_to_bf16)(const struct pass *pass);
	void (*widen_bf16)(const void *data, void *out, size_t count);
	bool (*is_zero)(const void *data, size_t bytes);
	void (*stream_copy)(void *out, const void *data, size_t bytes);
	/* An input type of DTYPE_I8 stands for the int8 wire itself. */
	void (*sum_to_int8)(enum dtype in, const struct pass *pass);
	void (*widen_int8)(enum dtype dtype, const void *wire, void *out, size_t count);
	size_t (*pack)(enum dtype dtype, const void *values, size_t count, uint8_t *out,
		       size_t most_bytes);
	bool (*unpack)(enum dtype dtype, const uint8_t *packed, size_t bytes, void *out,
		       size_t count);
};

extern const struct kernels kernels_portable, kernels_avx2, kernels_avx512;
