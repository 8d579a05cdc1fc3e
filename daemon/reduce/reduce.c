/* SPDX-License-Identifier: Apache-2.0 */
/* Chooses the instruction set, and turns each step of a reduction into one pass of a kernel. */
#include "reduce/reduce.h"

#include "reduce/kernels.h"
#include "reduce/pack.h"

#include <stdatomic.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <xmmintrin.h>
#endif

static const struct kernels *g_kernels = &kernels_portable;

bool
reduce_select(const char *name)
{
	const struct kernels *kernels = &kernels_portable;

#ifdef __x86_64__
	unsigned unused;
	unsigned features = 0;

	__get_cpuid(1, &unused, &unused, &features, &unused);
	if (strcmp(name, "avx512") == 0 && __builtin_cpu_supports("avx512f") &&
	    __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
		kernels = &kernels_avx512;
	} else if (strcmp(name, "avx2") == 0 && __builtin_cpu_supports("avx2") &&
		   __builtin_cpu_supports("bmi") && (features & bit_F16C) != 0) {
		kernels = &kernels_avx2;
	}
#endif
	g_kernels = kernels;
	return strcmp(name, kernels->name) == 0;
}

const char *
reduce_init(void)
{
	if (!reduce_select("avx512")) {
		reduce_select("avx2");
	}
	return g_kernels->name;
}

static bool
partial_is_mean(const struct reduce_format *format)
{
	return format->dtype == DTYPE_F16 && format->reduction == REDUCTION_AVG;
}

void
reduce_ranks(const struct reduce_format *format, const void *const *inputs, uint32_t ranks,
	     void *out, size_t count)
{
	struct pass pass = {
		.inputs = inputs,
		.input_count = ranks,
		.divisor = partial_is_mean(format) ? ranks : 1,
		.out = out,
		.count = count,
	};

	if (format->wire == WIRE_INT8) {
		g_kernels->sum_to_int8(format->dtype, &pass);
	} else if (format->wire == WIRE_BF16) {
		g_kernels->sum_f32_to_bf16(&pass);
	} else {
		g_kernels->combine(format->dtype, format->reduction, &pass);
	}
}

void
reduce_hosts(const struct reduce_format *format, const void *const *partials,
	     const uint16_t *ranks_of_host, uint32_t hosts, void *out, size_t count)
{
	struct pass pass = {
		.inputs = partials,
		.weights = partial_is_mean(format) ? ranks_of_host : NULL,
		.input_count = hosts,
		.divisor = 1,
		.out = out,
		.count = count,
	};

	if (format->reduction == REDUCTION_AVG) {
		pass.divisor = 0;
		for (uint32_t host = 0; host < hosts; host++) {
			pass.divisor += ranks_of_host[host];
		}
	}
	if (format->wire == WIRE_INT8) {
		g_kernels->sum_to_int8(DTYPE_I8, &pass);
	} else {
		g_kernels->combine(format->wire == WIRE_BF16 ? DTYPE_BF16 : format->dtype,
				   format->reduction, &pass);
	}
}

void
reduce_rack(const struct reduce_format *format, const void *const *partials,
	    const uint16_t *ranks_of_host, uint32_t hosts, void *out, size_t count)
{
	struct reduce_format undivided = *format;

	if (format->reduction == REDUCTION_AVG && !partial_is_mean(format)) {
		undivided.reduction = REDUCTION_SUM;
	}
	reduce_hosts(&undivided, partials, ranks_of_host, hosts, out, count);
}

void
reduce_widen(const struct reduce_format *format, const void *result, void *out, size_t count)
{
	if (format->wire == WIRE_INT8) {
		g_kernels->widen_int8(format->dtype, result, out, count);
	} else {
		g_kernels->widen_bf16(result, out, count);
	}
}

bool
reduce_is_zero(const void *data, size_t bytes)
{
	return g_kernels->is_zero(data, bytes);
}

void
reduce_stream_copy(void *out, const void *data, size_t bytes)
{
	g_kernels->stream_copy(out, data, bytes);
}

void
reduce_stream_fence(void)
{
#ifdef __x86_64__
	_mm_sfence();
#else
	atomic_thread_fence(memory_order_release);
#endif
}

size_t
pack_values(enum dtype dtype, const void *values, size_t count, uint8_t *out, size_t most_bytes)
{
	return g_kernels->pack(dtype, values, count, out, most_bytes);
}

bool
unpack_values(enum dtype dtype, const uint8_t *packed, size_t bytes, void *out, size_t count)
{
	return g_kernels->unpack(dtype, packed, bytes, out, count);
}
