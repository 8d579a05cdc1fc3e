/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/headroom.h"

#include "libsmlclient/failure.h"
#include "libsmlclient/number.h"

#include <limits.h>
#include <stdio.h>

struct hierarchy {
	const char *marker; /* before the path, in /proc/self/cgroup */
	const char *mount;
	const char *limit;
	const char *usage;
	const char *reclaimable[2]; /* keys of memory.stat */
};

static const struct hierarchy hierarchies[] = {
	{"0::",
	 "/sys/fs/cgroup",
	 "memory.max",
	 "memory.current",
	 {"inactive_file ", "active_file "}},
	{":memory:",
	 "/sys/fs/cgroup/memory",
	 "memory.limit_in_bytes",
	 "memory.usage_in_bytes",
	 {"total_inactive_file ", "total_active_file "}},
};

/* Finds the first line that holds key, at its start if `anchored`. Returns what follows the key. */
static char *
find_line(const char *folder, const char *name, const char *key, bool anchored, char line[PATH_MAX])
{
	char *found = NULL;
	FILE *file;

	snprintf(line, PATH_MAX, "%s/%s", folder, name);
	file = fopen(line, "re");
	if (file == NULL) {
		return NULL;
	}
	while (found == NULL && fgets(line, PATH_MAX, file) != NULL) {
		line[strcspn(line, "\n")] = '\0';
		found = strstr(line, key);
		if (anchored && found != line) {
			found = NULL;
		}
	}
	fclose(file);
	return found != NULL ? found + strlen(key) : NULL;
}

static uint64_t
read_number(const char *folder, const char *name, const char *key, uint64_t fallback)
{
	char line[PATH_MAX];
	const char *text = find_line(folder, name, key, true, line);
	uint64_t value;

	return text != NULL && parse_digits(text + strspn(text, " "), &value) != NULL ? value
										      : fallback;
}

static uint64_t
cgroup_headroom(const char *folder, const struct hierarchy *hierarchy)
{
	uint64_t limit = read_number(folder, hierarchy->limit, "", UINT64_MAX);
	uint64_t used;

	if (limit == UINT64_MAX) {
		return limit;
	}
	used = read_number(folder, hierarchy->usage, "", 0);
	for (int i = 0; i < 2; i++) {
		uint64_t cache = read_number(folder, "memory.stat", hierarchy->reclaimable[i], 0);

		used -= MIN(used, cache);
	}
	return limit - MIN(limit, used);
}

/* Every ancestor's limit applies too. */
static uint64_t
hierarchy_headroom(const char *root, const struct hierarchy *hierarchy)
{
	char line[PATH_MAX], folder[PATH_MAX];
	char *path = find_line(root, "proc/self/cgroup", hierarchy->marker, false, line);
	uint64_t least = UINT64_MAX;

	while (path != NULL) {
		char *parent_end = strrchr(path, '/');
		uint64_t headroom;

		snprintf(folder, sizeof(folder), "%s%s%s", root, hierarchy->mount, path);
		headroom = cgroup_headroom(folder, hierarchy);
		least = MIN(least, headroom);
		if (parent_end == NULL) {
			break;
		}
		*parent_end = '\0';
	}
	return least;
}

uint64_t
memory_headroom(const char *root)
{
	uint64_t available_kib = read_number(root, "proc/meminfo", "MemAvailable:", UINT64_MAX);
	uint64_t least = available_kib == UINT64_MAX ? UINT64_MAX : available_kib * KIB;

	for (size_t i = 0; i < sizeof(hierarchies) / sizeof(hierarchies[0]); i++) {
		uint64_t headroom = hierarchy_headroom(root, &hierarchies[i]);

		least = MIN(least, headroom);
	}
	return least;
}
