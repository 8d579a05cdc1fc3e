/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Blocks that went out straight from a rank's input. The daemon has no copy of them, so until each
 * is acknowledged its input must be neither overwritten nor reported as finished.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_LOANS 256

struct loan {
	uint32_t op;
	uint32_t column;
	bool returned; /* set by the link */
};

/* In the order in which they were made, which is the order of the blocks. */
struct loans {
	uint32_t oldest;
	uint32_t next;
	struct loan ring[MAX_LOANS];
};

/* NULL if too many are out. */
static inline struct loan *
loans_add(struct loans *loans, uint32_t op, uint32_t column)
{
	struct loan *loan = &loans->ring[loans->next % MAX_LOANS];

	if (loans->next - loans->oldest == MAX_LOANS) {
		return NULL;
	}
	loans->next++;
	*loan = (struct loan){op, column, false};
	return loan;
}

/* NULL if none is out. */
static inline const struct loan *
loans_oldest(const struct loans *loans)
{
	return loans->oldest == loans->next ? NULL : &loans->ring[loans->oldest % MAX_LOANS];
}

/* Forgets the oldest loans that have been returned. Returns whether there were any. */
static inline bool
loans_settle(struct loans *loans)
{
	uint32_t before = loans->oldest;

	while (loans_oldest(loans) != NULL && loans_oldest(loans)->returned) {
		loans->oldest++;
	}
	return loans->oldest != before;
}
