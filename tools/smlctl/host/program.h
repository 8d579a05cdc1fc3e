/* SPDX-License-Identifier: Apache-2.0 */
/* Runs the host's programs, by argument list and never through a shell. */
#pragma once

#include <jansson.h>

#define ARGV(...) ((const char *[]){__VA_ARGS__, NULL})

struct program_result {
	const char *output;
	const char *complaint; /* NULL after exit status 0; else the command and what it said */
};

struct program_result program_run(const char *const *argv);

/* NULL if the program fails. */
const char *program_output(const char *const *argv);
json_t *program_json(const char *const *argv);

/* The command as a person would type it. */
const char *program_describe(const char *const *argv);
