/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Reads a JSON message from the network. A missing or impossible field clears `valid` and gives a
 * harmless value, so a handler reads all its fields and checks once. Unknown fields are ignored.
 */
#pragma once

#include "core/error.h"

#include <jansson.h>

struct fields {
	json_t *message;
	bool valid;
};

uint32_t field_number(struct fields *fields, const char *key, uint32_t min, uint32_t max);

/* All 64 bits, which JSON carries as a signed integer. */
uint64_t field_id(struct fields *fields, const char *key);

/* As it is, if it fits in bytes with its NUL. Lives as long as the message. */
const char *field_string(struct fields *fields, const char *key, size_t bytes);

/* Escaped, and cut to fit. */
void field_text(struct fields *fields, const char *key, char *text, size_t bytes);

json_t *field_array(struct fields *fields, const char *key, size_t min, size_t max);

/* The fields "code" and "text". */
void field_error(struct fields *fields, struct error *error);

/* Adds those two fields, and returns the message. */
json_t *with_error(json_t *message, const struct error *error);

/* A new message that names a group, or a join's ticket, by its "id". */
json_t *message_about(const char *type, uint64_t id);

/* Adds a field, and returns the message. */
json_t *with_number(json_t *message, const char *key, uint32_t number);
