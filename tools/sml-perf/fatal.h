/* SPDX-License-Identifier: Apache-2.0 */
/* A benchmark has nothing to recover: every failure ends it, with the reason on standard error. */
#pragma once

#include <stddef.h>

#define EXIT_USAGE 2

_Noreturn void fatal(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Takes what an sml call returned. */
void must(int result);

/* Zeroed. */
void *must_allocate(size_t count, size_t size);
