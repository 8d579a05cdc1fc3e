/* SPDX-License-Identifier: Apache-2.0 */
/* Formats numbers and lays out text for people. */
#pragma once

#include "tools/smlctl/output.h"

/* Returned by value, so that `.text` lasts to the end of the statement that prints it. */
struct words {
	char text[512];
};

struct words of_duration(double ns);			/* "1.25 ms" */
struct words of_bytes(double bytes);			/* "3.20 GB" */
struct words of_bit_rate(double bits_per_s);		/* "25.0 Gb/s" */
struct words of_speed(double bits_per_s);		/* the same, or "speed unknown" for 0 */
struct words of_count(double count);			/* "12.3 k" */
struct words of_share(double fraction);			/* "2.1%" */
struct words of_things(double count, const char *noun); /* "1 rank", "2 ranks" */

/* Printable, and padded or cut to so many terminal columns. */
struct words fitted(const char *text, int columns);

/* Breaks a sentence at spaces to fit 80 columns. The label fills the first line's indent. */
void print_wrapped(const char *label, const char *format, ...) PRINTF_LIKE(2);
