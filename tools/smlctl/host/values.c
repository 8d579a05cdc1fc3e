/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/host/values.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

json_t *
keep(json_t *value)
{
	static json_t *kept;

	if (kept == NULL) {
		kept = json_array();
	}
	if (value != NULL && json_array_append_new(kept, value) < 0) {
		abort();
	}
	return value;
}

const char *
textf(const char *format, ...)
{
	va_list arguments;
	json_t *string;
	char *text;
	int length;

	va_start(arguments, format);
	length = vasprintf(&text, format, arguments);
	va_end(arguments);
	if (length < 0 || (string = keep(json_string_nocheck(text))) == NULL) {
		abort();
	}
	free(text);
	return json_string_value(string);
}

bool
same(const char *one, const char *other)
{
	return one != NULL && other != NULL && strcmp(one, other) == 0;
}

size_t
byte_order_mark_bytes(const char *text)
{
	static const char mark[] = "\xef\xbb\xbf";

	return strncmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
}

json_t *
split(const char *text, const char *separators)
{
	json_t *pieces = keep(json_array());

	while (text != NULL && *(text += strspn(text, separators)) != '\0') {
		size_t length = strcspn(text, separators);

		json_array_append_new(pieces, json_stringn_nocheck(text, length));
		text += length;
	}
	return pieces;
}

const char *
text_of(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text != NULL ? text : "";
}

long
number_of(const json_t *object, const char *key)
{
	return (long)json_integer_value(json_object_get(object, key));
}

bool
flag_of(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

const char *
text_at(const json_t *array, size_t index)
{
	return json_string_value(json_array_get(array, index));
}

bool
has_value(const json_t *array, const json_t *value)
{
	for (size_t i = 0; i < json_array_size(array); i++) {
		if (json_equal(json_array_get(array, i), value)) {
			return true;
		}
	}
	return false;
}

bool
has_text(const json_t *array, const char *text)
{
	return has_value(array, keep(json_string_nocheck(text)));
}
