/* SPDX-License-Identifier: Apache-2.0 */
/* Reads and checks the configuration file. */
#pragma once

#include "core/settings.h"

#include <stdio.h>

#define CONFIG_DEFAULT_PATH "/etc/sml/smld.conf"

/*
 * path NULL gives the defaults. Returns NULL after writing every problem to report, a line each, as
 * "file:line: cause; fix".
 */
struct settings *settings_load(const char *path, FILE *report);
void settings_free(struct settings *settings);
