/* SPDX-License-Identifier: Apache-2.0 */
/* A failure on its way to a person: an errno, and a sentence with the cause and the fix. */
#pragma once

#include "ipc/rings.h"

struct error {
	int code; /* a negative errno */
	char text[IPC_ERROR_BYTES];
};

/* Returns code. Text that is too long is cut between UTF-8 characters. */
int error_set(struct error *error, int code, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
