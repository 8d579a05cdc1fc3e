/* SPDX-License-Identifier: Apache-2.0 */
/* Matches the file's keys with the known ones. */
#include "config.h"

#include "config_reader.h"
#include "core/text.h"
#include "core/util.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define PATH_BYTES 64 /* above every known key */
#define MAX_REPORTED 50

struct loaded_settings {
	struct settings settings;
	config_t tree; /* owns the strings */
};

void
reader_complain(struct reader *reader, unsigned line, const char *format, ...)
{
	char problem[512];
	char raw[PATH_MAX + sizeof(problem)];
	char escaped[sizeof(raw)];
	char place[16] = "";
	va_list arguments;

	if (++reader->problems > MAX_REPORTED) {
		return;
	}
	va_start(arguments, format);
	vsnprintf(problem, sizeof(problem), format, arguments);
	va_end(arguments);
	if (line > 0) {
		snprintf(place, sizeof(place), ":%u", line);
	}
	snprintf(raw, sizeof(raw), "%s%s: %s", reader->path, place, problem);
	text_escape(escaped, sizeof(escaped), raw);
	fprintf(reader->report, "%s\n", escaped);
}

/* Edits that turn one name into the other, case apart. Both are shorter than PATH_BYTES. */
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

/* A name that lacks only its unit or another ending is as near as a slip of one letter. */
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
	} else if (strcmp(section, home) == 0) {
		reader_complain(reader, line, "unknown key %s; the nearest known one is %s", path,
				nearest);
	} else if (home[0] == '\0') {
		reader_complain(reader, line,
				"unknown key %s; the nearest known one is %s, outside any section",
				path, nearest);
	} else {
		reader_complain(
			reader, line,
			"unknown key %s; the nearest known one is %s, written %s: { %s = ...; };",
			path, nearest, home, name);
	}
}

static void
read_key(struct reader *reader, const char *section, const config_setting_t *value)
{
	char path[PATH_BYTES];

	snprintf(path, sizeof(path), "%s%s%s", section, section[0] != '\0' ? "." : "",
		 config_setting_name(value));
	for (size_t i = 0; i < config_key_count; i++) {
		if (strcmp(path, config_keys[i].path) == 0) {
			reader_store(reader, &config_keys[i], value);
			return;
		}
	}
	report_unknown(reader, path, value);
}

/* The name of the section's first key, or NULL if there is no such section. */
static const char *
first_key_of(const char *section)
{
	for (size_t i = 0; i < config_key_count; i++) {
		char home[PATH_BYTES];
		const char *name = split_path(config_keys[i].path, home);

		if (strcmp(section, home) == 0) {
			return name;
		}
	}
	return NULL;
}

static void
read_top_level(struct reader *reader, const config_setting_t *value)
{
	const char *name = config_setting_name(value);
	const char *first_key = first_key_of(name);

	if (first_key == NULL) {
		read_key(reader, "", value);
	} else if (!config_setting_is_group(value)) {
		reader_complain(reader, config_setting_source_line(value),
				"%s is a section; write it as %s: { %s = ...; };", name, name,
				first_key);
	} else {
		for (int i = 0; i < config_setting_length(value); i++) {
			read_key(reader, name, config_setting_get_elem(value, (unsigned)i));
		}
	}
}

static void
read_tree(struct reader *reader)
{
	const config_setting_t *root = config_root_setting(reader->tree);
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
	for (int i = 0; i < config_setting_length(root); i++) {
		const config_setting_t *value = config_setting_get_elem(root, (unsigned)i);

		if (value != version) {
			read_top_level(reader, value);
		}
	}
	if (reader->problems == 0) {
		reader_check_combinations(reader);
	}
}

struct settings *
settings_load(const char *path, FILE *report)
{
	struct loaded_settings *loaded = malloc(sizeof(*loaded));
	struct reader reader = {.path = path != NULL ? path : "smld", .report = report};
	char *text;

	if (loaded == NULL) {
		reader_complain(&reader, 0, "out of memory; free some");
		return NULL;
	}
	memcpy(&loaded->settings, &config_defaults, sizeof(config_defaults));
	config_init(&loaded->tree);
	reader.settings = &loaded->settings;
	reader.tree = &loaded->tree;

	text = path != NULL ? reader_load_text(&reader) : NULL;
	if (text != NULL && config_read_string(&loaded->tree, text) == CONFIG_TRUE) {
		read_tree(&reader);
	} else if (text != NULL) {
		reader_explain_syntax(&reader, text);
	}
	free(text);
	if (reader.problems > MAX_REPORTED) {
		fprintf(report, "and %u more problems\n", reader.problems - MAX_REPORTED);
	}
	if (reader.problems > 0) {
		settings_free(&loaded->settings);
		return NULL;
	}
	return &loaded->settings;
}

void
settings_free(struct settings *settings)
{
	if (settings != NULL) {
		struct loaded_settings *loaded =
			CONTAINER_OF(settings, struct loaded_settings, settings);

		config_destroy(&loaded->tree);
		free(loaded);
	}
}
