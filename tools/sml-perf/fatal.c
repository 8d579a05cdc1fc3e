/* SPDX-License-Identifier: Apache-2.0 */
#include "fatal.h"

#include <sml.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void
fatal(int status, const char *format, ...)
{
	char text[2048];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fflush(stdout);
	fprintf(stderr, "sml-perf: %s\n", text); /* one write, since ranks share the terminal */
	_exit(status);
}

void
must(int result)
{
	if (result < 0)
		fatal(EXIT_FAILURE, "%s", sml_last_error());
}

void *
must_allocate(size_t count, size_t size)
{
	void *memory = calloc(count > 0 ? count : 1, size);

	if (memory == NULL)
		fatal(EXIT_FAILURE, "no memory for %zu items of %zu bytes; lower -e, -m or -n",
		      count, size);
	return memory;
}
