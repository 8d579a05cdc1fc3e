/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/switchml/cfg.h"

#include "tools/smlctl/command.h"
#include "tools/smlctl/host/values.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_FILE_BYTES (1 << 20)
#define NO_BREAK_SPACE "\xc2\xa0"

static char *
trim(char *text)
{
	char *end = text + strlen(text);

	while (end > text && isspace((unsigned char)end[-1]))
		*--end = '\0';
	while (isspace((unsigned char)*text))
		text++;
	return text;
}

/* What stands between the two characters, or text itself if they do not enclose it. */
static char *
unwrap(char *text, char open, char close)
{
	size_t length = strlen(text);

	if (length < 2 || text[0] != open || text[length - 1] != close)
		return text;
	text[length - 1] = '\0';
	return trim(text + 1);
}

struct cfg_entry *
cfg_find(struct cfg *cfg, const char *name)
{
	for (size_t i = 0; i < cfg->count; i++)
		if (strcmp(cfg->entries[i].name, name) == 0)
			return &cfg->entries[i];
	return NULL;
}

struct cfg_entry *
cfg_take(struct cfg *cfg, const char *name)
{
	struct cfg_entry *entry = cfg_find(cfg, name);

	if (entry != NULL)
		entry->taken = true;
	return entry;
}

int
cfg_reject(const struct cfg *cfg, const struct cfg_entry *entry, const char *problem)
{
	return fail(EXIT_FAILED, "%s:%u: %s = %s: %s.", cfg->path, entry->line, entry->name,
		    entry->value, problem);
}

static int
add_entry(struct cfg *cfg, const char *section, char *text, unsigned line)
{
	struct cfg_entry entry = {.line = line};
	char *equals = strchr(text, '=');

	if (equals == NULL || equals == text)
		return fail(
			EXIT_FAILED,
			"%s:%u: \"%.80s\" is neither [section] nor name = value; a comment starts "
			"with #.",
			cfg->path, line, text);
	*equals = '\0';
	snprintf(entry.name, sizeof(entry.name), "%s%s%s", section, *section != '\0' ? "." : "",
		 trim(text));
	for (char *letter = entry.name; *letter != '\0'; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	entry.value = unwrap(trim(equals + 1), '"', '"');
	if (cfg_find(cfg, entry.name) != NULL)
		return cfg_reject(cfg, &entry, "this is set twice; keep one");
	if (cfg->count == CFG_MAX_ENTRIES)
		return cfg_reject(cfg, &entry, "a switchml.cfg has far fewer settings");
	cfg->entries[cfg->count++] = entry;
	return EXIT_OK;
}

static int
parse(struct cfg *cfg)
{
	const char *section = "";
	char *next = cfg->text + byte_order_mark_bytes(cfg->text);

	for (char *space = next; (space = strstr(space, NO_BREAK_SPACE)) != NULL;)
		memset(space, ' ', strlen(NO_BREAK_SPACE));
	for (unsigned line = 1; *next != '\0'; line++) {
		char *text = next;

		next += strcspn(next, "\r\n");
		next += strncmp(next, "\r\n", 2) == 0 ? 2 : *next != '\0';
		text[strcspn(text, "#\r\n")] = '\0';
		text = trim(text);
		if (*text == '[' && text[strlen(text) - 1] == ']')
			section = unwrap(text, '[', ']');
		else if (*text != '\0' && add_entry(cfg, section, text, line) != EXIT_OK)
			return EXIT_FAILED;
	}
	if (cfg->count == 0)
		return fail(EXIT_FAILED, "%s has no settings; name a worker's switchml.cfg.",
			    cfg->path);
	return EXIT_OK;
}

int
cfg_read(struct cfg *cfg, const char *path)
{
	FILE *file = fopen(strcmp(path, "-") == 0 ? "/dev/stdin" : path, "r");
	size_t bytes = 0;
	int cause = errno;

	*cfg = (struct cfg){.path = path, .text = calloc(1, MAX_FILE_BYTES + 1)};
	if (cfg->text == NULL)
		abort();
	if (file != NULL) {
		bytes = fread(cfg->text, 1, MAX_FILE_BYTES, file);
		cause = ferror(file) ? errno : 0;
		fclose(file);
	}
	if (cause != 0)
		return fail(EXIT_FAILED, "Cannot read %s: %s.", path, strerror(cause));
	if (bytes == MAX_FILE_BYTES)
		return fail(EXIT_FAILED, "%s has 1 MiB or more, so it is no switchml.cfg.", path);
	if (strlen(cfg->text) != bytes)
		return fail(EXIT_FAILED, "%s is binary or UTF-16; save it as UTF-8 text.", path);
	return parse(cfg);
}

void
cfg_free(struct cfg *cfg)
{
	free(cfg->text);
}
