/* SPDX-License-Identifier: Apache-2.0 */
/* The types of value that keys take. */
#include "config_reader.h"

#include "core/text.h"
#include "core/util.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define HOST_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_"

static bool
is_integer(const config_setting_t *value)
{
	return config_setting_type(value) == CONFIG_TYPE_INT ||
	       config_setting_type(value) == CONFIG_TYPE_INT64;
}

/* 0 unless all of text is a number from 1 to high. */
static uint32_t
parse_positive(const char *text, uint32_t high)
{
	unsigned long number = strtoul(text, NULL, 10);

	return text[strspn(text, DIGITS)] == '\0' && number <= high ? (uint32_t)number : 0;
}

/* Takes the first `length` bytes of text. Multicast and reserved addresses are of no use here. */
static bool
parse_ip(const char *text, size_t length, uint32_t *ip)
{
	char copy[INET_ADDRSTRLEN] = "";
	struct in_addr address;

	if (length >= sizeof(copy)) {
		return false;
	}
	memcpy(copy, text, length);
	if (inet_pton(AF_INET, copy, &address) != 1) {
		return false;
	}
	*ip = ntohl(address.s_addr);
	return *ip < INADDR_UNSPEC_GROUP;
}

static bool
store_number(const struct key *key, const config_setting_t *value, void *field)
{
	long long number = config_setting_get_int64(value);

	*(uint32_t *)field = (uint32_t)number;
	return is_integer(value) && number >= key->low && number <= key->high;
}

static void
describe_number(const struct key *key, char *text, size_t text_bytes)
{
	snprintf(text, text_bytes, "a whole number from %u to %u", key->low, key->high);
}

static bool
store_percent(const struct key *key, const config_setting_t *value, void *field)
{
	double percent = is_integer(value) ? (double)config_setting_get_int64(value)
					   : config_setting_get_float(value);

	*(double *)field = percent;
	return config_setting_is_number(value) && percent >= 0 && percent <= 100;
}

static bool
store_boolean(const struct key *key, const config_setting_t *value, void *field)
{
	*(bool *)field = config_setting_get_bool(value);
	return config_setting_type(value) == CONFIG_TYPE_BOOL;
}

static bool
store_choice(const struct key *key, const config_setting_t *value, void *field)
{
	const char *text = config_setting_get_string(value);

	if (config_setting_type(value) == CONFIG_TYPE_BOOL) {
		*(enum choice *)field = config_setting_get_bool(value) ? CHOICE_YES : CHOICE_NO;
		return true;
	}
	*(enum choice *)field = CHOICE_AUTO;
	return text != NULL && strcmp(text, "auto") == 0;
}

static bool
store_name(const struct key *key, const config_setting_t *value, void *field)
{
	const char *text = config_setting_get_string(value);

	for (unsigned i = 0; text != NULL && i < key->high; i++) {
		if (strcmp(text, key->names[i]) == 0) {
			*(unsigned *)field = i;
			return true;
		}
	}
	return false;
}

static void
describe_name(const struct key *key, char *text, size_t text_bytes)
{
	size_t used = 0;

	for (unsigned i = 0; i < key->high && used < text_bytes; i++) {
		used += (size_t)snprintf(text + used, text_bytes - used, "%s\"%s\"",
					 i == 0 ? "one of " : ", ", key->names[i]);
	}
}

static bool
store_string(const struct key *key, const config_setting_t *value, void *field)
{
	const char *text = config_setting_get_string(value);

	if (text == NULL || strlen(text) < key->low || strlen(text) > key->high) {
		return false;
	}
	for (const char *at = text; *at != '\0'; at++) {
		if (iscntrl((unsigned char)*at)) {
			return false;
		}
	}
	*(const char **)field = text;
	return text_is_utf8(text);
}

static void
describe_string(const struct key *key, char *text, size_t text_bytes)
{
	snprintf(text, text_bytes, "%u to %u bytes of printable UTF-8 in double quotes", key->low,
		 key->high);
}

static bool
store_ip(const struct key *key, const config_setting_t *value, void *field)
{
	const char *text = config_setting_get_string(value);

	return text != NULL && (text[0] == '\0' || parse_ip(text, strlen(text), field));
}

static bool
store_subnet(const struct key *key, const config_setting_t *value, void *field)
{
	const char *text = config_setting_get_string(value);
	const char *slash = text != NULL ? strchr(text, '/') : NULL;
	struct subnet_address *address = field;

	if (slash == NULL) {
		return text != NULL && text[0] == '\0';
	}
	address->prefix_bits = parse_positive(slash + 1, 32);
	return parse_ip(text, (size_t)(slash - text), &address->ip) && address->ip != 0 &&
	       address->prefix_bits != 0;
}

static bool
store_endpoint(const struct key *key, const config_setting_t *value, void *field)
{
	const char *text = config_setting_get_string(value);
	size_t host_bytes;
	uint32_t ip;

	if (!store_string(key, value, field)) {
		return false;
	}
	host_bytes = strspn(text, HOST_CHARACTERS);
	if (host_bytes == 0) {
		return text[0] == '\0';
	}
	if (strspn(text, DIGITS ".") == host_bytes && !parse_ip(text, host_bytes, &ip)) {
		return false;
	}
	return text[host_bytes] == '\0' ||
	       (text[host_bytes] == ':' && parse_positive(text + host_bytes + 1, UINT16_MAX) != 0);
}

const struct value_type value_number = {store_number, describe_number, .bytes = sizeof(uint32_t)};
const struct value_type value_percent = {store_percent, .description = "a number from 0 to 100"};
const struct value_type value_boolean = {store_boolean, .description = "true or false, unquoted"};
const struct value_type value_choice = {store_choice, .description = "true, false or \"auto\""};
const struct value_type value_name = {store_name, .describe = describe_name};
const struct value_type value_string = {store_string, describe_string, .bytes = sizeof(char *)};
const struct value_type value_ip = {
	store_ip,
	.description = "a unicast IPv4 address such as \"10.0.0.1\"",
};
const struct value_type value_subnet = {
	store_subnet,
	.description = "a unicast IPv4 address with its prefix length, such as \"10.0.0.1/24\"",
};
const struct value_type value_endpoint = {
	store_endpoint,
	.description = "\"host\" or \"host:port\", with a name or an IPv4 address",
	.bytes = sizeof(char *),
};

static void
show_value(const config_setting_t *value, char *text, size_t text_bytes)
{
	const int shown_bytes = 60;
	const char *string = config_setting_get_string(value);

	if (string != NULL && strlen(string) > (size_t)shown_bytes) {
		snprintf(text, text_bytes, "\"%.*s...\" (%zu bytes)", shown_bytes, string,
			 strlen(string));
	} else if (string != NULL) {
		snprintf(text, text_bytes, "the text \"%s\"", string);
	} else if (is_integer(value)) {
		snprintf(text, text_bytes, "%lld", config_setting_get_int64(value));
	} else if (config_setting_type(value) == CONFIG_TYPE_FLOAT) {
		snprintf(text, text_bytes, "the decimal %g", config_setting_get_float(value));
	} else if (config_setting_type(value) == CONFIG_TYPE_BOOL) {
		snprintf(text, text_bytes, "%s", config_setting_get_bool(value) ? "true" : "false");
	} else {
		snprintf(text, text_bytes, config_setting_is_group(value) ? "a section" : "a list");
	}
}

static void
store_one(struct reader *reader, const struct key *key, const config_setting_t *value, void *field)
{
	const config_setting_t *named = key->capacity > 0 ? config_setting_parent(value) : value;
	char shown[128];
	char wanted[128];

	if (key->type->store(key, value, field)) {
		return;
	}
	show_value(value, shown, sizeof(shown));
	if (key->type->describe != NULL) {
		key->type->describe(key, wanted, sizeof(wanted));
	}
	reader_complain(reader, config_setting_source_line(named), "%s cannot %s %s; write %s",
			key->path, key->capacity > 0 ? "hold" : "be", shown,
			key->type->describe != NULL ? wanted : key->type->description);
}

void
reader_store(struct reader *reader, const struct key *key, const config_setting_t *value)
{
	char *settings = (char *)reader->settings;
	unsigned line = config_setting_source_line(value);
	uint32_t count = (uint32_t)config_setting_length(value);

	if (key->capacity == 0) {
		store_one(reader, key, value, settings + key->offset);
	} else if (!config_setting_is_array(value) && !config_setting_is_list(value)) {
		reader_complain(reader, line, "%s is a list; write it as [first, second]",
				key->path);
	} else if (count > key->capacity) {
		reader_complain(reader, line, "%s has %u entries; keep at most %u", key->path,
				count, key->capacity);
	} else {
		*(uint32_t *)(settings + key->count_offset) = count;
		for (uint32_t i = 0; i < count; i++) {
			store_one(reader, key, config_setting_get_elem(value, i),
				  settings + key->offset + i * key->type->bytes);
		}
	}
}
