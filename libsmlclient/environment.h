/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include <stdlib.h>

/* NULL if the variable is unset or empty. */
static inline const char *
environment(const char *name)
{
	const char *value = getenv(name);

	return value != NULL && value[0] != '\0' ? value : NULL;
}
