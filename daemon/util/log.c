/* SPDX-License-Identifier: Apache-2.0 */
#include "util/log.h"

#include "ipc/clock.h"
#include "util/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <syslog.h>

#define PERIOD_NS (10 * NS_PER_S)
#define LINES_PER_PERIOD 50
#define LINE_BYTES 2048

const char *const log_level_names[LEVEL_COUNT] = {"error", "warning", "info", "debug"};

static _Atomic enum log_level g_level = LEVEL_INFO;

void
log_set_level(enum log_level level)
{
	g_level = level;
}

enum log_level
log_get_level(void)
{
	return g_level;
}

static void
print_line(enum log_level level, const char *line)
{
	static const int priorities[LEVEL_COUNT] = {LOG_ERR, LOG_WARNING, LOG_INFO, LOG_DEBUG};

	if (getenv("JOURNAL_STREAM") != NULL) {
		fprintf(stderr, "<%d>%s\n", priorities[level], line);
	} else {
		fprintf(stderr, "smld: %s: %s\n", log_level_names[level], line);
	}
}

void
log_write(struct log_site *site, enum log_level level, const char *format, ...)
{
	char raw[LINE_BYTES], line[LINE_BYTES];
	uint64_t period;
	va_list arguments;

	if (level > g_level) {
		return;
	}
	period = clock_now_ns() / PERIOD_NS;
	if (atomic_exchange(&site->period, period) != period) {
		uint32_t lines = atomic_exchange(&site->lines, 0);

		if (lines > LINES_PER_PERIOD) {
			snprintf(line, sizeof(line), "%u lines like the next were suppressed",
				 lines - LINES_PER_PERIOD);
			print_line(level, line);
		}
	}
	if (atomic_fetch_add(&site->lines, 1) >= LINES_PER_PERIOD) {
		return;
	}
	va_start(arguments, format);
	vsnprintf(raw, sizeof(raw), format, arguments);
	va_end(arguments);
	text_escape(line, sizeof(line), raw);
	print_line(level, line);
}
