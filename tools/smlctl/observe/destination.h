/* SPDX-License-Identifier: Apache-2.0 */
/* The file that a command's --write option names. These return an exit_code. */
#pragma once

#include "tools/smlctl/command.h"

#include <stdio.h>

struct destination {
	const char *path; /* "-" is standard output */
	FILE *file;
};

/* A new file is for its owner alone, since it shows what jobs do. */
int destination_open(const char *path, struct destination *destination);

/* Says what was written: summary, which it takes, with --json, else the sentence. */
int destination_close(const struct invocation *invocation, struct destination *destination,
		      json_t *summary, const char *sentence);
