/* SPDX-License-Identifier: Apache-2.0 */
/* Writes each event to stderr as one escaped line, with a priority prefix under journald. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum log_level { LEVEL_ERROR, LEVEL_WARNING, LEVEL_INFO, LEVEL_DEBUG, LEVEL_COUNT };

extern const char *const log_level_names[LEVEL_COUNT];

/* The rate limit of one call site. */
struct log_site {
	_Atomic uint64_t period;
	_Atomic uint32_t lines;
};

/* Any thread. */
void log_set_level(enum log_level level);
enum log_level log_get_level(void);
void log_write(struct log_site *site, enum log_level level, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

#define log_at(level, ...)                                                                         \
	do {                                                                                       \
		static struct log_site site_;                                                      \
		log_write(&site_, level, __VA_ARGS__);                                             \
	} while (0)

#define log_error(...) log_at(LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_at(LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_at(LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_at(LEVEL_DEBUG, __VA_ARGS__)
