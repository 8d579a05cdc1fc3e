/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 * Reads decimal digits, and returns what follows them; NULL if there are none or too many.
 * strtoull() takes signs and spaces, and needs glibc 2.38 when it is built there.
 */
static inline const char *
parse_digits(const char *text, uint64_t *value)
{
	const char *at = text;

	for (*value = 0; *at >= '0' && *at <= '9'; at++) {
		if (__builtin_mul_overflow(*value, 10, value) ||
		    __builtin_add_overflow(*value, *at - '0', value)) {
			return NULL;
		}
	}
	return at > text ? at : NULL;
}

/* Whether the whole text is a number from low to high. */
static inline bool
parse_between(const char *text, uint64_t low, uint64_t high, uint64_t *value)
{
	const char *end = parse_digits(text, value);

	return end != NULL && *end == '\0' && *value >= low && *value <= high;
}
