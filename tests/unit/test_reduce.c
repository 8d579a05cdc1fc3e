/* SPDX-License-Identifier: Apache-2.0 */
#include "kernels.h"
#include "reference.h"

#include <float.h>
#include <math.h>

#define PLACEMENT(...)                                                                             \
	(&(const struct placement){(const uint16_t[]){__VA_ARGS__},                                \
				   ARRAY_SIZE(((const uint16_t[]){__VA_ARGS__}))})

struct placement {
	const uint16_t *ranks_of_host;
	uint32_t hosts;
};

static uint32_t
ranks_in(const struct placement *placement)
{
	uint32_t ranks = 0;

	for (uint32_t host = 0; host < placement->hosts; host++) {
		ranks += placement->ranks_of_host[host];
	}
	return ranks;
}

/* The daemon's steps, at random with the shortcuts that reduce.h allows. */
static void
run_kernels(const struct reduce_format *format, const void *const *inputs,
	    const struct placement *placement, void *out, size_t count)
{
	static struct fenced buffers[REDUCE_MAX_INPUTS];
	static const void *partials[REDUCE_MAX_INPUTS];
	void *result = out;

	for (uint32_t host = 0; host < placement->hosts; host++) {
		uint32_t ranks = placement->ranks_of_host[host];

		buffers[host] = fenced_new(reduce_wire_bytes(format, count));
		partials[host] = buffers[host].data;
		if (ranks == 1 && format->wire == WIRE_NATIVE && random_chance(&g_random, 50)) {
			partials[host] = inputs[0];
		} else {
			reduce_ranks(format, inputs, ranks, buffers[host].data, count);
		}
		inputs += ranks;
	}
	if (format->wire != WIRE_NATIVE || random_chance(&g_random, 50)) {
		result = buffers[random_below(&g_random, placement->hosts)].data;
	}
	reduce_hosts(format, partials, placement->ranks_of_host, placement->hosts, result, count);
	if (format->wire != WIRE_NATIVE) {
		reduce_widen(format, result, out, count);
	} else {
		memmove(out, result, count * dtype_bytes(format->dtype));
	}
	for (uint32_t host = 0; host < placement->hosts; host++) {
		fenced_free(&buffers[host]);
	}
}

static void
expect_bits(const struct reduce_format *format, const void *const *inputs,
	    const struct placement *placement, const void *expected, size_t count)
{
	FOR_EACH_INSTRUCTION_SET(set)
	{
		struct fenced out = fenced_new(count * dtype_bytes(format->dtype));

		run_kernels(format, inputs, placement, out.data, count);
		if (memcmp(out.data, expected, out.bytes) != 0) {
			printf("%s: %s of %zu %s%s on %u hosts differs\n", instruction_sets[set],
			       reduction_name(format->reduction), count, dtype_name(format->dtype),
			       format->wire == WIRE_NATIVE ? "" : " (narrow wire)",
			       placement->hosts);
			CU_FAIL("wrong bits");
		}
		fenced_free(&out);
	}
}

static void
expect_reference(const struct reduce_format *format, const void *const *inputs,
		 const struct placement *placement, size_t count)
{
	void *expected = malloc(count * dtype_bytes(format->dtype) + 1);

	reference_reduce(format, inputs, placement->ranks_of_host, placement->hosts, expected,
			 count);
	expect_bits(format, inputs, placement, expected, count);
	free(expected);
}

static double
ordinary_value(void)
{
	return (double)(int64_t)random_next(&g_random) * 0x1p-62;
}

/* An element's kind follows its index, so that ranks meet with values of one kind. */
static uint64_t
random_element(enum dtype dtype, size_t index)
{
	static const double special[] = {0.0, -0.0, INFINITY, -INFINITY, NAN,
					 1,   -1,   65504,    FLT_MAX};
	uint64_t sign = UINT64_C(1) << (8 * dtype_bytes(dtype) - 1);
	uint64_t any = random_next(&g_random);

	switch (index % 7) {
	case 0:
		return any;
	case 1:
		return any & (sign | 0x3f); /* subnormal */
	case 2:
		return any & sign;
	case 3:
		return dtype_is_float(dtype)
			       ? reference_encode(dtype, special[any % ARRAY_SIZE(special)])
			       : sign - any % 2;
	default:
		return dtype_is_float(dtype) ? reference_encode(dtype, ordinary_value())
					     : any % 9 - 4;
	}
}

static void
check_random_inputs(const struct reduce_format *format, const struct placement *placement,
		    size_t count)
{
	static const void *inputs[REDUCE_MAX_INPUTS];
	static uint8_t *bases[REDUCE_MAX_INPUTS];
	size_t bytes = dtype_bytes(format->dtype);
	uint32_t ranks = ranks_in(placement);

	for (uint32_t rank = 0; rank < ranks; rank++) {
		/* Nothing follows an input, so that ASan sees any read beyond it. */
		size_t skew = 1 + random_below(&g_random, 64);

		bases[rank] = malloc(skew + count * bytes);
		inputs[rank] = bases[rank] + skew;
		for (size_t i = 0; i < count; i++) {
			uint64_t value = random_element(format->dtype, i + count);

			memcpy(bases[rank] + skew + i * bytes, &value, bytes);
		}
	}
	expect_reference(format, inputs, placement, count);
	for (uint32_t rank = 0; rank < ranks; rank++) {
		free(bases[rank]);
	}
}

static void
check_every_format(const struct placement *placement, size_t count)
{
	for (enum dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
		enum reduction end = dtype_is_float(dtype) ? REDUCTION_AND : REDUCTION_COUNT;

		for (enum reduction reduction = 0; reduction < end; reduction++) {
			struct call call = {.collective = COLLECTIVE_ALLREDUCE,
					    .dtype = dtype,
					    .reduction = reduction};

			for (enum wire wire = WIRE_NATIVE; wire <= WIRE_INT8; wire++) {
				if (call_fits_wire(&call, wire)) {
					check_random_inputs(
						&(struct reduce_format){dtype, reduction, wire},
						placement, count);
				}
			}
		}
	}
}

static void
test_the_best_instruction_set_is_chosen(void)
{
	const char *best = "";

	printf("instruction sets under test:");
	FOR_EACH_INSTRUCTION_SET(set)
	{
		best = instruction_sets[set];
		printf(" %s", best);
	}
	printf("\n");
	CU_ASSERT_STRING_EQUAL(reduce_init(), best);
	CU_ASSERT_FALSE(reduce_select("mmx"));
}

static void
test_every_length(void)
{
	for (size_t count = 0; count <= 330; count++) {
		check_every_format(PLACEMENT(2, 1), count);
	}
}

static void
test_every_placement(void)
{
	check_every_format(PLACEMENT(1), 2051);
	check_every_format(PLACEMENT(7), 2051);
	check_every_format(PLACEMENT(1, 1), 2051);
	check_every_format(PLACEMENT(3, 1, 4, 1, 5), 2051);
}

static void
test_the_most_inputs(void)
{
	static uint16_t ones[REDUCE_MAX_INPUTS];

	for (size_t i = 0; i < REDUCE_MAX_INPUTS; i++) {
		ones[i] = 1;
	}
	check_every_format(&(struct placement){ones, REDUCE_MAX_INPUTS}, 70);
	check_every_format(PLACEMENT(REDUCE_MAX_INPUTS), 70);
}

static void
test_every_16_bit_value(void)
{
	static uint16_t all[1 << 16];
	static uint16_t others[1 << 16];
	const void *inputs[] = {all, others};

	for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
		all[i] = (uint16_t)i;
		others[i] = (uint16_t)(i + random_below(&g_random, 1 << 13));
	}
	for (enum dtype dtype = DTYPE_F16; dtype <= DTYPE_BF16; dtype++) {
		for (enum reduction reduction = 0; reduction < REDUCTION_AND; reduction++) {
			struct reduce_format format = {dtype, reduction, WIRE_NATIVE};

			expect_reference(&format, inputs, PLACEMENT(1), ARRAY_SIZE(all));
			expect_reference(&format, inputs, PLACEMENT(1, 1), ARRAY_SIZE(all));
		}
	}
}

static void
test_every_rounding_edge_of_the_bf16_wire(void)
{
	static const uint32_t low_halves[] = {0, 1, 0x7fff, 0x8000, 0x8001, 0xffff};
	static uint32_t values[ARRAY_SIZE(low_halves) << 16];
	const struct reduce_format format = {DTYPE_F32, REDUCTION_SUM, WIRE_BF16};

	for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
		values[i] = (uint32_t)i << 16 | low_halves[i >> 16];
	}
	expect_reference(&format, (const void *[]){values}, PLACEMENT(1), ARRAY_SIZE(values));
}

/* Answers that follow from the rules, which keep the reference honest too. */
static void
test_known_answers(void)
{
	const struct {
		struct reduce_format format;
		const struct placement *placement;
		uint64_t inputs[3];
		uint64_t expected;
	} cases[] = {
		/* 2^24 + 1 + 1 depends on which ranks share a host. */
		{{DTYPE_F32, REDUCTION_SUM, WIRE_NATIVE},
		 PLACEMENT(3),
		 {0x4b800000, 0x3f800000, 0x3f800000},
		 0x4b800000},
		{{DTYPE_F32, REDUCTION_SUM, WIRE_NATIVE},
		 PLACEMENT(1, 2),
		 {0x4b800000, 0x3f800000, 0x3f800000},
		 0x4b800001},
		/* 5 / 3, which 5 * (1 / 3) misses. */
		{{DTYPE_F32, REDUCTION_AVG, WIRE_NATIVE},
		 PLACEMENT(2, 1),
		 {0x40a00000, 0, 0},
		 0x3fd55555},
		{{DTYPE_F32, REDUCTION_SUM, WIRE_NATIVE},
		 PLACEMENT(1, 1),
		 {0x7f800000, 0xff800000},
		 0x7fc00000},
		{{DTYPE_F32, REDUCTION_SUM, WIRE_NATIVE}, PLACEMENT(1), {0xff800001}, 0x7fc00000},
		{{DTYPE_F32, REDUCTION_SUM, WIRE_NATIVE},
		 PLACEMENT(1, 1),
		 {0x80000000, 0x80000000},
		 0x80000000},
		{{DTYPE_F32, REDUCTION_MIN, WIRE_NATIVE},
		 PLACEMENT(1, 1),
		 {0, 0x80000000},
		 0x80000000},
		{{DTYPE_F32, REDUCTION_MAX, WIRE_NATIVE}, PLACEMENT(1, 1), {0x80000000, 0}, 0},
		{{DTYPE_F32, REDUCTION_MAX, WIRE_NATIVE},
		 PLACEMENT(3),
		 {0, 0xffc00001, 0x7f800000},
		 0x7fc00000},
		{{DTYPE_F32, REDUCTION_SUM, WIRE_BF16},
		 PLACEMENT(1, 1),
		 {0x10000, 0x18000},
		 0x30000},
		/* 256 + 1 + 1 survives in f32, but not in a rounded partial. */
		{{DTYPE_BF16, REDUCTION_SUM, WIRE_NATIVE},
		 PLACEMENT(1, 1, 1),
		 {0x4380, 0x3f80, 0x3f80},
		 0x4381},
		{{DTYPE_BF16, REDUCTION_SUM, WIRE_NATIVE},
		 PLACEMENT(2, 1),
		 {0x4380, 0x3f80, 0x3f80},
		 0x4380},
		{{DTYPE_F16, REDUCTION_AVG, WIRE_NATIVE},
		 PLACEMENT(2, 1),
		 {0x7bff, 0x7bff, 0x7bff},
		 0x7bff},
		{{DTYPE_F16, REDUCTION_SUM, WIRE_NATIVE},
		 PLACEMENT(1, 1),
		 {0x7bff, 0x7bff},
		 0x7c00},
		{{DTYPE_F16, REDUCTION_MIN, WIRE_NATIVE},
		 PLACEMENT(1, 1),
		 {0xfc01, 0xfc00},
		 0x7e00},
		{{DTYPE_I8, REDUCTION_AVG, WIRE_NATIVE}, PLACEMENT(1, 1), {100, 101}, (uint8_t)-27},
		{{DTYPE_U8, REDUCTION_AVG, WIRE_NATIVE}, PLACEMENT(1, 1), {100, 101}, 100},
		{{DTYPE_I64, REDUCTION_SUM, WIRE_NATIVE},
		 PLACEMENT(2),
		 {INT64_MAX, 1},
		 (uint64_t)INT64_MIN},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const uint64_t *values = cases[i].inputs;
		const void *inputs[] = {&values[0], &values[1], &values[2]};

		expect_bits(&cases[i].format, inputs, cases[i].placement, &cases[i].expected, 1);
		expect_reference(&cases[i].format, inputs, cases[i].placement, 1);
	}
}

/* The largest error, as a share of the bound in docs/numerics.md. */
static double
bf16_wire_error(const struct placement *placement, enum reduction reduction)
{
	enum { COUNT = 4096, MOST_RANKS = 64 };
	static float values[MOST_RANKS][COUNT];
	static float out[COUNT];
	const void *inputs[MOST_RANKS];
	uint32_t ranks = ranks_in(placement);
	double divisor = reduction == REDUCTION_AVG ? ranks : 1;
	double worst = 0;

	for (uint32_t rank = 0; rank < ranks; rank++) {
		inputs[rank] = values[rank];
		for (size_t i = 0; i < COUNT; i++) {
			double value = ldexp(ordinary_value(), (int)(i % 120) - 60);

			values[rank][i] = (float)(i % 2 == 0 ? value : fabs(value));
		}
	}
	run_kernels(&(struct reduce_format){DTYPE_F32, reduction, WIRE_BF16}, inputs, placement,
		    out, COUNT);
	for (size_t i = 0; i < COUNT; i++) {
		double sum = 0;
		double magnitudes = 0;

		for (uint32_t rank = 0; rank < ranks; rank++) {
			sum += values[rank][i] / divisor;
			magnitudes += fabsf(values[rank][i]) / divisor;
		}
		worst = fmax(worst, fabs(out[i] - sum) / ((0x1p-7 + ranks * 0x1p-23) * magnitudes));
	}
	return worst;
}

static void
test_the_bf16_wire_keeps_its_error_bound(void)
{
	for (enum reduction reduction = REDUCTION_SUM; reduction <= REDUCTION_AVG; reduction++) {
		double two_hosts = bf16_wire_error(PLACEMENT(1, 1), reduction);

		CU_ASSERT(two_hosts > 0.5 && two_hosts <= 1);
		CU_ASSERT(bf16_wire_error(PLACEMENT(3, 1, 2), reduction) <= 1);
		CU_ASSERT(bf16_wire_error(PLACEMENT(8, 8, 8, 8, 8, 8, 8, 8), reduction) <= 1);
	}
}

/* The worst error, as a share of the documented bound. GCC 12 crashes on fmax() here for arm64. */
static double
int8_wire_error(const struct placement *placement, enum reduction reduction)
{
	enum { RUNS = 120, MOST_RANKS = 64 };
	static float values[MOST_RANKS][RUNS][INT8_RUN], out[RUNS][INT8_RUN];
	const void *inputs[MOST_RANKS];
	uint32_t ranks = ranks_in(placement);
	double divisor = reduction == REDUCTION_AVG ? ranks : 1, worst = 0;

	for (uint32_t rank = 0; rank < ranks; rank++) {
		inputs[rank] = values[rank];
		for (size_t i = 0; i < (size_t)RUNS * INT8_RUN; i++) {
			int run = (int)(i / INT8_RUN);
			double value = ldexp(ordinary_value(), run - 60);

			values[rank][run][i % INT8_RUN] =
				(float)(run % 2 == 0 ? value : fabs(value));
		}
	}
	run_kernels(&(struct reduce_format){DTYPE_F32, reduction, WIRE_INT8}, inputs, placement,
		    out, (size_t)RUNS * INT8_RUN);
	for (size_t run = 0; run < RUNS; run++) {
		double sums[INT8_RUN] = {0}, peaks = 0;

		for (uint32_t rank = 0; rank < ranks; rank++) {
			double peak = 0;

			for (size_t i = 0; i < INT8_RUN; i++) {
				sums[i] += values[rank][run][i] / divisor;
				peak = MAX(peak, fabsf(values[rank][run][i]) / divisor);
			}
			peaks += peak;
		}
		for (size_t i = 0; i < INT8_RUN; i++) {
			worst = MAX(worst, fabs(out[run][i] - sums[i]) /
						   ((1.0 / 120 + ranks * 0x1p-23) * peaks));
		}
	}
	return worst;
}

static void
test_the_int8_wire_keeps_its_error_bound(void)
{
	for (enum reduction reduction = REDUCTION_SUM; reduction <= REDUCTION_AVG; reduction++) {
		double two_hosts = int8_wire_error(PLACEMENT(1, 1), reduction);

		CU_ASSERT(two_hosts > 0.5 && two_hosts <= 1);
		CU_ASSERT(int8_wire_error(PLACEMENT(3, 1, 2), reduction) <= 1);
		CU_ASSERT(int8_wire_error(PLACEMENT(8, 8, 8, 8, 8, 8, 8, 8), reduction) <= 1);
	}
}

static void
test_special_values_cross_the_int8_wire_and_spare_their_neighbours(void)
{
	const float one[] = {NAN, INFINITY, -INFINITY, INFINITY, 126, -63};
	const float other[] = {1, 1, 1, -INFINITY, 126, -1};
	const float expected[] = {NAN, INFINITY, -INFINITY, NAN, 252, -64};

	expect_bits(&(struct reduce_format){DTYPE_F32, REDUCTION_SUM, WIRE_INT8},
		    (const void *[]){one, other}, PLACEMENT(1, 1), expected, ARRAY_SIZE(expected));
}

static void
test_any_set_bit_is_seen(void)
{
	FOR_EACH_INSTRUCTION_SET(set)
	{
		for (size_t bytes = 0; bytes < 600; bytes++) {
			struct fenced buffer = fenced_new(bytes);
			size_t missed = 0;

			memset(buffer.data, 0, bytes);
			CU_ASSERT(reduce_is_zero(buffer.data, bytes));
			for (size_t i = 0; i < bytes; i++) {
				buffer.data[i] = (uint8_t)(1 << (i + bytes) % 8);
				missed += reduce_is_zero(buffer.data, bytes);
				buffer.data[i] = 0;
			}
			CU_ASSERT_EQUAL(missed, 0);
			fenced_free(&buffer);
		}
	}
}

static void
test_streamed_copies_are_exact(void)
{
	uint8_t data[1000];

	for (size_t i = 0; i < sizeof(data); i++) {
		data[i] = (uint8_t)random_next(&g_random);
	}
	FOR_EACH_INSTRUCTION_SET(set)
	{
		for (size_t bytes = 0; bytes < sizeof(data); bytes++) {
			struct fenced out = fenced_new(bytes);
			const uint8_t *source = data + sizeof(data) - bytes;

			reduce_stream_copy(out.data, source, bytes);
			reduce_stream_fence();
			CU_ASSERT_EQUAL(memcmp(out.data, source, bytes), 0);
			fenced_free(&out);
		}
	}
}

RUN_TESTS(TEST(test_the_best_instruction_set_is_chosen), TEST(test_every_length),
	  TEST(test_every_placement), TEST(test_the_most_inputs), TEST(test_every_16_bit_value),
	  TEST(test_every_rounding_edge_of_the_bf16_wire), TEST(test_known_answers),
	  TEST(test_the_bf16_wire_keeps_its_error_bound),
	  TEST(test_the_int8_wire_keeps_its_error_bound),
	  TEST(test_special_values_cross_the_int8_wire_and_spare_their_neighbours),
	  TEST(test_any_set_bit_is_seen), TEST(test_streamed_copies_are_exact))
