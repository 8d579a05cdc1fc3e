/* SPDX-License-Identifier: Apache-2.0 */
/* The arguments and the output that the suite's C programs share. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

struct work {
	long bytes;
	int warmup;
	int iterations;
};

/* BYTES:WARMUP:ITERATIONS. */
static inline bool
work_parse(char *text, struct work *work)
{
	long fields[3];

	for (int field = 0; field < 3; field++)
		fields[field] = strtol(text + (*text == ':'), &text, 10);
	*work = (struct work){fields[0], (int)fields[1], (int)fields[2]};
	return work->bytes >= (long)sizeof(float) && work->iterations >= 1;
}

static inline void
work_print(const struct work *work, const char *version, const double *seconds)
{
	printf("{\"bytes\": %ld, \"version\": \"%s\", \"times_us\": [", work->bytes, version);
	for (int i = 0; i < work->iterations; i++)
		printf("%s%.3f", i > 0 ? ", " : "", seconds[i] * 1e6);
	printf("]}\n");
	fflush(stdout);
}
