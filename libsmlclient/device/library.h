/* SPDX-License-Identifier: Apache-2.0 */
/* A vendor's library, which sml uses only once the program has itself loaded it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct library_function {
	const char *name;
	void *pointer; /* to the variable that gets its address */
};

struct library {
	const char *const *names;		  /* ends with NULL */
	const struct library_function *functions; /* ends with a NULL name */

	_Atomic bool is_loaded;
	const char *missing_function; /* once it is loaded; NULL if it has them all */
	_Atomic unsigned long long libraries_searched;
};

/* Cheap, unless the process has loaded any library since the last call. */
bool library_is_loaded(struct library *library);
