/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Reads the host's files. With $SMLCTL_ROOT set, as in the tests, every path lies under that folder
 * and programs come only from its bin/, so nothing reaches the real host.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

const char *file_root(void); /* "" on a real host */
const char *file_real_path(const char *path);

bool file_exists(const char *path);

/* These give NULL and errno if the file cannot be read. */
const char *file_text(const char *path);
const char *file_line(const char *path);      /* the first, without its newline */
const char *file_link_name(const char *path); /* the last part of a link's target */

long file_number(const char *path, long otherwise);

/* The sorted names in a folder, without hidden ones; empty if it is missing. */
json_t *file_list(const char *path);
