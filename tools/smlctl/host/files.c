/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/host/files.h"

#include "tools/smlctl/host/values.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *
file_root(void)
{
	const char *root = getenv("SMLCTL_ROOT");

	return root != NULL ? root : "";
}

const char *
file_real_path(const char *path)
{
	return textf("%s%s", file_root(), path);
}

bool
file_exists(const char *path)
{
	return access(file_real_path(path), F_OK) == 0;
}

const char *
file_text(const char *path)
{
	FILE *file = fopen(file_real_path(path), "re");
	const char *text = NULL;
	char *buffer = NULL;
	size_t capacity = 0;
	ssize_t length;
	int error;

	if (file == NULL) {
		return NULL;
	}
	length = getdelim(&buffer, &capacity, '\0', file);
	error = ferror(file) ? errno : EILSEQ; /* short of the end, a NUL byte stopped it */
	if (feof(file)) {
		text = textf("%s", length > 0 ? buffer : "");
	}
	free(buffer);
	fclose(file);
	errno = error;
	return text;
}

const char *
file_line(const char *path)
{
	const char *text = file_text(path);

	return text != NULL ? textf("%.*s", (int)strcspn(text, "\n"), text) : NULL;
}

const char *
file_link_name(const char *path)
{
	char target[PATH_MAX] = "";

	if (readlink(file_real_path(path), target, sizeof(target) - 1) < 0) {
		return NULL;
	}
	return textf("%s", basename(target));
}

long
file_number(const char *path, long otherwise)
{
	const char *line = file_line(path);

	return line != NULL && line[0] != '\0' ? strtol(line, NULL, 0) : otherwise;
}

json_t *
file_list(const char *path)
{
	json_t *names = keep(json_array());
	struct dirent **entries = NULL;
	int count = scandir(file_real_path(path), &entries, NULL, alphasort);

	for (int i = 0; i < count; i++) {
		if (entries[i]->d_name[0] != '.') {
			json_array_append_new(names, json_string_nocheck(entries[i]->d_name));
		}
		free(entries[i]);
	}
	free(entries);
	return names;
}
