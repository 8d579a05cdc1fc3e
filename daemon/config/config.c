/* SPDX-License-Identifier: Apache-2.0 */
/* Matches the file's keys with the known ones, at the start and on each reload. */
#include "config/config.h"

#include "config/reader.h"
#include "util/alloc.h"
#include "util/util.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define CONFIG_VERSION 1
#define PATH_BYTES 64 /* longer than every known key */

struct loaded_settings {
	struct settings settings; /* first, so that both have one address */
	config_t tree;		  /* owns the strings */
	const struct settings *defaults;
	const char *path;
	struct settings *reloaded; /* owns the strings of the keys that reload */
};

/* The Levenshtein distance, ignoring case. Both names are shorter than PATH_BYTES. */
static unsigned
edit_distance(const char *from, const char *to)
{
	size_t to_length = strlen(to);
	unsigned row[PATH_BYTES] = {0};

	for (unsigned j = 0; j <= to_length; j++) {
		row[j] = j;
	}
	for (; *from != '\0'; from++) {
		unsigned diagonal = row[0]++;

		for (size_t j = 1; j <= to_length; j++) {
			unsigned replaced = diagonal + (tolower((unsigned char)*from) != to[j - 1]);

			diagonal = row[j];
			row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[to_length];
}

/* A part of a known name, such as a key without its unit, counts as one typing error. */
static unsigned
name_distance(const char *typed, const char *known)
{
	unsigned distance = edit_distance(typed, known);

	return strlen(typed) >= 3 && strstr(known, typed) != NULL ? MIN(distance, 1) : distance;
}

/* Stores the section, "" at the top level, and returns the name within it. */
static const char *
split_path(const char *path, char section[PATH_BYTES])
{
	const char *dot = strchr(path, '.');

	snprintf(section, PATH_BYTES, "%.*s", dot != NULL ? (int)(dot - path) : 0, path);
	return dot != NULL ? dot + 1 : path;
}

static void
report_unknown(struct reader *reader, const char *path, const config_setting_t *value)
{
	bool is_section = config_setting_is_group(value);
	unsigned line = config_setting_source_line(value);
	char section[PATH_BYTES];
	char home[PATH_BYTES];
	const char *name = split_path(path, section);
	const char *nearest = "version";
	unsigned best = is_section ? UINT_MAX : 2 * name_distance(name, nearest) + 1;

	for (size_t i = 0; i < config_key_count; i++) {
		const char *known_path = config_keys[i].path;
		const char *known = split_path(known_path, home);
		unsigned score = MIN(name_distance(name, known), edit_distance(name, known_path));

		if (is_section) {
			score = home[0] != '\0' ? name_distance(name, home) : PATH_BYTES;
		}
		/* Of two equally near names, the one in the same section wins. */
		score = 2 * score + (strcmp(section, home) != 0);
		if (score < best) {
			best = score;
			nearest = known_path;
		}
	}
	name = split_path(nearest, home);
	if (is_section) {
		reader_complain(reader, line,
				"unknown section %s; the nearest known one is %s, at the top level",
				path, home);
	} else if (strcmp(section, home) == 0 || home[0] == '\0') {
		reader_complain(reader, line, "unknown key %s; the nearest known one is %s%s", path,
				nearest, strcmp(section, home) != 0 ? ", outside any section" : "");
	} else {
		reader_complain(
			reader, line,
			"unknown key %s; the nearest known one is %s, written %s: { %s = ...; };",
			path, nearest, home, name);
	}
}

/* The key with this path, or the first key of the section with this name, or NULL. */
static const struct key *
find_key(const char *path)
{
	size_t length = strlen(path);

	for (const struct key *key = config_keys; key < config_keys + config_key_count; key++) {
		if (strncmp(key->path, path, length) == 0 &&
		    (key->path[length] == '\0' || key->path[length] == '.')) {
			return key;
		}
	}
	return NULL;
}

/* Returns whether a name at the top level is "port" and a number, and checks that number. */
static bool
check_port_section(struct reader *reader, const char *name, const config_setting_t *value)
{
	const char *number = name + strlen("port");

	if (strncmp(name, "port", strlen("port")) != 0 || number[0] == '\0' ||
	    number[strspn(number, "0123456789")] != '\0') {
		return false;
	}
	if (number[0] == '0' || strtoul(number, NULL, 10) >= SETTINGS_MAX_PORTS) {
		reader_complain(reader, config_setting_source_line(value),
				"there is no section %s; call the first port's port, and the "
				"others port1 to port%d",
				name, SETTINGS_MAX_PORTS - 1);
	}
	return true;
}

/* The prefix is "" at the top level, and such as "port." in a section. */
static void
read_group(struct reader *reader, const char *prefix, const config_setting_t *group)
{
	const config_setting_t *value;

	for (unsigned i = 0; (value = config_setting_get_elem(group, i)) != NULL; i++) {
		char path[PATH_BYTES];
		const struct key *key;

		snprintf(path, sizeof(path), "%s%s", prefix, config_setting_name(value));
		if (check_port_section(reader, path, value)) {
			continue;
		}
		key = find_key(path);
		if (key == NULL) {
			report_unknown(reader, path, value);
		} else if (strcmp(key->path, path) == 0) {
			values_store(reader, key, value);
		} else if (config_setting_is_group(value)) {
			snprintf(path, sizeof(path), "%s.", config_setting_name(value));
			read_group(reader, path, value);
		} else {
			reader_complain(reader, config_setting_source_line(value),
					"%s is a section; write it as %s: { %s = ...; };", path,
					path, strchr(key->path, '.') + 1);
		}
	}
}

/* Whether the further ports have such a key too. */
static bool
is_of_each_port(const struct key *key)
{
	return strncmp(key->path, "port.", strlen("port.")) == 0 &&
	       strcmp(key->path, "port.packing") != 0;
}

/* The same key for ports[index]. */
static struct key
key_of_port(const struct key *key, uint32_t index, uint32_t section, char path[PATH_BYTES])
{
	struct key moved = *key;

	snprintf(path, PATH_BYTES, "port%u%s", section, strchr(key->path, '.'));
	moved.path = path;
	moved.offset += index * sizeof(struct port_settings);
	return moved;
}

static void
read_further_port(struct reader *reader, uint32_t index, uint32_t section,
		  const config_setting_t *group)
{
	const struct port_settings *first = &reader->settings->port;
	struct port_settings *port = &reader->settings->ports[index];
	const config_setting_t *value;

	*port = config_defaults.port;
	port->section = section;
	port->mtu = first->mtu != 0 ? first->mtu : port->mtu;
	port->dscp = first->dscp;
	port->udp_port = first->udp_port;
	for (unsigned i = 0; (value = config_setting_get_elem(group, i)) != NULL; i++) {
		char path[PATH_BYTES];
		const struct key *key;
		struct key moved;

		snprintf(path, sizeof(path), "port.%s", config_setting_name(value));
		key = find_key(path);
		if (key == NULL) {
			report_unknown(reader, path, value);
		} else if (!is_of_each_port(key)) {
			reader_complain(reader, config_setting_source_line(value),
					"%s holds for all ports; move it to the section port",
					path);
		} else {
			moved = key_of_port(key, index, section, path);
			values_store(reader, &moved, value);
		}
	}
}

/* The sections port1, port2 and so on, after `port`, which gives them some defaults. */
static void
read_further_ports(struct reader *reader, const config_setting_t *root)
{
	uint32_t count = 1;

	for (uint32_t section = 1; section < SETTINGS_MAX_PORTS; section++) {
		const config_setting_t *group;
		char name[PATH_BYTES];

		snprintf(name, sizeof(name), "port%u", section);
		group = config_setting_get_member(root, name);
		if (group != NULL && !config_setting_is_group(group)) {
			reader_complain(reader, config_setting_source_line(group),
					"%s is a section; write it as %s: { device = ...; };", name,
					name);
		} else if (group != NULL && config_setting_length(group) > 0) {
			read_further_port(reader, count++, section, group);
		}
	}
}

static void
read_tree(struct reader *reader)
{
	config_setting_t *root = config_root_setting(reader->tree);
	const config_setting_t *version = config_setting_get_member(root, "version");
	long long number = version != NULL ? config_setting_get_int64(version) : CONFIG_VERSION;

	if (number > CONFIG_VERSION) {
		reader_complain(
			reader, config_setting_source_line(version),
			"the file has version %lld but this smld reads up to %d; upgrade sml",
			number, CONFIG_VERSION);
		return;
	}
	if (number < 1) {
		reader_complain(reader, config_setting_source_line(version),
				"version is not a format's number; write version = %d;",
				CONFIG_VERSION);
	}
	config_setting_remove(root, "version");
	read_group(reader, "", root);
	read_further_ports(reader, root);
	if (reader->problems == 0) {
		combinations_check(reader);
	}
}

struct settings *
settings_load(const char *path, FILE *report)
{
	return settings_load_over(&config_defaults, path, report);
}

struct settings *
settings_load_over(const struct settings *defaults, const char *path, FILE *report)
{
	struct loaded_settings *loaded = must_alloc(1, sizeof(*loaded));
	struct reader reader = {.path = path != NULL ? path : "smld", .report = report};

	memcpy(&loaded->settings, defaults, sizeof(*defaults));
	loaded->defaults = defaults;
	config_init(&loaded->tree);
	loaded->path = path;
	reader.settings = &loaded->settings;
	reader.tree = &loaded->tree;

	if (path != NULL && syntax_parse(&reader)) {
		read_tree(&reader);
	}
	if (reader.problems > 0) {
		settings_free(&loaded->settings);
		return NULL;
	}
	return &loaded->settings;
}

static bool
differs(const struct key *key, const char *one, const char *other)
{
	if (key->capacity > 0 &&
	    memcmp(one + key->count_offset, other + key->count_offset, sizeof(uint32_t)) != 0) {
		return true;
	}
	if (key->type != VALUE_STRING && key->type != VALUE_ENDPOINT) {
		return memcmp(one + key->offset, other + key->offset, key->bytes) != 0;
	}
	for (size_t i = 0; i < key->bytes / sizeof(char *); i++) {
		const char *text = ((char *const *)(one + key->offset))[i];

		if (text != NULL && strcmp(text, ((char *const *)(other + key->offset))[i]) != 0) {
			return true;
		}
	}
	return false;
}

static void
warn_of_further_ports(const struct settings *running, const struct settings *read)
{
	uint32_t count = settings_port_count(running);
	char path[PATH_BYTES];

	if (MAX(settings_port_count(read), 1) != MAX(count, 1)) {
		log_warning(
			"The number of ports has changed, but takes effect only after a restart.");
		return;
	}
	for (uint32_t index = 1; index < count; index++) {
		for (const struct key *key = config_keys; key < config_keys + config_key_count;
		     key++) {
			struct key moved;

			if (!is_of_each_port(key)) {
				continue;
			}
			moved = key_of_port(key, index, read->ports[index].section, path);
			if (differs(&moved, (const char *)running, (const char *)read)) {
				log_warning(
					"%s has changed, but takes effect only after a restart.",
					path);
			}
		}
	}
}

void
settings_reload(struct settings *settings)
{
	struct loaded_settings *running = (struct loaded_settings *)settings;
	char *from = (char *)settings_load_over(running->defaults, running->path, stderr),
	     *to = (char *)settings;
	uint32_t changes = 0;

	if (from == NULL) {
		log_error("The configuration was not reloaded. Correct it, and send SIGHUP again.");
		return;
	}
	for (const struct key *key = config_keys; key < config_keys + config_key_count; key++) {
		if (differs(key, to, from)) {
			changes += key->reloads;
			log_at(key->reloads ? LEVEL_INFO : LEVEL_WARNING, "%s has changed%s.",
			       key->path,
			       key->reloads ? "" : ", but takes effect only after a restart");
		}
		if (key->reloads) {
			memcpy(to + key->offset, from + key->offset, key->bytes);
			memcpy(to + key->count_offset, from + key->count_offset,
			       key->capacity > 0 ? sizeof(uint32_t) : 0);
		}
	}
	warn_of_further_ports(settings, (struct settings *)from);
	settings_free(running->reloaded);
	running->reloaded = (struct settings *)from;
	log_set_level(settings->log_level);
	log_info("Reloaded the configuration; %u key%s took a new value.", changes,
		 changes == 1 ? "" : "s");
}

void
settings_free(struct settings *settings)
{
	if (settings != NULL) {
		settings_free(((struct loaded_settings *)settings)->reloaded);
		config_destroy(&((struct loaded_settings *)settings)->tree);
		free(settings);
	}
}
