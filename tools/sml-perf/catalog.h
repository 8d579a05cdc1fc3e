/* SPDX-License-Identifier: Apache-2.0 */
/* The collectives, types and operations that can be measured, under nccl-tests' names. */
#pragma once

#include <sml.h>
#include <stdbool.h>

/* Whose input ends up in a rank's output. */
enum source {
	SOURCE_NONE,
	SOURCE_REDUCTION,
	SOURCE_ROOT,
	SOURCE_EACH_RANK,
	SOURCE_PREVIOUS_RANK,
};

struct collective {
	const char *name;
	enum sml_collective id; /* SML_SEND: a send to the next rank, with its receive */
	enum source source;
	bool split_input; /* the input holds a run for each rank */
	bool to_root;	  /* only the root has an output */
	bool in_place;	  /* it can run in place */
	int passes;	  /* bus bandwidth is passes * (n - 1) / n of the plain one; 0: equal */
};

struct type {
	const char *name;
	const char *sml_name;
	enum sml_dtype id;
	unsigned bytes;
	unsigned precision; /* bits of significand; 0 for an integer */
	bool is_signed;
};

struct operation {
	const char *name;
	enum sml_op id;
	bool bitwise;
};

/* Each ends with a NULL name. */
extern const struct collective collectives[];
extern const struct type types[];
extern const struct operation operations[];

static inline const struct type *
type_of(enum sml_dtype id)
{
	const struct type *type = types;

	while (type->id != id)
		type++;
	return type;
}

static inline bool
collective_has_root(const struct collective *collective)
{
	return collective->to_root || collective->source == SOURCE_ROOT;
}

/* Whether a size stands for the runs of all ranks together. */
static inline bool
collective_is_split(const struct collective *collective)
{
	return collective->split_input || collective->source == SOURCE_EACH_RANK;
}

static inline bool
operation_suits(const struct operation *operation, const struct type *type)
{
	return !operation->bitwise || type->precision == 0;
}
