/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/failure.h"

#include "sml.h"

#include <stdarg.h>
#include <stdio.h>

#define MAX_STRUCT_BYTES 4096

static _Thread_local char g_last_error[IPC_ERROR_BYTES];

const char *
sml_last_error(void)
{
	return g_last_error[0] != '\0' ? g_last_error : "No sml call has failed on this thread.";
}

void
copy_text(char *to, size_t capacity, const char *from)
{
	size_t length = strnlen(from, capacity - 1);

	while (length > 0 && (from[length] & 0xc0) == 0x80) {
		length--;
	}
	memcpy(to, from, length);
	to[length] = '\0';
}

int
fail(int code, const char *format, ...)
{
	char text[IPC_ERROR_BYTES + 1]; /* an argument may be the last error itself */
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	copy_text(g_last_error, sizeof(g_last_error), text);
	return code;
}

int
fail_errno(const char *action)
{
	/* To callers, -EAGAIN means only that a request is not finished. */
	return fail(errno == EAGAIN ? -ENOMEM : -errno, "Cannot %s: %m.", action);
}

void
failure_save(struct failure *failure, int code)
{
	failure->code = code;
	copy_text(failure->text, sizeof(failure->text), g_last_error);
}

int
failure_raise(const struct failure *failure)
{
	return fail(failure->code, "%s", failure->text);
}

int
copy_sized_struct(void *to, size_t bytes, size_t least_bytes, const void *from, const char *name)
{
	size_t stated = *(const size_t *)from, given = stated != 0 ? stated : least_bytes;

	if (given < least_bytes || given > MAX_STRUCT_BYTES) {
		return fail(-EINVAL, "struct_size is %zu; set it to sizeof(struct %s).", given,
			    name);
	}
	for (size_t at = bytes; at < given; at++) {
		if (((const char *)from)[at] != 0) {
			return fail(-EINVAL,
				    "struct %s sets a field that libsmlclient %s does not know; "
				    "upgrade the library.",
				    name, SML_VERSION);
		}
	}
	memset(to, 0, bytes);
	memcpy(to, from, MIN(given, bytes));
	return 0;
}
