/* SPDX-License-Identifier: Apache-2.0 */
/* Reads and checks the configuration file. */
#pragma once

#include "config/settings.h"

#include <stdio.h>

/*
 * path NULL gives the defaults. Returns NULL after writing every problem to report, a line each, as
 * "file:line: cause; fix".
 */
struct settings *settings_load(const char *path, FILE *report);

/* The same, on top of other defaults, which must outlive the result. */
struct settings *settings_load_over(const struct settings *defaults, const char *path,
				    FILE *report);

/* Reads the file again and takes the keys that can change in a running daemon. Logs the outcome. */
void settings_reload(struct settings *settings);
void settings_free(struct settings *settings);
