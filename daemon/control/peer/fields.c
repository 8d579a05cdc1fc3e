/* SPDX-License-Identifier: Apache-2.0 */
#include "control/peer/fields.h"

#include "util/address.h"
#include "util/alloc.h"
#include "util/text.h"

#include <stdlib.h>
#include <string.h>

#define MAX_ERRNO 4095
#define ITEM_AT(field, list, index)                                                                \
	((char *)(list)->items + (size_t)(index) * (field)->inner->bytes)

static struct list
list_in_place(const void *array)
{
	return (struct list){(uint32_t) * (const size_t *)array, (size_t *)array + 1};
}

static json_t *
encode_value(const struct field *field, const void *value)
{
	const struct list *list = value;
	struct list in_place;
	json_t *json;

	switch (field->type) {
	case FIELD_NUMBER:
		return json_integer(*(const uint32_t *)value);
	case FIELD_ID:
		return json_integer((json_int_t) * (const uint64_t *)value);
	case FIELD_FLAG:
		return json_boolean(*(const bool *)value);
	case FIELD_ERRNO:
		return json_integer(-*(const int *)value);
	case FIELD_STRING:
	case FIELD_TEXT:
		return json_string(value);
	case FIELD_IP:
		return json_string(address_text(value, (char[ADDRESS_TEXT_BYTES]){0}));
	case FIELD_OBJECT:
		json = json_object();
		fields_encode(field->inner, value, json);
		return json;
	case FIELD_ARRAY:
		in_place = list_in_place(value);
		list = &in_place;
		__attribute__((fallthrough));
	case FIELD_LIST:
		json = json_array();
		for (uint32_t i = 0; i < list->count; i++) {
			json_array_append_new(json,
					      encode_value(field->inner, ITEM_AT(field, list, i)));
		}
		return json;
	default:
		return json_incref(*(json_t *const *)value);
	}
}

void
fields_encode(const struct field *table, const void *from, json_t *object)
{
	for (const struct field *field = table; field->key != NULL; field++) {
		const uint8_t *value = (const uint8_t *)from + field->offset;

		if (!field->optional || value[0] != 0 ||
		    memcmp(value, value + 1, field->bytes - 1) != 0) {
			json_object_set_new_nocheck(object, field->key, encode_value(field, value));
		}
	}
}

static bool
is_between(const json_t *json, json_int_t min, json_int_t max)
{
	return json_is_integer(json) && json_integer_value(json) >= min &&
	       json_integer_value(json) <= max;
}

static bool
decode_value(const struct field *field, json_t *json, void *value)
{
	const char *text = json_string_value(json);
	size_t count = json_array_size(json);
	struct list *list = value, in_place;
	bool valid;

	switch (field->type) {
	case FIELD_NUMBER:
		valid = is_between(json, field->min, field->max);
		*(uint32_t *)value = valid ? (uint32_t)json_integer_value(json) : field->min;
		return valid;
	case FIELD_ID:
		*(uint64_t *)value = (uint64_t)json_integer_value(json);
		return json_is_integer(json);
	case FIELD_FLAG:
		*(bool *)value = json_is_true(json);
		return json_is_boolean(json);
	case FIELD_ERRNO:
		valid = is_between(json, 1, MAX_ERRNO);
		*(int *)value = valid ? -(int)json_integer_value(json) : 0;
		return valid;
	case FIELD_STRING:
		return text != NULL &&
		       snprintf(value, field->bytes, "%s", text) < (int)field->bytes;
	case FIELD_TEXT:
		text_escape(value, field->bytes, text != NULL ? text : "");
		return text != NULL;
	case FIELD_IP:
		return text != NULL && address_parse(text, value);
	case FIELD_OBJECT:
		return json_is_object(json) && fields_decode(field->inner, json, value);
	case FIELD_LIST:
	case FIELD_ARRAY:
		valid = json_is_array(json) && count >= field->min && count <= field->max;
		if (valid && field->type == FIELD_ARRAY) {
			*(size_t *)value = count;
			in_place = list_in_place(value);
			list = &in_place;
		} else if (valid) {
			*list = (struct list){count, must_alloc(count, field->inner->bytes)};
		}
		for (uint32_t i = 0; valid && i < count; i++) {
			valid = decode_value(field->inner, json_array_get(json, i),
					     ITEM_AT(field, list, i));
		}
		return valid;
	default:
		*(json_t **)value = json_incref(json);
		return json != NULL;
	}
}

bool
fields_decode(const struct field *table, json_t *object, void *to)
{
	bool valid = true;

	for (const struct field *field = table; field->key != NULL; field++) {
		json_t *json = json_object_get(object, field->key);

		if (json != NULL || !field->optional) {
			valid &= decode_value(field, json, (char *)to + field->offset);
		}
	}
	return valid;
}

/* Lists and JSON stand only at a message's top level. */
void
fields_release(const struct field *table, void *decoded)
{
	for (const struct field *field = table; field->key != NULL; field++) {
		void *value = (char *)decoded + field->offset;

		if (field->type == FIELD_LIST) {
			free(((struct list *)value)->items);
		} else if (field->type == FIELD_JSON) {
			json_decref(*(json_t **)value);
		}
	}
}
