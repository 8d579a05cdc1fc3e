/* SPDX-License-Identifier: Apache-2.0 */
#include "pattern.h"

#include "fatal.h"
#include "number.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PERIOD 16381 /* elements */
#define PHASE_PER_CALL 7919
#define PHASE_PER_RANK 4099
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15) /* its fraction, in 64 bits */

#define INT8_ERROR 0x1p-6	   /* of the largest result, with the roundings of bf16 */
#define LARGEST_NORMAL 6.7	   /* that 32 random bits can give */
#define FIXED_POINT_PRECISION 16   /* sums this small pass through a switch almost unchanged... */
#define FIXED_POINT_TOLERANCE 0.25 /* ...and distinct ones differ by 1 */
#define MAX_ADDENDS 64		   /* of one element: more would leave bf16 too few values */

struct pattern {
	const struct type *type;
	const struct type *wire; /* of partial results */
	enum distribution distribution;
	enum sml_op op;
	int rank;
	int size;
	bool reduces; /* if not, ranks share one table and differ in phase */
	unsigned precision;
	double tolerance;
	double zero_share;
	size_t zero_run;
	char *input;
	char *reduced;
	char *zeros;
};

/* Elements that lie side by side in one table. */
struct span {
	const char *data;
	size_t count;
};

/* SplitMix64. */
static uint64_t
random_bits(int rank, size_t index)
{
	uint64_t bits = (((uint64_t)rank << 32) + index + 1) * GOLDEN_RATIO;

	bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
	return bits ^ bits >> 31;
}

/*
 * Where the values of all ranks would overflow or cancel, only two ranks contribute to each
 * element, and which two changes with the element.
 */
static bool
has_turn(const struct pattern *pattern, int rank, size_t index)
{
	return (index + (size_t)rank) % (size_t)pattern->size < 2;
}

/* Each element of a float sum has an addend from every so many ranks. */
static size_t
addend_stride(const struct pattern *pattern)
{
	return ((size_t)pattern->size + MAX_ADDENDS - 1) / MAX_ADDENDS;
}

static uint64_t
largest_addend(const struct pattern *pattern)
{
	int addends = pattern->size < MAX_ADDENDS ? pattern->size : MAX_ADDENDS;

	return (UINT64_C(1) << pattern->precision) / (uint64_t)addends;
}

/* Whole numbers, small enough that every partial result is exact. */
static double
float_input(const struct pattern *pattern, int rank, size_t index)
{
	uint64_t bits = random_bits(rank, index);
	uint64_t largest = UINT64_C(1) << pattern->precision;

	if (pattern->op == SML_PROD) {
		largest =
			has_turn(pattern, rank, index) ? UINT64_C(1) << pattern->precision / 2 : 1;
	} else if (pattern->op == SML_SUM || pattern->op == SML_AVG) {
		if ((index + (size_t)rank) % addend_stride(pattern) != 0)
			return 0;
		largest = largest_addend(pattern);
	}
	return (double)(1 + (bits >> 1) % largest) * ((bits & 1) != 0 ? -1 : 1);
}

static double
float_result(const struct pattern *pattern, size_t index)
{
	double result = float_input(pattern, 0, index);

	for (int rank = 1; rank < pattern->size; rank++) {
		double value = float_input(pattern, rank, index);

		if (pattern->op == SML_PROD)
			result *= value;
		else if (pattern->op == SML_MIN)
			result = fmin(result, value);
		else if (pattern->op == SML_MAX)
			result = fmax(result, value);
		else
			result += value;
	}
	return pattern->op == SML_AVG ? result / pattern->size : result;
}

/* By Box and Muller. Its exponents and mantissas pack as those of real gradients do. */
static double
normal_value(uint64_t bits)
{
	double radius = sqrt(-2 * log(((double)(bits >> 32) + 1) * 0x1p-32));

	return radius * cos(2 * M_PI * (uint32_t)bits * 0x1p-32);
}

static void
store_sample(const struct pattern *pattern, int rank, size_t index, void *element)
{
	uint64_t bits = random_bits(rank, index);

	if (pattern->distribution == DISTRIBUTION_RANDOM) {
		memcpy(element, &bits, pattern->type->bytes);
		return;
	}

	double value = normal_value(bits);

	if (pattern->distribution == DISTRIBUTION_AUTOCAST)
		value = number_round(type_of(SML_BF16), value);
	number_store_float(pattern->type, value, element);
}

/* inputs has room for a value of each rank. */
static double
sample_result(const struct pattern *pattern, const struct order *order, size_t index,
	      double *inputs)
{
	for (int rank = 0; rank < pattern->size; rank++) {
		uint64_t element;

		store_sample(pattern, rank, index, &element);
		inputs[rank] = number_load_float(pattern->type, &element);
	}
	return reference_reduce(order, pattern->op, pattern->wire, inputs);
}

static int64_t
integer_input(const struct pattern *pattern, int rank, size_t index)
{
	uint64_t bits = random_bits(rank, index);

	if (pattern->op == SML_PROD)
		bits |= 1;
	else if (pattern->op == SML_AND && !has_turn(pattern, rank, index))
		bits = UINT64_MAX;
	else if (pattern->op == SML_OR && !has_turn(pattern, rank, index))
		bits = 0;
	return number_wrap_integer(pattern->type, bits);
}

static uint64_t
combine_integers(enum sml_op op, int64_t left, int64_t right)
{
	switch (op) {
	case SML_PROD:
		return (uint64_t)left * (uint64_t)right;
	case SML_MIN:
		return left < right ? left : right;
	case SML_MAX:
		return left > right ? left : right;
	case SML_AND:
		return left & right;
	case SML_OR:
		return left | right;
	case SML_XOR:
		return left ^ right;
	default:
		return (uint64_t)left + (uint64_t)right;
	}
}

static int64_t
integer_result(const struct pattern *pattern, size_t index)
{
	int64_t result = integer_input(pattern, 0, index);

	for (int rank = 1; rank < pattern->size; rank++)
		result = number_wrap_integer(
			pattern->type,
			combine_integers(pattern->op, result, integer_input(pattern, rank, index)));
	return pattern->op == SML_AVG ? result / pattern->size : result;
}

/* Of a sum or an average. */
static double
largest_result(const struct pattern *pattern)
{
	double addend = pattern->distribution == DISTRIBUTION_WHOLE
				? (double)largest_addend(pattern)
				: LARGEST_NORMAL;

	return pattern->op == SML_AVG ? addend : addend * pattern->size;
}

static void
settle_precision(struct pattern *pattern, const struct options *options)
{
	bool adds = pattern->op == SML_SUM || pattern->op == SML_AVG;

	pattern->precision = pattern->type->precision;
	if (!pattern->reduces || !adds || pattern->precision == 0)
		return;
	if (pattern->type->id == SML_F32 && options->wire == SML_WIRE_BF16)
		pattern->wire = type_of(SML_BF16);
	if (options->wire == SML_WIRE_INT8 &&
	    (pattern->type->id == SML_F32 || pattern->type->id == SML_BF16)) {
		pattern->tolerance =
			INT8_ERROR * (order_has_racks() ? 1.5 : 1) * largest_result(pattern);
		return;
	}
	if (pattern->distribution != DISTRIBUTION_WHOLE) {
		/* The bound of docs/switchml.md, doubled for the reference's roundings. */
		if (pattern->wire->id == SML_F32 && options->fixed_point)
			pattern->tolerance = 2 * (pattern->size * 0x1p-31 + 0x1p-22) *
					     pattern->size * largest_result(pattern);
		return;
	}
	if (pattern->type->id == SML_F32 && options->fixed_point) {
		pattern->precision = FIXED_POINT_PRECISION;
		pattern->tolerance = FIXED_POINT_TOLERANCE;
	}
	if (pattern->wire != pattern->type)
		pattern->precision = pattern->wire->precision;
	/* Division rounds, and for f16 once more on each host. */
	if (pattern->op == SML_AVG)
		pattern->tolerance =
			pattern->tolerance / pattern->size +
			ldexp((double)largest_addend(pattern), 2 - (int)pattern->precision);
}

struct pattern *
pattern_create(const struct options *options, const struct type *type,
	       const struct operation *operation, int rank, int size, const struct order *order)
{
	struct pattern *pattern = must_allocate(1, sizeof(*pattern));
	double *inputs = must_allocate((size_t)size, sizeof(*inputs));
	bool reduces = options->collective->source == SOURCE_REDUCTION;

	*pattern = (struct pattern){
		.type = type,
		.wire = type,
		.distribution = options->distribution,
		.op = operation->id,
		.rank = rank,
		.size = reduces ? size : 1,
		.reduces = reduces,
		.zero_share = options->zero_share,
		.zero_run = options->zero_run_bytes / type->bytes,
		.input = must_allocate(PERIOD, type->bytes),
		.reduced = must_allocate(PERIOD, type->bytes),
		.zeros = must_allocate(PERIOD, type->bytes),
	};
	settle_precision(pattern, options);
	for (size_t i = 0; i < PERIOD; i++) {
		char *input = pattern->input + i * type->bytes;
		char *reduced = pattern->reduced + i * type->bytes;
		int table = reduces ? rank : 0;

		if (type->precision == 0) {
			number_store_integer(type, integer_input(pattern, table, i), input);
			number_store_integer(type, integer_result(pattern, i), reduced);
		} else if (options->distribution == DISTRIBUTION_WHOLE) {
			number_store_float(type, float_input(pattern, table, i), input);
			number_store_float(type, float_result(pattern, i), reduced);
		} else {
			store_sample(pattern, table, i, input);
			if (reduces)
				number_store_float(type, sample_result(pattern, order, i, inputs),
						   reduced);
		}
	}
	free(inputs);
	return pattern;
}

void
pattern_destroy(struct pattern *pattern)
{
	free(pattern->input);
	free(pattern->reduced);
	free(pattern->zeros);
	free(pattern);
}

/* Multiples of the golden ratio spread evenly, so every call has close to the asked share. */
static bool
is_zero_run(const struct pattern *pattern, uint64_t call, size_t run)
{
	return (double)((run + call) * GOLDEN_RATIO >> 11) * 0x1p-53 < pattern->zero_share;
}

/* Up to limit elements of the source, from the given one on. */
static struct span
span_at(const struct pattern *pattern, uint64_t call, int source, size_t element, size_t limit)
{
	uint64_t rank_phase = pattern->reduces ? 0 : (uint64_t)source * PHASE_PER_RANK;
	size_t index = (call * PHASE_PER_CALL + rank_phase + element) % PERIOD;
	const char *table = source == PATTERN_REDUCED ? pattern->reduced : pattern->input;

	if (pattern->zero_share > 0) {
		size_t left_in_run = pattern->zero_run - element % pattern->zero_run;

		if (left_in_run < limit)
			limit = left_in_run;
		if (is_zero_run(pattern, call, element / pattern->zero_run))
			table = pattern->zeros;
	}
	return (struct span){table + index * pattern->type->bytes,
			     PERIOD - index < limit ? PERIOD - index : limit};
}

void
pattern_fill(const struct pattern *pattern, uint64_t call, void *input, size_t count)
{
	size_t bytes = pattern->type->bytes;

	for (size_t done = 0; done < count;) {
		struct span span = span_at(pattern, call, pattern->rank, done, count - done);

		memcpy((char *)input + done * bytes, span.data, span.count * bytes);
		done += span.count;
	}
}

static bool
is_right(const struct pattern *pattern, const char *actual, const char *expected)
{
	if (memcmp(actual, expected, pattern->type->bytes) == 0)
		return true;
	return pattern->tolerance > 0 &&
	       fabs(number_load_float(pattern->type, actual) -
		    number_load_float(pattern->type, expected)) <= pattern->tolerance;
}

size_t
pattern_count_wrong(const struct pattern *pattern, uint64_t call, int source, size_t first,
		    const void *output, size_t count)
{
	size_t bytes = pattern->type->bytes;
	size_t wrong = 0;

	for (size_t done = 0; done < count;) {
		struct span span = span_at(pattern, call, source, first + done, count - done);
		const char *actual = (const char *)output + done * bytes;

		if (memcmp(actual, span.data, span.count * bytes) != 0)
			for (size_t at = 0; at < span.count * bytes; at += bytes)
				wrong += !is_right(pattern, actual + at, span.data + at);
		done += span.count;
	}
	return wrong;
}
