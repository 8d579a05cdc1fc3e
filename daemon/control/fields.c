/* SPDX-License-Identifier: Apache-2.0 */
#include "control/fields.h"

#include "core/text.h"

#include <string.h>

#define MAX_ERRNO 4095

uint32_t
field_number(struct fields *fields, const char *key, uint32_t min, uint32_t max)
{
	json_t *value = json_object_get(fields->message, key);
	json_int_t number = json_integer_value(value);

	if (!json_is_integer(value) || number < min || number > max) {
		fields->valid = false;
		return min;
	}
	return (uint32_t)number;
}

uint64_t
field_id(struct fields *fields, const char *key)
{
	json_t *value = json_object_get(fields->message, key);

	fields->valid &= json_is_integer(value);
	return (uint64_t)json_integer_value(value);
}

const char *
field_string(struct fields *fields, const char *key, size_t bytes)
{
	const char *text = json_string_value(json_object_get(fields->message, key));

	if (text == NULL || strlen(text) >= bytes) {
		fields->valid = false;
		return "";
	}
	return text;
}

void
field_text(struct fields *fields, const char *key, char *text, size_t bytes)
{
	text_escape(text, bytes, field_string(fields, key, SIZE_MAX));
}

json_t *
field_array(struct fields *fields, const char *key, size_t min, size_t max)
{
	json_t *array = json_object_get(fields->message, key);

	if (!json_is_array(array) || json_array_size(array) < min || json_array_size(array) > max) {
		fields->valid = false;
		return NULL;
	}
	return array;
}

void
field_error(struct fields *fields, struct error *error)
{
	error->code = -(int)field_number(fields, "code", 1, MAX_ERRNO);
	field_text(fields, "text", error->text, sizeof(error->text));
}

json_t *
with_number(json_t *message, const char *key, uint32_t number)
{
	json_object_set_new(message, key, json_integer(number));
	return message;
}

json_t *
with_error(json_t *message, const struct error *error)
{
	json_object_set_new(message, "text", json_string(error->text));
	return with_number(message, "code", (uint32_t)-error->code);
}

json_t *
message_about(const char *type, uint64_t id)
{
	return json_pack("{ss sI}", "type", type, "id", (json_int_t)id);
}
