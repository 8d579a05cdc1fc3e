/* SPDX-License-Identifier: Apache-2.0 */
#include "config/reader.h"
#include "ipc/network.h"
#include "util/text.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define HOST_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_"

/* What each type accepts, as a format for the key's low and high. */
static const char *const valid_values[] = {
	[VALUE_NUMBER] = "a whole number from %u to %u",
	[VALUE_PERCENT] = "a number from 0 to 100",
	[VALUE_BOOLEAN] = "true or false, unquoted",
	[VALUE_CHOICE] = "true, false or \"auto\"",
	[VALUE_NAME] = "one of",
	[VALUE_STRING] = "%u to %u bytes of printable UTF-8 in double quotes",
	[VALUE_IP] = "a unicast IPv4 address such as \"10.0.0.1\"",
	[VALUE_ADDRESS] = "a unicast IPv4 or IPv6 address such as \"10.0.0.1\"",
	[VALUE_SUBNET] = "a unicast IPv4 address with its prefix length, such as \"10.0.0.1/24\"",
	[VALUE_ENDPOINT] =
		"\"host\" or \"host:port\", with a name, an IPv4 address or an [IPv6] one",
};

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

/* Takes the first `length` bytes of text. Refuses multicast and reserved addresses. */
static bool
parse_ip(const char *text, size_t length, uint32_t *ip)
{
	char copy[INET_ADDRSTRLEN];
	struct in_addr address;

	snprintf(copy, sizeof(copy), "%.*s", (int)length, text);
	if (length >= sizeof(copy) || inet_pton(AF_INET, copy, &address) != 1) {
		return false;
	}
	*ip = ntohl(address.s_addr);
	return *ip < INADDR_UNSPEC_GROUP;
}

static bool
is_printable(const struct key *key, const char *text)
{
	for (const char *at = text; *at != '\0'; at++) {
		if (iscntrl((unsigned char)*at)) {
			return false;
		}
	}
	return strlen(text) >= key->low && strlen(text) <= key->high && text_is_utf8(text);
}

static bool
is_host_and_port(const char *text)
{
	size_t host_bytes = strspn(text, HOST_CHARACTERS);
	char host[ADDRESS_TEXT_BYTES];
	uint32_t ip;

	if (text[0] == '[') {
		return host_port_split(text, host, sizeof(host), &(uint16_t){0}) &&
		       address_parse(host, &(struct ip_address){0});
	}
	if (strspn(text, DIGITS ".") == host_bytes && !parse_ip(text, host_bytes, &ip)) {
		return false;
	}
	return text[host_bytes] == '\0' ||
	       (text[host_bytes] == ':' && parse_positive(text + host_bytes + 1, UINT16_MAX) != 0);
}

/* Each store_ function returns whether the value is valid for the key. */
static bool
store_text(const struct key *key, const char *text, void *field)
{
	const char *slash = strchr(text, '/');
	struct subnet_address *subnet = field;
	unsigned *index = field;

	switch (key->type) {
	case VALUE_CHOICE:
		*(enum choice *)field = CHOICE_AUTO;
		return strcmp(text, "auto") == 0;
	case VALUE_NAME:
		for (*index = 0; *index < key->high && strcmp(text, key->names[*index]) != 0;) {
			++*index;
		}
		return *index < key->high;
	case VALUE_STRING:
	case VALUE_ENDPOINT:
		*(const char **)field = text;
		return is_printable(key, text) &&
		       (key->type == VALUE_STRING || text[0] == '\0' || is_host_and_port(text));
	case VALUE_IP:
		return text[0] == '\0' || parse_ip(text, strlen(text), field);
	case VALUE_ADDRESS:
		return text[0] == '\0' ||
		       (address_parse(text, field) && address_ipv4(field) < INADDR_UNSPEC_GROUP &&
			!IN6_IS_ADDR_MULTICAST(field));
	case VALUE_SUBNET:
		subnet->prefix_bits = slash != NULL ? parse_positive(slash + 1, 32) : 0;
		return text[0] == '\0' ||
		       (subnet->prefix_bits != 0 &&
			parse_ip(text, (size_t)(slash - text), &subnet->ip) && subnet->ip != 0);
	default:
		return false;
	}
}

static bool
store_unquoted(const struct key *key, const config_setting_t *value, void *field)
{
	double number = is_integer(value) ? (double)config_setting_get_int64(value)
					  : config_setting_get_float(value);

	switch (key->type) {
	case VALUE_NUMBER:
		*(uint32_t *)field = (uint32_t)config_setting_get_int64(value);
		return is_integer(value) && number >= key->low && number <= key->high;
	case VALUE_PERCENT:
		*(double *)field = number;
		return config_setting_is_number(value) && number >= 0 && number <= 100;
	case VALUE_BOOLEAN:
		*(bool *)field = config_setting_get_bool(value);
		return config_setting_type(value) == CONFIG_TYPE_BOOL;
	case VALUE_CHOICE:
		*(enum choice *)field = config_setting_get_bool(value) ? CHOICE_YES : CHOICE_NO;
		return config_setting_type(value) == CONFIG_TYPE_BOOL;
	default:
		return false;
	}
}

static void
show_value(const config_setting_t *value, char *text, size_t text_bytes)
{
	const char *string = config_setting_get_string(value);

	if (string != NULL) {
		snprintf(text, text_bytes, "the text \"%.60s%s\"", string,
			 strlen(string) > 60 ? "..." : "");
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
	const char *text = config_setting_get_string(value);
	char shown[128];
	char valid[128];

	if (text != NULL ? store_text(key, text, field) : store_unquoted(key, value, field)) {
		return;
	}
	show_value(value, shown, sizeof(shown));
	snprintf(valid, sizeof(valid), valid_values[key->type], key->low, key->high);
	for (unsigned i = 0; key->names != NULL && i < key->high; i++) {
		snprintf(valid + strlen(valid), sizeof(valid) - strlen(valid), "%s \"%s\"",
			 i > 0 ? "," : "", key->names[i]);
	}
	reader_complain(reader, config_setting_source_line(named), "%s cannot %s %s; write %s",
			key->path, key->capacity > 0 ? "hold" : "be", shown, valid);
}

void
values_store(struct reader *reader, const struct key *key, const config_setting_t *value)
{
	char *settings = (char *)reader->settings;
	unsigned line = config_setting_source_line(value);
	uint32_t count = (uint32_t)config_setting_length(value);
	size_t entry_bytes = key->type == VALUE_NUMBER ? sizeof(uint32_t) : sizeof(char *);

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
				  settings + key->offset + i * entry_bytes);
		}
	}
}
