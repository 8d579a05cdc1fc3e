/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The packing kernels, from an instruction set's TOP_BITS (one bit from each byte), SPREAD_BITS (a
 * byte of ones for each set bit), MAX_BYTES (of two vectors) and MAX_BYTE (of one).
 *
 * A run of 64 values lies in two or four rows of 64 bytes. Transposing the rows within each value's
 * own width gives one row for each byte of a value, without any shuffle. So the value at position p
 * of such a row is number p / width of row p % width, whatever the size of the vectors.
 */
#pragma once

#include "reduce/elements.h"
#include "reduce/pack.h"
#include "util/util.h"

#define RUN 64
#define PARTS (RUN / VECTOR_BYTES)
#define EACH_PART(p) _Pragma("GCC unroll 4") for (size_t p = 0; (p) < PARTS; (p)++)

/* A run's first byte. */
#define MODE_PLANES 0x0f /* of the middle bytes */
#define MODE_WHOLE 0x0f	 /* in place of that number: the low 16 bits go as they are */
#define MODE_WIDE 0x10	 /* four planes of exponent offsets, not three */
#define MODE_PATCHES 0x20
#define MODE_ZERO 0x40 /* nothing follows */

#define PATCH_BYTES 3
#define F16_EXTRA_BITS 3
/* Most runs have no more than this, and a fixed number of steps costs no misprediction. */
#define USUAL_OUTLIERS 4

typedef VECTOR_OF(uint16_t) u16s;

struct row {
	u8s part[PARTS];
};

/* The last run of a block may be short. Its rows are then padded with zeros. */
struct run_shape {
	size_t width;	    /* of a value, which is also the number of rows */
	size_t positions;   /* a multiple of the width */
	size_t plane_bytes; /* of one bit for each position */
	uint64_t valid;
};

INLINE struct run_shape
shape_of(enum dtype dtype, size_t count)
{
	size_t width = is_half(dtype) ? 2 : 4, positions = roundup(count, width);

	return (struct run_shape){width, positions, howmany(positions, 8),
				  UINT64_MAX >> (RUN - positions)};
}

INLINE struct row
row_load(const uint8_t *from)
{
	struct row row;

	EACH_PART(p) memcpy(&row.part[p], from + p * VECTOR_BYTES, VECTOR_BYTES);
	return row;
}

INLINE void
row_store(uint8_t *to, struct row row)
{
	EACH_PART(p) memcpy(to + p * VECTOR_BYTES, &row.part[p], VECTOR_BYTES);
}

/* Each of these two is its own inverse. */
INLINE void
transpose_halves(struct row *one, struct row *other)
{
	EACH_PART(p)
	{
		u32s a = (u32s)one->part[p], b = (u32s)other->part[p];

		one->part[p] = (u8s)((a & 0xffff) | b << 16);
		other->part[p] = (u8s)(a >> 16 | (b & 0xffff0000));
	}
}

INLINE void
transpose_bytes(struct row *one, struct row *other)
{
	EACH_PART(p)
	{
		u16s a = (u16s)one->part[p], b = (u16s)other->part[p];

		one->part[p] = (u8s)((a & 0xff) | b << 8);
		other->part[p] = (u8s)(a >> 8 | (b & 0xff00));
	}
}

/* By one bit, this moves the sign to the bottom and leaves the exponent at the top. */
INLINE void
rotate_halves(struct row *row, unsigned left)
{
	EACH_PART(p)
	row->part[p] = (u8s)((u16s)row->part[p] << left | (u16s)row->part[p] >> (16 - left));
}

/* Bit `bit` of every byte. */
INLINE uint64_t
plane_of(struct row row, unsigned bit)
{
	uint64_t plane = 0;

	EACH_PART(p)
	plane |= (uint64_t)TOP_BITS((u8s)((u16s)row.part[p] << (7 - bit))) << p * VECTOR_BYTES;
	return plane;
}

INLINE uint64_t
at_least(struct row row, uint8_t floor)
{
	uint64_t plane = 0;

	EACH_PART(p) plane |= (uint64_t)TOP_BITS((u8s)(row.part[p] >= floor)) << p * VECTOR_BYTES;
	return plane;
}

INLINE void
add_plane(struct row *row, uint64_t plane, uint8_t weight)
{
	EACH_PART(p) row->part[p] |= (u8s)SPREAD_BITS(plane >> p * VECTOR_BYTES) & weight;
}

INLINE bool
any_set(struct row one, struct row other)
{
	u8s merged = {0};

	EACH_PART(p) merged |= one.part[p] | other.part[p];
	return ANY_SET(merged);
}

INLINE uint64_t
load_plane(const uint8_t *from)
{
	uint64_t plane;

	memcpy(&plane, from, sizeof(plane));
	return plane;
}

/* 63 for an empty plane. */
INLINE size_t
first_position(uint64_t plane)
{
	return (size_t)__builtin_ctzll(plane | UINT64_C(1) << 63);
}

/* Of the value at a position, from the start of the rows. */
INLINE size_t
value_offset(struct run_shape shape, size_t position)
{
	return position % shape.width * RUN + position / shape.width * shape.width;
}

/* ---- Packing. Each step may write past its end, and returns where the next one starts. ---- */

/* Offsets from the largest exponent. The highest offset says that the exponent itself follows. */
INLINE uint8_t *
pack_exponents(struct run_shape shape, struct row exponents, uint8_t *mode, uint8_t *out)
{
	u8s highest = exponents.part[0];
	uint64_t escapes, wide_escapes;
	uint8_t listed[RUN], *end;
	struct row offsets;
	bool wide;

	EACH_PART(p) highest = (u8s)MAX_BYTES(highest, exponents.part[p]);
	*out = MAX_BYTE(highest);
	EACH_PART(p) offsets.part[p] = *out - exponents.part[p];
	out++;
	escapes = at_least(offsets, 7) & shape.valid;
	wide_escapes = at_least(offsets, 15) & shape.valid;
	wide = (size_t)__builtin_popcountll(escapes & ~wide_escapes) > shape.plane_bytes;
	escapes = wide ? wide_escapes : escapes;
	*mode |= wide * MODE_WIDE;
	UNROLLED
	for (unsigned bit = 0; bit < 4; bit++) {
		uint64_t plane = (plane_of(offsets, bit) | escapes) & shape.valid;

		memcpy(out + bit * shape.plane_bytes, &plane, sizeof(plane));
	}
	out += (3 + wide) * shape.plane_bytes;
	end = out + __builtin_popcountll(escapes);
	row_store(listed, exponents);
	do {
		UNROLLED
		for (size_t i = 0; i < USUAL_OUTLIERS; i++, escapes &= escapes - 1) {
			*out++ = listed[first_position(escapes)];
		}
	} while (escapes != 0);
	return end;
}

/* The middle bytes' top planes, as many as is cheapest, and a patch for each value with more. */
INLINE uint8_t *
pack_low_bits(struct run_shape shape, const uint8_t *rows, struct row middle, uint64_t has_bottom,
	      uint8_t *mode, uint8_t *out)
{
	size_t best = SIZE_MAX, planes;
	uint64_t beyond[9], patches;
	uint8_t *end;

	beyond[8] = has_bottom;
	_Pragma("GCC unroll 8") for (size_t i = 0; i < 8; i++)
	{
		beyond[i] = plane_of(middle, 7 - i);
		memcpy(out + i * shape.plane_bytes, &beyond[i], sizeof(beyond[i]));
	}
	_Pragma("GCC unroll 9") for (size_t i = 9; i-- > 0;)
	{
		beyond[i] |= beyond[MIN(i + 1, 8)];
		best = MIN(best, (i * shape.plane_bytes +
				  PATCH_BYTES * (size_t)__builtin_popcountll(beyond[i]))
						 << 4 |
					 i);
	}
	planes = best & MODE_PLANES;
	patches = beyond[planes];
	out += planes * shape.plane_bytes;
	*mode |= planes | (patches != 0) * MODE_PATCHES;
	*out = (uint8_t)__builtin_popcountll(patches);
	end = out + (patches != 0) + PATCH_BYTES * (size_t)*out;
	out++;
	do {
		UNROLLED
		for (size_t i = 0; i < USUAL_OUTLIERS;
		     i++, patches &= patches - 1, out += PATCH_BYTES) {
			*out = (uint8_t)first_position(patches);
			memcpy(out + 1, rows + value_offset(shape, first_position(patches)), 2);
		}
	} while (patches != 0);
	return end;
}

INLINE uint8_t *
pack_run(enum dtype dtype, struct run_shape shape, const uint8_t *rows, uint8_t *out)
{
	struct row fractions = row_load(rows + (shape.width - 2) * RUN);
	struct row exponents = row_load(rows + (shape.width - 1) * RUN);
	struct row bottom = {0}, middle = {0};
	uint8_t mode = 0, *start = out++;
	uint64_t has_bottom;

	if (dtype == DTYPE_F32) {
		bottom = row_load(rows);
		middle = row_load(rows + RUN);
		transpose_halves(&bottom, &fractions);
		transpose_halves(&middle, &exponents);
	}
	if (!any_set(fractions, exponents) && !any_set(bottom, middle)) {
		*start = MODE_ZERO;
		return out;
	}
	rotate_halves(&fractions, 1);
	rotate_halves(&exponents, 1);
	transpose_bytes(&fractions, &exponents);
	row_store(out, fractions);
	out += shape.positions;
	if (dtype == DTYPE_F16) {
		for (unsigned bit = 0; bit < F16_EXTRA_BITS; bit++, out += shape.plane_bytes) {
			uint64_t plane = plane_of(exponents, bit);

			memcpy(out, &plane, sizeof(plane));
		}
		EACH_PART(p)
		exponents.part[p] = (u8s)((u16s)exponents.part[p] >> F16_EXTRA_BITS) & 0x1f;
	}
	out = pack_exponents(shape, exponents, &mode, out);
	if (any_set(bottom, middle)) {
		transpose_bytes(&bottom, &middle);
		has_bottom = at_least(bottom, 1);
		if (PATCH_BYTES * (size_t)__builtin_popcountll(has_bottom) >= shape.positions) {
			row_store(out, bottom);
			row_store(out + shape.positions, middle);
			out += 2 * shape.positions;
			mode |= MODE_WHOLE;
		} else {
			out = pack_low_bits(shape, rows, middle, has_bottom, &mode, out);
		}
	}
	*start = mode;
	return out;
}

INLINE size_t
pack_as(enum dtype dtype, const uint8_t *values, size_t count, uint8_t *start, size_t most_bytes)
{
	const struct run_shape whole = shape_of(dtype, RUN);
	uint8_t *out = start;

	for (; count >= RUN && out <= start + most_bytes;
	     count -= RUN, values += whole.width * RUN) {
		out = pack_run(dtype, whole, values, out);
	}
	if (count > 0 && out <= start + most_bytes) {
		struct run_shape shape = shape_of(dtype, count);
		uint8_t rows[4 * RUN] = {0};
		size_t left = count * shape.width;

		for (size_t row = 0; left > 0; row++, left -= MIN(left, shape.positions)) {
			memcpy(rows + row * RUN, values + row * shape.positions,
			       MIN(left, shape.positions));
		}
		out = pack_run(dtype, shape, rows, out);
	}
	return out <= start + most_bytes ? (size_t)(out - start) : 0;
}

static TARGET size_t
pack(enum dtype dtype, const void *values, size_t count, uint8_t *out, size_t most_bytes)
{
	return dtype == DTYPE_F32    ? pack_as(DTYPE_F32, values, count, out, most_bytes)
	       : dtype == DTYPE_BF16 ? pack_as(DTYPE_BF16, values, count, out, most_bytes)
				     : pack_as(DTYPE_F16, values, count, out, most_bytes);
}

/* ---- Unpacking. Outliers are put into the finished rows, which stalls no vector load. ---- */

INLINE void
set_exponents(enum dtype dtype, struct run_shape shape, uint64_t escapes, const uint8_t *listed,
	      uint8_t *rows)
{
	const unsigned shift = dtype == DTYPE_F16 ? 10 : 7;
	const uint16_t field = dtype == DTYPE_F16 ? 0x7c00 : 0x7f80;
	uint8_t unused[2] = {0};

	do {
		UNROLLED
		for (size_t i = 0; i < USUAL_OUTLIERS; i++, escapes &= escapes - 1) {
			uint8_t *value = rows + value_offset(shape, first_position(escapes));
			uint8_t *place = escapes != 0 ? value + shape.width - 2 : unused;
			uint16_t top;

			memcpy(&top, place, sizeof(top));
			top = (top & ~field) | (*listed++ << shift & field);
			memcpy(place, &top, sizeof(top));
		}
	} while (escapes != 0);
}

INLINE void
apply_patches(struct run_shape shape, const uint8_t *patch, size_t count, uint8_t *rows)
{
	for (; count > 0; count--, patch += PATCH_BYTES) {
		memcpy(rows + value_offset(shape, *patch % RUN), patch + 1, 2);
	}
}

/* Reads at most PACK_SLACK_BYTES, whatever they hold. */
INLINE const uint8_t *
unpack_run(enum dtype dtype, struct run_shape shape, const uint8_t *in, uint8_t *rows)
{
	struct row fractions, exponents = {0}, extra = {0}, bottom = {0}, middle = {0};
	const uint8_t mode = *in++, *listed;
	const size_t planes = mode & MODE_PLANES;
	uint64_t escapes = shape.valid;
	uint8_t highest;

	if (mode & MODE_ZERO) {
		memset(rows, 0, shape.width * RUN);
		return in;
	}
	fractions = row_load(in);
	in += shape.positions;
	for (unsigned bit = 0; dtype == DTYPE_F16 && bit < F16_EXTRA_BITS;
	     bit++, in += shape.plane_bytes) {
		add_plane(&extra, load_plane(in), (uint8_t)(1U << bit));
	}
	highest = *in++;
	UNROLLED
	for (unsigned bit = 0; bit < 4; bit++) {
		uint64_t plane = load_plane(in + bit * shape.plane_bytes);
		uint64_t used = bit < 3 ? UINT64_MAX : -(uint64_t)((mode & MODE_WIDE) != 0);

		add_plane(&exponents, plane & used, (uint8_t)(1U << bit));
		escapes &= plane | ~used;
	}
	listed = in + (3 + ((mode & MODE_WIDE) != 0)) * shape.plane_bytes;
	in = listed + __builtin_popcountll(escapes);
	EACH_PART(p)
	{
		u8s exponent = highest - exponents.part[p];

		exponents.part[p] =
			dtype == DTYPE_F16
				? (u8s)((u16s)(exponent & 0x1f) << F16_EXTRA_BITS) | extra.part[p]
				: exponent;
	}
	transpose_bytes(&fractions, &exponents);
	rotate_halves(&fractions, 15);
	rotate_halves(&exponents, 15);
	if (dtype == DTYPE_F32) {
		if (planes == MODE_WHOLE) {
			bottom = row_load(in);
			middle = row_load(in + shape.positions);
			in += 2 * shape.positions;
		}
		for (size_t i = 0; i < planes && planes <= 8; i++, in += shape.plane_bytes) {
			add_plane(&middle, load_plane(in), (uint8_t)(0x80 >> i));
		}
		transpose_bytes(&bottom, &middle);
		transpose_halves(&bottom, &fractions);
		transpose_halves(&middle, &exponents);
		row_store(rows, bottom);
		row_store(rows + RUN, middle);
	}
	row_store(rows + (shape.width - 2) * RUN, fractions);
	row_store(rows + (shape.width - 1) * RUN, exponents);
	set_exponents(dtype, shape, escapes, listed, rows);
	if (dtype == DTYPE_F32 && mode & MODE_PATCHES) {
		size_t count = MIN(*in, RUN);

		apply_patches(shape, in + 1, count, rows);
		in += 1 + count * PATCH_BYTES;
	}
	return in;
}

INLINE bool
unpack_as(enum dtype dtype, const uint8_t *in, size_t bytes, uint8_t *out, size_t count)
{
	const struct run_shape whole = shape_of(dtype, RUN);
	const uint8_t *end = in + bytes;

	for (; count >= RUN && in < end; count -= RUN, out += whole.width * RUN) {
		in = unpack_run(dtype, whole, in, out);
	}
	if (count > 0 && in < end) {
		struct run_shape shape = shape_of(dtype, count);
		size_t left = count * shape.width;
		uint8_t rows[4 * RUN];

		in = unpack_run(dtype, shape, in, rows);
		for (size_t row = 0; left > 0; row++, left -= MIN(left, shape.positions)) {
			memcpy(out + row * shape.positions, rows + row * RUN,
			       MIN(left, shape.positions));
		}
		count = 0;
	}
	return count == 0 && in == end;
}

static TARGET bool
unpack(enum dtype dtype, const uint8_t *packed, size_t bytes, void *out, size_t count)
{
	return dtype == DTYPE_F32    ? unpack_as(DTYPE_F32, packed, bytes, out, count)
	       : dtype == DTYPE_BF16 ? unpack_as(DTYPE_BF16, packed, bytes, out, count)
				     : unpack_as(DTYPE_F16, packed, bytes, out, count);
}
