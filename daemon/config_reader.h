/* SPDX-License-Identifier: Apache-2.0 */
/* What the steps of settings_load() share: text, then keys and values, then combinations. */
#pragma once

#include "core/settings.h"

#include <libconfig.h>
#include <stddef.h>
#include <stdio.h>

#define CONFIG_VERSION 1
#define DIGITS "0123456789"

struct reader {
	const char *path;
	FILE *report;
	uint32_t problems;
	const config_t *tree;
	struct settings *settings;
};

/* Reports "cause; fix". Line 0 stands for the whole file. */
void reader_complain(struct reader *reader, unsigned line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* The file's text, free of what libconfig would misread, for the caller to free; or NULL. */
char *reader_load_text(struct reader *reader);

void reader_explain_syntax(struct reader *reader, const char *text);

struct key;

/* store() returns false for a value that the key does not take; a description says what it takes.
 */
struct value_type {
	bool (*store)(const struct key *key, const config_setting_t *value, void *field);
	void (*describe)(const struct key *key, char *text, size_t text_bytes);
	const char *description; /* without describe() */
	size_t bytes;		 /* of a list's element */
};

struct key {
	const char *path;
	size_t offset; /* in struct settings */
	const struct value_type *type;
	uint32_t low, high;	  /* of a number, or of a string's length */
	const char *const *names; /* of an enumeration, which has `high` */
	uint32_t capacity;	  /* nonzero for a list */
	size_t count_offset;
};

extern const struct value_type value_number, value_percent, value_boolean, value_choice, value_name,
	value_string, value_ip, value_subnet, value_endpoint;

extern const struct key config_keys[];
extern const size_t config_key_count;
extern const struct settings config_defaults;

void reader_store(struct reader *reader, const struct key *key, const config_setting_t *value);

/* Also fills in the values that follow from others. */
void reader_check_combinations(struct reader *reader);
