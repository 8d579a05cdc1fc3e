/* SPDX-License-Identifier: Apache-2.0 */
#include "util/error.h"

#include "util/text.h"

#include <stdarg.h>
#include <stdio.h>

int
error_set(struct error *error, int code, const char *format, ...)
{
	char text[2 * IPC_ERROR_BYTES]; /* apart from error->text, which may be an argument */
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	text_escape(error->text, sizeof(error->text), text);
	error->code = code;
	return code;
}
