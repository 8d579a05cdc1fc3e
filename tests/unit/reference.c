/* SPDX-License-Identifier: Apache-2.0 */
#include "reference.h"

#include <math.h>
#include <string.h>

struct layout {
	int exponent_bits;
	int fraction_bits;
};

static struct layout
layout_of(enum dtype dtype)
{
	return dtype == DTYPE_F16 ? (struct layout){5, 10} : (struct layout){8, 7};
}

static double
decode_half(struct layout layout, uint64_t encoded)
{
	int top = (1 << layout.exponent_bits) - 1;
	int exponent = (int)(encoded >> layout.fraction_bits) & top;
	int fraction = (int)encoded & ((1 << layout.fraction_bits) - 1);
	int scale = -top / 2 - layout.fraction_bits;
	double value = exponent == 0
			       ? ldexp(fraction, 1 + scale)
			       : ldexp(fraction + (1 << layout.fraction_bits), exponent + scale);

	if (exponent == top) {
		value = fraction == 0 ? INFINITY : NAN;
	}
	return (encoded & 0x8000) != 0 ? -value : value;
}

static uint64_t
encode_half(struct layout layout, double value)
{
	int top = (1 << layout.exponent_bits) - 1;
	int lowest = 1 - top / 2;
	uint64_t infinity = (uint64_t)top << layout.fraction_bits;
	uint64_t sign = signbit(value) ? 0x8000 : 0;
	uint64_t encoded;
	int exponent;

	if (isnan(value)) {
		return infinity | 1U << (layout.fraction_bits - 1);
	}
	if (isinf(value)) {
		return sign | infinity;
	}
	exponent = fabs(value) < ldexp(1, lowest) ? lowest : ilogb(value);
	encoded = (uint64_t)rint(ldexp(fabs(value), layout.fraction_bits - exponent));
	encoded += (uint64_t)(exponent - lowest) << layout.fraction_bits;
	return sign | (encoded < infinity ? encoded : infinity);
}

union word {
	uint64_t u64;
	uint32_t u32;
	double f64;
	float f32;
};

double
reference_decode(enum dtype dtype, uint64_t encoded)
{
	if (dtype == DTYPE_F64) {
		return (union word){.u64 = encoded}.f64;
	}
	return dtype == DTYPE_F32 ? (union word){.u32 = (uint32_t)encoded}.f32
				  : decode_half(layout_of(dtype), encoded);
}

uint64_t
reference_encode(enum dtype dtype, double value)
{
	if (dtype == DTYPE_F64) {
		return isnan(value) ? UINT64_C(0x7ff8000000000000) : (union word){.f64 = value}.u64;
	}
	if (dtype == DTYPE_F32) {
		return isnan(value) ? 0x7fc00000 : (union word){.f32 = (float)value}.u32;
	}
	return encode_half(layout_of(dtype), value);
}

static uint64_t
element(enum dtype dtype, const void *array, size_t index)
{
	uint64_t encoded = 0;

	memcpy(&encoded, (const char *)array + index * dtype_bytes(dtype), dtype_bytes(dtype));
	return encoded;
}

/* An operation on two floats, done in double and then rounded, equals the float operation. */
static double
accumulated(enum dtype dtype, double value)
{
	return dtype == DTYPE_F64 ? value : (float)value;
}

static double
float_step(const struct reduce_format *format, double a, double b)
{
	bool a_is_lower = a < b || (a == b && signbit(a));

	if (isnan(a) || isnan(b)) {
		return NAN;
	}
	switch (format->reduction) {
	case REDUCTION_MIN:
		return a_is_lower ? a : b;
	case REDUCTION_MAX:
		return a_is_lower ? b : a;
	case REDUCTION_PROD:
		return accumulated(format->dtype, a * b);
	default:
		return accumulated(format->dtype, a + b);
	}
}

static double
on_the_wire(const struct reduce_format *format, double value)
{
	enum dtype wire = format->wire == WIRE_BF16 ? DTYPE_BF16 : format->dtype;

	return reference_decode(wire, reference_encode(wire, accumulated(wire, value)));
}

/* What a host's or a rack's sum counts for at the next level. */
static double
as_partial(const struct reduce_format *format, double sum, uint32_t ranks)
{
	return format->reduction == REDUCTION_AVG && format->dtype == DTYPE_F16
		       ? accumulated(DTYPE_F16, on_the_wire(format, sum / ranks) * ranks)
		       : on_the_wire(format, sum);
}

static uint64_t
reduce_floats(const struct reduce_format *format, const void *const *inputs,
	      const uint16_t *ranks_of_host, const bool *ends_rack, uint32_t hosts, size_t index)
{
	enum dtype dtype = format->dtype;
	uint32_t rank = 0, before_rack = 0;
	double total = 0, rack = 0;

	for (uint32_t host = 0; host < hosts; host++) {
		uint32_t before_host = rank;
		double partial = 0;

		for (; rank < before_host + ranks_of_host[host]; rank++) {
			double value = reference_decode(dtype, element(dtype, inputs[rank], index));

			partial = rank == before_host ? value : float_step(format, partial, value);
		}
		partial = as_partial(format, partial, rank - before_host);
		rack = before_host == before_rack ? partial : float_step(format, rack, partial);
		if (ends_rack == NULL || ends_rack[host]) {
			rack = ends_rack != NULL ? as_partial(format, rack, rank - before_rack)
						 : rack;
			total = before_rack == 0 ? rack : float_step(format, total, rack);
			before_rack = rank;
		}
	}
	return reference_encode(
		dtype,
		on_the_wire(format, format->reduction == REDUCTION_AVG ? total / rank : total));
}

/* What a run of up to INT8_RUN values becomes on the int8 wire. */
static void
round_run(double *values, size_t count)
{
	float largest = 0;
	uint64_t code;
	double scale;

	for (size_t i = 0; i < count; i++) {
		largest = isfinite(values[i]) ? fmaxf(largest, (float)fabs(values[i])) : largest;
	}
	code = reference_encode(DTYPE_BF16, largest / 126);
	scale = reference_decode(DTYPE_BF16,
				 code + (reference_decode(DTYPE_BF16, code) < largest / 126));
	for (size_t i = 0; i < count; i++) {
		if (isfinite(values[i])) {
			values[i] =
				scale == 0
					? 0
					: (float)((int)rintf((float)(values[i] / scale)) * scale);
		}
	}
}

static void
reduce_run(const struct reduce_format *format, const void *const *inputs,
	   const uint16_t *ranks_of_host, const bool *ends_rack, uint32_t hosts, double *total,
	   size_t first, size_t count)
{
	double rack[INT8_RUN] = {0};
	uint32_t rank = 0;

	memset(total, 0, count * sizeof(*total));
	for (uint32_t host = 0; host < hosts; host++) {
		double partial[INT8_RUN] = {0};

		for (uint32_t end = rank + ranks_of_host[host]; rank < end; rank++) {
			for (size_t i = 0; i < count; i++) {
				partial[i] =
					(float)(partial[i] +
						reference_decode(format->dtype,
								 element(format->dtype,
									 inputs[rank], first + i)));
			}
		}
		round_run(partial, count);
		for (size_t i = 0; i < count; i++) {
			rack[i] = (float)(rack[i] + partial[i]);
		}
		if (ends_rack != NULL && !ends_rack[host]) {
			continue;
		}
		if (ends_rack != NULL) {
			round_run(rack, count);
		}
		for (size_t i = 0; i < count; i++) {
			total[i] = (float)(total[i] + rack[i]);
			rack[i] = 0;
		}
	}
	for (size_t i = 0; format->reduction == REDUCTION_AVG && i < count; i++) {
		total[i] = (float)(total[i] / rank);
	}
	round_run(total, count);
}

static int64_t
wrapped(enum dtype dtype, uint64_t value)
{
	switch (dtype) {
	case DTYPE_I8:
		return (int8_t)value;
	case DTYPE_U8:
		return (uint8_t)value;
	case DTYPE_I32:
		return (int32_t)value;
	default:
		return (int64_t)value;
	}
}

static uint64_t
integer_step(enum reduction reduction, int64_t a, int64_t b)
{
	switch (reduction) {
	case REDUCTION_MIN:
		return (uint64_t)(a < b ? a : b);
	case REDUCTION_MAX:
		return (uint64_t)(a > b ? a : b);
	case REDUCTION_PROD:
		return (uint64_t)a * (uint64_t)b;
	case REDUCTION_AND:
		return (uint64_t)a & (uint64_t)b;
	case REDUCTION_OR:
		return (uint64_t)a | (uint64_t)b;
	case REDUCTION_XOR:
		return (uint64_t)a ^ (uint64_t)b;
	default:
		return (uint64_t)a + (uint64_t)b;
	}
}

static uint64_t
reduce_integers(const struct reduce_format *format, const void *const *inputs, uint32_t ranks,
		size_t index)
{
	enum dtype dtype = format->dtype;
	int64_t total = wrapped(dtype, element(dtype, inputs[0], index));

	for (uint32_t rank = 1; rank < ranks; rank++) {
		int64_t value = wrapped(dtype, element(dtype, inputs[rank], index));

		total = wrapped(dtype, integer_step(format->reduction, total, value));
	}
	return (uint64_t)(format->reduction == REDUCTION_AVG ? total / ranks : total);
}

void
reference_reduce(const struct reduce_format *format, const void *const *inputs,
		 const uint16_t *ranks_of_host, uint32_t hosts, void *out, size_t count)
{
	reference_reduce_racks(format, inputs, ranks_of_host, NULL, hosts, out, count);
}

void
reference_reduce_racks(const struct reduce_format *format, const void *const *inputs,
		       const uint16_t *ranks_of_host, const bool *ends_rack, uint32_t hosts,
		       void *out, size_t count)
{
	size_t bytes = dtype_bytes(format->dtype);
	uint32_t ranks = ranks_of_host[0];
	double run[INT8_RUN] = {0};

	for (uint32_t host = 1; host < hosts; host++) {
		ranks += ranks_of_host[host];
	}
	for (size_t i = 0; i < count; i++) {
		uint64_t result;

		if (format->wire == WIRE_INT8 && i % INT8_RUN == 0) {
			reduce_run(format, inputs, ranks_of_host, ends_rack, hosts, run, i,
				   count - i < INT8_RUN ? count - i : INT8_RUN);
		}
		result = format->wire == WIRE_INT8
				 ? reference_encode(format->dtype, run[i % INT8_RUN])
			 : dtype_is_float(format->dtype)
				 ? reduce_floats(format, inputs, ranks_of_host, ends_rack, hosts, i)
				 : reduce_integers(format, inputs, ranks, i);
		memcpy((char *)out + i * bytes, &result, bytes);
	}
}
