/* SPDX-License-Identifier: Apache-2.0 */
/* The control thread's objects are small and bounded by limits, so it aborts without memory. */
#pragma once

#include "util/log.h"

#include <stdlib.h>

/* Returns memory, or aborts if that is NULL. */
static inline void *
must_have(void *memory)
{
	if (memory == NULL) {
		log_error("Out of memory.");
		abort();
	}
	return memory;
}

/* Zeroed, and never NULL, even for a count of 0. */
static inline void *
must_alloc(size_t count, size_t bytes)
{
	return must_have(calloc(count > 0 ? count : 1, bytes));
}
