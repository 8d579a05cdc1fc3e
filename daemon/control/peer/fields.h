/* SPDX-License-Identifier: Apache-2.0 */
/* Converts between structs and JSON objects, as a table of their fields says. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum field_type {
	FIELD_NUMBER, /* uint32_t, from min to max */
	FIELD_ID,     /* uint64_t, which JSON carries as a signed integer */
	FIELD_FLAG,   /* bool */
	FIELD_ERRNO,  /* a negative int, sent as a positive one */
	FIELD_STRING, /* char[], which it must fit */
	FIELD_TEXT,   /* char[], for people: escaped, and cut to fit */
	FIELD_IP,     /* a struct ip_address, sent as text */
	FIELD_OBJECT, /* a struct, with the table `inner` */
	FIELD_LIST,   /* a struct list of min to max items, each as the one field `inner` says */
	FIELD_ARRAY,  /* the same in place: a size_t for the count, then room for max items */
	FIELD_JSON,   /* a json_t *, unchecked */
};

struct list {
	uint32_t count;
	void *items;
};

/* A table ends with a field whose key is NULL. */
struct field {
	const char *key;
	enum field_type type;
	uint32_t offset;
	uint32_t bytes;
	uint32_t min, max;
	bool optional; /* it is all zeros when absent, and left out when all zeros */
	const struct field *inner;
};

/* For a table. Further arguments set min, max, optional and inner. */
#define FIELD(owner, member, name, kind, ...)                                                      \
	{                                                                                          \
		name, FIELD_##kind, offsetof(owner, member), sizeof(((owner *)0)->member),         \
			__VA_ARGS__                                                                \
	}

void fields_encode(const struct field *table, const void *from, json_t *object);

/*
 * Fills a zeroed struct. False if a field is missing or impossible; the others are read anyway.
 * Unknown keys are ignored. Either way, fields_release() must follow.
 */
bool fields_decode(const struct field *table, json_t *object, void *to);
void fields_release(const struct field *table, void *decoded);
