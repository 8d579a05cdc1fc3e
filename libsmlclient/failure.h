/* SPDX-License-Identifier: Apache-2.0 */
/* The sentence behind sml_last_error(), and the helpers that every file here needs. */
#pragma once

#include "ipc/clock.h"
#include "ipc/rings.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

struct failure {
	int code; /* a negative errno, or 0 */
	char text[IPC_ERROR_BYTES];
};

/* Sets this thread's last error. Returns code. */
int fail(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* "Cannot <action>: <errno's text>." for a system call that just failed. */
int fail_errno(const char *action);

static inline int
fail_no_memory(void)
{
	fail(-ENOMEM, "This process is out of memory.");
	return -ENOMEM;
}

static inline int
fail_null(const char *argument)
{
	fail(-EINVAL, "The argument '%s' must not be NULL.", argument);
	return -EINVAL;
}

/* Keeps this thread's last error for another thread or a later call. */
void failure_save(struct failure *failure, int code);

/* Makes a kept failure this thread's last error. Returns its code. */
int failure_raise(const struct failure *failure);

/* Copies as much as fits without splitting a UTF-8 character. */
void copy_text(char *to, size_t capacity, const char *from);

/*
 * Copies a caller's struct whose first field is its size, which may come from an older or a newer
 * sml.h. `bytes` is the size in this library, and `least_bytes` that in the first release.
 */
int copy_sized_struct(void *to, size_t bytes, size_t least_bytes, const void *from,
		      const char *name);

#define BYTES_THROUGH(object, field) (offsetof(__typeof__(object), field) + sizeof((object).field))
