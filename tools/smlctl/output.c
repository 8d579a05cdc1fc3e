/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/output.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

static bool errors_as_json;

void
output_use_json(bool json)
{
	errors_as_json = json;
}

char *
printable(const char *text)
{
	size_t left = strlen(text);
	char *copy = malloc(left * strlen("\\xNN") + 1);
	char *out = copy;

	if (copy == NULL) {
		abort();
	}
	while (left > 0) {
		mbstate_t state = {0};
		wchar_t character;
		size_t length = mbrtowc(&character, text, left, &state);

		if (length <= left && iswprint((wint_t)character)) {
			out = mempcpy(out, text, length);
		} else {
			out += sprintf(out, "\\x%02x", (unsigned char)*text);
			length = 1;
		}
		text += length;
		left -= length;
	}
	*out = '\0';
	return copy;
}

/* Returns the text as it was before it was made printable, for the caller to free. */
__attribute__((format(printf, 3, 0))) static char *
write_line(FILE *stream, const char *prefix, const char *format, va_list arguments)
{
	char *text;
	char *safe;

	if (vasprintf(&text, format, arguments) < 0) {
		abort();
	}
	safe = printable(text);
	if (stream != stdout) {
		fflush(stdout);
	}
	fprintf(stream, "%s%s\n", prefix, safe);
	free(safe);
	return text;
}

void
print_line(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	free(write_line(stdout, "", format, arguments));
	va_end(arguments);
}

void
print_json(const json_t *value)
{
	json_dumpf(value, stdout, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
	putchar('\n');
	fflush(stdout);
}

json_t *
json_text(const char *text)
{
	json_t *string = json_string(text);

	if (string == NULL) {
		char *safe = printable(text);

		string = json_string(safe);
		free(safe);
	}
	return string;
}

void
warning(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	free(write_line(stderr, "smlctl: warning: ", format, arguments));
	va_end(arguments);
}

int
fail(int exit_code, const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	text = write_line(stderr, "smlctl: ", format, arguments);
	va_end(arguments);
	if (errors_as_json) {
		json_t *object = json_pack("{s:o}", "error", json_text(text));

		print_json(object);
		json_decref(object);
	}
	free(text);
	return exit_code;
}
