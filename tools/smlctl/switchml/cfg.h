/* SPDX-License-Identifier: Apache-2.0 */
/* Reads a switchml.cfg: `[section]` and `name = value` lines, with comments from `#` on. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define CFG_MAX_ENTRIES 256

struct cfg_entry {
	char name[128]; /* with its section: "general.rank" */
	const char *value;
	unsigned line;
	bool taken;
};

struct cfg {
	const char *path;
	char *text;
	struct cfg_entry entries[CFG_MAX_ENTRIES];
	size_t count;
};

/* "-" is standard input. Returns an exit_code, and has explained a failure. Free cfg either way. */
int cfg_read(struct cfg *cfg, const char *path);
void cfg_free(struct cfg *cfg);

/* NULL if the file leaves it out. cfg_take() also marks it as taken. */
struct cfg_entry *cfg_find(struct cfg *cfg, const char *name);
struct cfg_entry *cfg_take(struct cfg *cfg, const char *name);

/* Prints "file:line: name = value: problem", and returns EXIT_FAILED. */
int cfg_reject(const struct cfg *cfg, const struct cfg_entry *entry, const char *problem);
