/* SPDX-License-Identifier: Apache-2.0 */
#include "config/reader.h"

#include "util/text.h"

#include <limits.h>
#include <stdarg.h>

void
reader_complain(struct reader *reader, unsigned line, const char *format, ...)
{
	char raw[PATH_MAX + 512];
	char escaped[sizeof(raw)];
	int place = snprintf(raw, sizeof(raw),
			     line > 0 ? "%.4000s:%u: " : "%.4000s: ", reader->path, line);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(raw + place, sizeof(raw) - (size_t)place, format, arguments);
	va_end(arguments);
	text_escape(escaped, sizeof(escaped), raw);
	fprintf(reader->report, "%s\n", escaped);
	reader->problems++;
}
