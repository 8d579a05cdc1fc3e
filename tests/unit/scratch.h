/* SPDX-License-Identifier: Apache-2.0 */
/* A temporary working directory, for the fake sysfs and procfs files of one test. */
#pragma once

#include "harness.h"

#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SCRATCH_TEMPLATE "/tmp/sml-test-XXXXXX"

static char g_scratch[sizeof(SCRATCH_TEMPLATE)];

/* Returns the folder's path. */
static inline const char *
scratch_enter(void)
{
	memcpy(g_scratch, SCRATCH_TEMPLATE, sizeof(g_scratch));
	CU_ASSERT_FATAL(mkdtemp(g_scratch) != NULL && chdir(g_scratch) == 0);
	return g_scratch;
}

/* Also makes the folders that lead to the file. */
static inline void
scratch_write(const char *name, const char *text)
{
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s", name);
	for (char *slash = strchr(path, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdir(path, 0700);
		*slash = '/';
	}
	file = fopen(path, "we");
	CU_ASSERT_FATAL(file != NULL);
	CU_ASSERT(fputs(text, file) >= 0);
	CU_ASSERT(fclose(file) == 0);
}

static inline int
scratch_remove_entry(const char *path, const struct stat *status, int type, struct FTW *position)
{
	return remove(path);
}

static inline void
scratch_leave(void)
{
	CU_ASSERT(chdir("/") == 0 &&
		  nftw(g_scratch, scratch_remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
}
