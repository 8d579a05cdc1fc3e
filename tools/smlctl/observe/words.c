/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/observe/words.h"

#include "ipc/units.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#define LINE_COLUMNS 80

PRINTF_LIKE(1)
static struct words
words_of(const char *format, ...)
{
	struct words words;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(words.text, sizeof(words.text), format, arguments);
	va_end(arguments);
	return words;
}

/* Three significant digits, in the smallest unit that fits. Each unit is 1000 times the last. */
static struct words
scaled(double value, const char *const *units)
{
	int decimals = 0;

	for (; value >= 999.5 && units[1] != NULL; units++) {
		value /= 1000;
		decimals = value < 9.995 ? 2 : value < 99.95;
	}
	return words_of("%.*f%s", decimals, value, *units);
}

struct words
of_duration(double ns)
{
	long minutes = (long)(ns / NS_PER_S / 60);

	if (minutes < 10) {
		return scaled(ns, (const char *[]){" ns", " us", " ms", " s", NULL});
	}
	if (minutes < 120) {
		return words_of("%ld min", minutes);
	}
	return minutes < 48L * 60 ? words_of("%ld h", minutes / 60)
				  : words_of("%ld days", minutes / 60 / 24);
}

struct words
of_bytes(double bytes)
{
	return scaled(bytes, (const char *[]){" B", " kB", " MB", " GB", " TB", " PB", NULL});
}

struct words
of_bit_rate(double bits_per_s)
{
	return scaled(bits_per_s, (const char *[]){" b/s", " kb/s", " Mb/s", " Gb/s", NULL});
}

struct words
of_speed(double bits_per_s)
{
	return bits_per_s > 0 ? of_bit_rate(bits_per_s) : words_of("speed unknown");
}

struct words
of_count(double count)
{
	return scaled(count, (const char *[]){"", " k", " M", " G", " T", NULL});
}

struct words
of_share(double fraction)
{
	double percent = 100 * fraction;

	return words_of("%.*f%%",
			percent == 0 || percent >= 9.95 ? 0
			: percent < 0.995		? 2
							: 1,
			percent);
}

struct words
of_things(double count, const char *noun)
{
	return words_of("%.0f %s%s", count, noun, count == 1 ? "" : "s");
}

struct words
fitted(const char *text, int columns)
{
	char *safe = printable(text);
	size_t used = 0, before_last = 0;
	int width = 0, width_before_last = 0;
	struct words words;
	wchar_t character;

	while (safe[used] != '\0' && width <= columns && used < sizeof(words.text) / 2) {
		if (width < columns) {
			before_last = used;
			width_before_last = width;
		}
		used += mbrtowc(&character, safe + used, MB_CUR_MAX, &(mbstate_t){0});
		width += wcwidth(character);
	}
	if (safe[used] == '\0' && width <= columns) {
		words = words_of("%s%*s", safe, columns - width, "");
	} else {
		words = words_of("%.*s%-*s", (int)before_last, safe, columns - width_before_last,
				 "~");
	}
	free(safe);
	return words;
}

void
print_wrapped(const char *label, const char *format, ...)
{
	int indent = (int)strlen(label);
	size_t room = (size_t)(LINE_COLUMNS - indent);
	va_list arguments;
	char *text;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0) {
		abort();
	}
	va_end(arguments);
	for (const char *rest = text; *rest != '\0'; rest += strspn(rest, " ")) {
		const char *space = memrchr(rest, ' ', strnlen(rest, room + 1));
		size_t length = strlen(rest);

		if (length > room) {
			length = space != NULL ? (size_t)(space - rest) : strcspn(rest, " ");
		}
		print_line("%-*s%.*s", indent, rest == text ? label : "", (int)length, rest);
		rest += length;
	}
	free(text);
}
