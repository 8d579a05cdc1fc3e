/* SPDX-License-Identifier: Apache-2.0 */
/* Moves vectors between memory and the form in which elements.h computes. */
#pragma once

#include "reduce/elements.h"

/* Elements [first, first + lanes) of an array; lanes beyond are zero. */
INLINE bits
load(enum dtype dtype, const void *array, size_t first, size_t lanes)
{
	const char *data = (const char *)array + first * dtype_bytes(dtype);
	halves narrow = {0};
	bits value = {0};

	if (!is_half(dtype)) {
		memcpy(&value, data, lanes * dtype_bytes(dtype));
		return value;
	}
	memcpy(&narrow, data, lanes * dtype_bytes(dtype));
	return dtype == DTYPE_F16 ? (bits)F32_FROM_F16(narrow) : (bits)WIDEN(narrow) << 16;
}

INLINE void
store(enum dtype dtype, void *array, size_t first, size_t lanes, bits value)
{
	char *data = (char *)array + first * dtype_bytes(dtype);
	halves narrow;

	if (!is_half(dtype)) {
		memcpy(data, &value, lanes * dtype_bytes(dtype));
		return;
	}
	narrow = dtype == DTYPE_F16 ? (halves)F16_FROM_F32((f32s)value)
				    : (halves)NARROW(round_off(value, 16));
	memcpy(data, &narrow, lanes * dtype_bytes(dtype));
}
