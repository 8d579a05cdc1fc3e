/* SPDX-License-Identifier: Apache-2.0 */
/* The command line. */
#pragma once

#include "catalog.h"

enum memory_kind { MEMORY_HEAP, MEMORY_MALLOC, MEMORY_CUDA };
enum distribution {
	DISTRIBUTION_WHOLE,
	DISTRIBUTION_NORMAL,
	DISTRIBUTION_AUTOCAST,
	DISTRIBUTION_RANDOM
};
enum placement { OUT_OF_PLACE, IN_PLACE, BOTH_PLACEMENTS };

/* How the ranks' times for one iteration become one. The values are those of -a. */
enum average { AVERAGE_RANK_0, AVERAGE_MEAN, AVERAGE_MIN, AVERAGE_MAX };

extern const char *const memory_kind_names[];
extern const char *const distribution_names[];
extern const char *const wire_names[];

struct options {
	const struct collective *collective;
	const struct type *type;	   /* NULL: each in turn */
	const struct operation *operation; /* NULL: each in turn */
	size_t min_bytes;
	size_t max_bytes;
	size_t step_bytes;
	size_t step_factor; /* above 1, it replaces step_bytes */
	size_t iterations;
	size_t warmup_iterations;
	size_t calls_in_flight; /* in each iteration */
	size_t cycles;		/* 0: until stopped */
	int root;
	int timeout_ms; /* 0: the library's */
	enum average average;
	enum memory_kind memory;
	enum placement placement;
	enum distribution distribution;
	enum sml_wire wire;
	double zero_share; /* 0 to 1 */
	size_t zero_run_bytes;
	bool check;
	bool json;
	bool wire_given;  /* if not, the library reads and judges $SML_WIRE too */
	bool fixed_point; /* f32 sums may pass through a SwitchML switch */
};

static inline bool
options_include(const struct options *options, enum placement placement)
{
	return options->placement == BOTH_PLACEMENTS || options->placement == placement;
}

/* Exits after --help and on a mistake. */
void options_parse(int argc, char **argv, struct options *options);
