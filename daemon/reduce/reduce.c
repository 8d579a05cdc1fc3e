/* SPDX-License-Identifier: Apache-2.0 */
/* Chooses the instruction set, and turns each step of a reduction into one pass of a kernel. */
#include "reduce/reduce.h"

#include "reduce/kernels.h"

#include <stdatomic.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <xmmintrin.h>
#endif

static const struct kernels *g_kernels = &kernels_portable;

static bool
select_if(const struct kernels *kernels, const char *name, bool supported)
{
	if (!supported || strcmp(name, kernels->name) != 0) {
		return false;
	}
	g_kernels = kernels;
	return true;
}

bool
reduce_select(const char *name)
{
#ifdef __x86_64__
	unsigned unused;
	unsigned features = 0;

	__get_cpuid(1, &unused, &unused, &features, &unused);
	if (select_if(&kernels_avx512, name,
		      __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
			      __builtin_cpu_supports("avx512dq")) ||
	    select_if(&kernels_avx2, name,
		      __builtin_cpu_supports("avx2") && (features & bit_F16C) != 0)) {
		return true;
	}
#endif
	return select_if(&kernels_portable, name, true);
}

const char *
reduce_init(void)
{
	if (!reduce_select("avx512") && !reduce_select("avx2")) {
		reduce_select("portable");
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

	if (format->bf16_wire) {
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
	g_kernels->combine(format->bf16_wire ? DTYPE_BF16 : format->dtype, format->reduction,
			   &pass);
}

void
reduce_widen(const void *result, void *out, size_t count)
{
	g_kernels->widen_bf16(result, out, count);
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
