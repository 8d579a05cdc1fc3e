/* SPDX-License-Identifier: Apache-2.0 */
#include "number.h"

#include <math.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an element is a word's first bytes");

struct float_format {
	unsigned fraction_bits;
	unsigned sign_bit;
	int bias;
};

static struct float_format
format_of(const struct type *type)
{
	unsigned exponent_bits = 8 * type->bytes - type->precision;

	return (struct float_format){type->precision - 1, 8 * type->bytes - 1,
				     (1 << (exponent_bits - 1)) - 1};
}

static uint64_t
infinity_of(struct float_format format)
{
	return (uint64_t)(2 * format.bias + 1) << format.fraction_bits;
}

void
number_store_float(const struct type *type, double value, void *element)
{
	struct float_format format = format_of(type);
	uint64_t bits = infinity_of(format);

	if (isnan(value)) {
		bits |= UINT64_C(1) << (format.fraction_bits - 1);
	} else if (fabs(value) < ldexp(2, format.bias)) {
		/* Subnormals have the scale of the smallest normal number. */
		int exponent = ilogb(fmax(fabs(value), ldexp(2, -format.bias)));
		double significand = ldexp(fabs(value), (int)format.fraction_bits - exponent);

		/* The significand's leading bit adds one to the exponent. */
		bits = ((uint64_t)(exponent + format.bias - 1) << format.fraction_bits) +
		       (uint64_t)nearbyint(significand);
	}
	bits |= (uint64_t)(signbit(value) && !isnan(value)) << format.sign_bit;
	memcpy(element, &bits, type->bytes);
}

double
number_load_float(const struct type *type, const void *element)
{
	struct float_format format = format_of(type);
	uint64_t leading_bit = UINT64_C(1) << format.fraction_bits;
	uint64_t sign = UINT64_C(1) << format.sign_bit;
	uint64_t bits = 0;

	memcpy(&bits, element, type->bytes);
	/* The short way, for the types of the int8 wire, on which every element is loaded. */
	if (type->id == SML_F32 || type->id == SML_BF16) {
		union {
			uint32_t word;
			float value;
		} single = {(uint32_t)(bits << (32 - 8 * type->bytes))};

		return single.value;
	}

	int exponent = (int)((bits & ~sign) >> format.fraction_bits);
	uint64_t fraction = bits & (leading_bit - 1);
	uint64_t significand = exponent > 0 ? fraction | leading_bit : 2 * fraction;
	double size =
		ldexp((double)significand, exponent - format.bias - (int)format.fraction_bits);

	if ((bits & ~sign) >= infinity_of(format))
		size = fraction == 0 ? INFINITY : NAN;
	return (bits & sign) != 0 ? -size : size;
}

double
number_round(const struct type *type, double value)
{
	uint64_t element;

	number_store_float(type, value, &element);
	return number_load_float(type, &element);
}

int64_t
number_wrap_integer(const struct type *type, uint64_t bits)
{
	unsigned unused = 64 - 8 * type->bytes;

	return type->is_signed ? (int64_t)(bits << unused) >> unused
			       : (int64_t)(bits << unused >> unused);
}

void
number_store_integer(const struct type *type, int64_t value, void *element)
{
	memcpy(element, &value, type->bytes);
}
