/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Every change to the host is made here, and is shown as it is made. A dry run only shows it.
 * Functions that return an int return an exit_code and have printed the reason for a failure.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Quiet changes are only collected for change_log(). */
void change_begin(bool dry_run, bool quiet);
bool change_is_dry_run(void);
json_t *change_log(void);

/* EXIT_OK for root, a dry run or a test's root. */
int change_check_privilege(const char *command);

/*
 * Checks the privilege, waits for other set-ups and teardowns, and keeps smlctl running if its
 * terminal is lost.
 */
int change_take_host(const char *command);

/* Waits for the lock of this name. Returns a descriptor to close, or -1 without a lock. */
int change_lock(const char *name);

int change_run(const char *const *argv);

/* The same, but prints no failure: returns its description, or NULL. */
const char *change_try(const char *const *argv);

/* Shows a change that is part of the next one. */
void change_note(const char *description);

/* Writes a number or a word to a file of the kernel's. */
int change_attribute(const char *path, const char *value);

/* Atomic and durable. Keeps a file's owner and mode, follows a link, and skips equal text. */
int change_file(const char *path, const char *text);

/* A missing file is no failure. */
int change_remove(const char *path);
