/* SPDX-License-Identifier: Apache-2.0 */
/* The packing kernels, against docs/protocol.md's format written out a bit at a time. */
#include "kernels.h"
#include "reduce/pack.h"

#define RUN 64
#define MAX_COUNT 700
#define MAX_PACKED (8 * MAX_COUNT)

static const enum dtype dtypes[] = {DTYPE_F32, DTYPE_BF16, DTYPE_F16};

struct writer {
	uint8_t bytes[MAX_PACKED];
	size_t used;
	size_t positions;
};

static void
put(struct writer *writer, size_t byte)
{
	writer->bytes[writer->used++] = (uint8_t)byte;
}

static void
put_plane(struct writer *writer, const uint32_t *fields, unsigned bit)
{
	for (size_t first = 0; first < writer->positions; first += 8) {
		uint32_t byte = 0;

		for (size_t p = first; p < MIN(first + 8, writer->positions); p++) {
			byte |= (fields[p] >> bit & 1) << (p - first);
		}
		put(writer, byte);
	}
}

static uint32_t
put_exponents(struct writer *writer, const uint32_t *exponents)
{
	uint32_t highest = 0, between = 0, offsets[RUN] = {0}, planes;

	for (size_t p = 0; p < writer->positions; p++) {
		highest = MAX(highest, exponents[p]);
	}
	for (size_t p = 0; p < writer->positions; p++) {
		between += highest - exponents[p] >= 7 && highest - exponents[p] < 15;
	}
	planes = between > howmany(writer->positions, 8) ? 4 : 3;
	put(writer, highest);
	for (size_t p = 0; p < writer->positions; p++) {
		offsets[p] = MIN(highest - exponents[p], (1U << planes) - 1);
	}
	for (unsigned bit = 0; bit < planes; bit++) {
		put_plane(writer, offsets, bit);
	}
	for (size_t p = 0; p < writer->positions; p++) {
		if (offsets[p] == (1U << planes) - 1) {
			put(writer, exponents[p]);
		}
	}
	return planes == 4 ? 0x10 : 0;
}

static size_t
count_beyond(const struct writer *writer, const uint32_t *lows, uint32_t planes)
{
	size_t count = 0;

	for (size_t p = 0; p < writer->positions; p++) {
		count += (lows[p] & 0xffffU >> planes) != 0;
	}
	return count;
}

static uint32_t
put_low_bits(struct writer *writer, const uint32_t *lows)
{
	size_t plane_bytes = howmany(writer->positions, 8), patches;
	uint32_t planes = 0;

	if (3 * count_beyond(writer, lows, 8) >= writer->positions) {
		for (size_t p = 0; p < 2 * writer->positions; p++) {
			put(writer,
			    p < writer->positions ? lows[p] : lows[p - writer->positions] >> 8);
		}
		return 0x0f;
	}
	for (uint32_t other = 1; other <= 8; other++) {
		if (other * plane_bytes + 3 * count_beyond(writer, lows, other) <
		    planes * plane_bytes + 3 * count_beyond(writer, lows, planes)) {
			planes = other;
		}
	}
	for (unsigned i = 0; i < planes; i++) {
		put_plane(writer, lows, 15 - i);
	}
	patches = count_beyond(writer, lows, planes);
	if (patches > 0) {
		put(writer, patches);
	}
	for (size_t p = 0; p < writer->positions; p++) {
		if ((lows[p] & 0xffffU >> planes) != 0) {
			put(writer, p);
			put(writer, lows[p]);
			put(writer, lows[p] >> 8);
		}
	}
	return planes | (patches > 0 ? 0x20 : 0);
}

static void
put_run(struct writer *writer, enum dtype dtype, const uint8_t *values, size_t count)
{
	size_t width = dtype_bytes(dtype), row_values = howmany(count, width), start = writer->used;
	uint32_t tops[RUN], exponents[RUN], lows[RUN], merged = 0, mode;

	writer->positions = row_values * width;
	for (size_t p = 0; p < writer->positions; p++) {
		size_t index = p % width * row_values + p / width;
		uint32_t value = 0;

		if (index < count) {
			memcpy(&value, values + index * width, width);
		}
		merged |= value;
		tops[p] = width == 4 ? value >> 16 : value;
		lows[p] = width == 4 ? value & 0xffff : 0;
		exponents[p] = (tops[p] & 0x7fff) >> (dtype == DTYPE_F16 ? 10 : 7);
	}
	put(writer, 0x40);
	if (merged == 0) {
		return;
	}
	for (size_t p = 0; p < writer->positions; p++) {
		put(writer, tops[p] << 1 | tops[p] >> 15);
	}
	for (unsigned bit = 7; dtype == DTYPE_F16 && bit < 10; bit++) {
		put_plane(writer, tops, bit);
	}
	mode = put_exponents(writer, exponents);
	mode |= put_low_bits(writer, lows);
	writer->bytes[start] = (uint8_t)mode;
}

/* Returns the packed length. */
static size_t
check(enum dtype dtype, const void *values, size_t count)
{
	size_t bytes = count * dtype_bytes(dtype);
	struct writer expected = {.used = 0};

	for (size_t first = 0; first < count; first += RUN) {
		put_run(&expected, dtype, (const uint8_t *)values + first * dtype_bytes(dtype),
			MIN(RUN, count - first));
	}
	FOR_EACH_INSTRUCTION_SET(set)
	{
		struct fenced packed = fenced_new(expected.used + PACK_SLACK_BYTES),
			      out = fenced_new(bytes);

		CU_ASSERT_EQUAL(pack_values(dtype, values, count, packed.data, expected.used - 1),
				0);
		CU_ASSERT_EQUAL(pack_values(dtype, values, count, packed.data, expected.used),
				expected.used);
		CU_ASSERT_EQUAL(memcmp(packed.data, expected.bytes, expected.used), 0);
		CU_ASSERT(!unpack_values(dtype, packed.data, expected.used - 1, out.data, count));
		CU_ASSERT(!unpack_values(dtype, packed.data, expected.used + 1, out.data, count));
		CU_ASSERT(unpack_values(dtype, packed.data, expected.used, out.data, count));
		CU_ASSERT_EQUAL(memcmp(out.data, values, bytes), 0);
		fenced_free(&packed);
		fenced_free(&out);
	}
	return expected.used;
}

struct recipe {
	uint32_t spread;	  /* of the exponents */
	uint32_t low_bits;	  /* of an f32 that are usually set */
	uint32_t outlier_percent; /* any bits, or a special value */
};

static uint32_t
draw_f32(struct recipe recipe, uint32_t base)
{
	uint32_t any = (uint32_t)random_next(&g_random);
	uint32_t exponent = (base - random_below(&g_random, recipe.spread)) & 0xff;

	if (random_chance(&g_random, recipe.outlier_percent)) {
		/* Zero, a subnormal, infinity, or a quiet or signalling NaN, of either sign. */
		return RANDOM_PICK(&g_random, any, 0, any & 0x7fffff, 1, 0x7f800000,
				   any | 0x7fc00000, 0x7f800001) ^
		       (any & 1) << 31;
	}
	return (any & 0x807fffff & ~(0xffffU >> recipe.low_bits)) | exponent << 23;
}

static void
fill(enum dtype dtype, struct recipe recipe, uint8_t *values, size_t count)
{
	uint32_t base = random_below(&g_random, 256);

	for (size_t i = 0; i < count; i++) {
		uint32_t value = draw_f32(recipe, base);

		if (dtype == DTYPE_F16) {
			value = (value & 0x80000000) | (value << 3 & 0x7fffffff);
		}
		value >>= 32 - 8 * dtype_bytes(dtype);
		memcpy(values + i * dtype_bytes(dtype), &value, dtype_bytes(dtype));
	}
}

static void
test_every_length_and_kind_of_data(void)
{
	for (size_t round = 0; round < 4 * (size_t)MAX_COUNT; round++) {
		struct recipe recipe = {RANDOM_PICK(&g_random, 1, 6, 9, 14, 20, 256),
					random_below(&g_random, 17),
					RANDOM_PICK(&g_random, 0, 0, 2, 10, 40, 100)};
		enum dtype dtype = dtypes[round / MAX_COUNT % ARRAY_SIZE(dtypes)];
		size_t count = 1 + round % MAX_COUNT, bytes = count * dtype_bytes(dtype);
		uint8_t *values = malloc(bytes);

		fill(dtype, recipe, values, count);
		memset(values, 0,
		       random_chance(&g_random, 20) ? random_below(&g_random, bytes + 1) : 0);
		check(dtype, values, count);
		free(values);
	}
}

static void
test_every_16_bit_value_at_any_place(void)
{
	uint16_t values[512];

	for (uint32_t first = 0; first <= UINT16_MAX; first += ARRAY_SIZE(values)) {
		for (uint32_t i = 0; i < ARRAY_SIZE(values); i++) {
			values[i] = (uint16_t)((first + i) * 40503); /* odd, so none is missed */
		}
		for (size_t i = 0; i < ARRAY_SIZE(dtypes); i++) {
			check(dtypes[i], values, sizeof(values) / dtype_bytes(dtypes[i]));
		}
	}
}

static void
test_sizes(void)
{
	uint32_t values[RUN] = {0};

	CU_ASSERT_EQUAL(check(DTYPE_F32, values, RUN), 1);
	fill(DTYPE_F32, (struct recipe){7, 0, 0}, (uint8_t *)values, RUN);
	for (size_t i = 0; i < RUN; i++) {
		values[i] = (values[i] & 0x81ff0000) | 0x3e000000;
	}
	CU_ASSERT_EQUAL(check(DTYPE_F32, values, RUN), 2 + 64 + 24);
	values[5] = 0; /* a stray zero costs a byte, and a stray fraction four */
	values[9] |= 1;
	CU_ASSERT_EQUAL(check(DTYPE_F32, values, RUN), 2 + 64 + 24 + 1 + 4);
}

/* The same values on every instruction set, and no write outside the output. */
static void
test_any_bytes_unpack_safely(void)
{
	for (size_t round = 0; round < 3000; round++) {
		enum dtype dtype = dtypes[round % ARRAY_SIZE(dtypes)];
		size_t count = random_between(&g_random, 1, 200),
		       bytes = random_below(&g_random, 900);
		uint8_t *packed = malloc(bytes + PACK_SLACK_BYTES), first[200 * sizeof(float)];

		for (size_t i = 0; i < bytes + PACK_SLACK_BYTES; i++) {
			packed[i] =
				(uint8_t)(random_next(&g_random) & (round % 2 == 0 ? 0xbf : 0xff));
		}
		FOR_EACH_INSTRUCTION_SET(set)
		{
			struct fenced out = fenced_new(count * dtype_bytes(dtype));

			unpack_values(dtype, packed, bytes, out.data, count);
			CU_ASSERT(set == 0 || memcmp(first, out.data, out.bytes) == 0);
			memcpy(first, out.data, out.bytes);
			fenced_free(&out);
		}
		free(packed);
	}
}

RUN_TESTS(TEST(test_every_length_and_kind_of_data), TEST(test_every_16_bit_value_at_any_place),
	  TEST(test_sizes), TEST(test_any_bytes_unpack_safely))
