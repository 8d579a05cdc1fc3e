/* SPDX-License-Identifier: Apache-2.0 */
/* What the parts of the configuration reader share. */
#pragma once

#include "config/settings.h"

#include <libconfig.h>
#include <stdio.h>

struct reader {
	const char *path;
	FILE *report;
	uint32_t problems;
	config_t *tree;
	struct settings *settings;
};

/* Reports "cause; fix". Line 0 stands for the whole file. */
void reader_complain(struct reader *reader, unsigned line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

enum value_type {
	VALUE_NUMBER,
	VALUE_PERCENT,
	VALUE_BOOLEAN,
	VALUE_CHOICE,
	VALUE_NAME,
	VALUE_STRING,
	VALUE_IP,
	VALUE_ADDRESS, /* a struct ip_address */
	VALUE_SUBNET,
	VALUE_ENDPOINT,
};

struct key {
	const char *path;
	size_t offset; /* in struct settings */
	size_t bytes;
	enum value_type type;
	bool reloads;		  /* only the control thread reads it, afresh each time */
	uint32_t low, high;	  /* of a number, or of a string's length */
	const char *const *names; /* of an enumeration, which has `high` of them */
	uint32_t capacity;	  /* nonzero for a list, of numbers or of text */
	size_t count_offset;	  /* of a list's length */
};

/* Every key, with its type and limits. A key is never removed or given another meaning. */
extern const struct key config_keys[];
extern const size_t config_key_count;

/* The steps of reading, in order. Each reports what is wrong. */

/* Parses the file into the tree. False if it cannot. */
bool syntax_parse(struct reader *reader);

/* Stores one key's value in the settings. */
void values_store(struct reader *reader, const struct key *key, const config_setting_t *value);

/* Checks values that are valid alone but not together, and sets those that follow from others. */
void combinations_check(struct reader *reader);
