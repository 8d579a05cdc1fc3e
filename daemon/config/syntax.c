/* SPDX-License-Identifier: Apache-2.0 */
/*
 * libconfig parses the file. Its tree does not show where it has wrapped a large integer, joined
 * two strings, or stopped at an unclosed comment or quote, so the text is searched for those first.
 */
#include "config/reader.h"
#include "util/alloc.h"
#include "util/text.h"
#include "util/util.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_FILE_BYTES MIB
#define UTF8_NO_BREAK_SPACE "\xc2\xa0"

static bool
starts_with(const char *text, const char *prefix)
{
	return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

/* text is zeroed, with room for MAX_FILE_BYTES + 2. Every line, the last too, gets an LF. */
static bool
read_lines(struct reader *reader, char *text)
{
	FILE *file = fopen(reader->path, "re");
	size_t bytes = file != NULL ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;
	unsigned line = 1;
	char *at;

	for (at = text; *at != '\0'; at++) {
		if (*at == '\r') {
			*at = at[1] == '\n' ? ' ' : '\n';
		}
		line += *at == '\n';
	}
	if (file == NULL || ferror(file)) {
		reader_complain(reader, 0, "%s; give smld -c a configuration file that it can read",
				strerror(errno));
	} else if (bytes > MAX_FILE_BYTES) {
		reader_complain(reader, 0,
				"the file is above 1 MiB; check that it is the right one");
	} else if (at < text + bytes) {
		reader_complain(reader, line,
				"the file has a NUL byte; save it as UTF-8, not UTF-16 or UTF-32");
	} else if (bytes == 0 || at[-1] != '\n') {
		*at = '\n';
	}
	if (file != NULL) {
		fclose(file);
	}
	return reader->problems == 0;
}

/* Each skip_ function returns where the text goes on, and may set *problem. */

static char *
skip_string(char *at, const char **problem)
{
	for (at++; *at != '"' && *at != '\n' && !starts_with(at, "\\x00"); at++) {
		at += *at == '\\' && at[1] != '\n';
	}
	if (*at == '\n') {
		*problem = "a double quote is not closed; close it on the same line";
	} else if (*at != '"') {
		*problem = "text cannot hold \\x00; remove it";
	} else if (at[1 + strspn(at + 1, " \t\n")] == '"') {
		*problem = "two texts would be joined into one; put a comma between them";
	}
	return at + 1;
}

static char *
skip_number(char *at, const char **problem)
{
	char *end;
	unsigned long long number = strtoull(at, &end, starts_with(at, "0x") ? 16 : 10);

	if (*end == '.' || *end == ':') { /* a decimal, or an address that lacks its quotes */
		return at + strspn(at, "0123456789abcdefx.:");
	}
	if (number > INT32_MAX) {
		*problem = "a number is too large for any key; check the unit in the key's name";
	} else if (at[0] == '0' && isdigit((unsigned char)at[1])) {
		*problem = "a number could be octal or decimal; write it without a leading zero";
	}
	return end;
}

/* Also blanks out the invisible characters that editors and web pages leave between tokens. */
static char *
skip_token(char *at, const char **problem)
{
	if (*at == '#' || starts_with(at, "//")) {
		return strchr(at, '\n');
	}
	if (*at == '"') {
		return skip_string(at, problem);
	}
	if (isdigit((unsigned char)*at) || *at == '.') {
		return skip_number(at, problem);
	}
	if (isalpha((unsigned char)*at)) {
		return at + 1 + strspn(at + 1, "0123456789_");
	}
	if (starts_with(at, "/*")) {
		if (strstr(at + 2, "*/") != NULL) {
			return strstr(at + 2, "*/") + 2;
		}
		*problem = "a comment is not closed; end it with */";
	} else if (starts_with(at, "@include")) {
		*problem = "@include is not supported; put the settings in this file";
	} else if (starts_with(at, UTF8_BOM)) {
		memset(at, ' ', strlen(UTF8_BOM));
	} else if (starts_with(at, UTF8_NO_BREAK_SPACE)) {
		memset(at, ' ', strlen(UTF8_NO_BREAK_SPACE));
	} else if (!isascii(*at)) {
		*problem = "a character is allowed only in text; put text in plain double quotes";
	}
	return at + 1;
}

static bool
check_tokens(struct reader *reader, char *text)
{
	unsigned line = 1;

	while (*text != '\0') {
		const char *problem = NULL;
		const char *end = skip_token(text, &problem);

		if (problem != NULL) {
			reader_complain(reader, line, "%s", problem);
			return false;
		}
		for (; text < end; text++) {
			line += *text == '\n';
		}
	}
	return true;
}

static void
explain_error(struct reader *reader, const char *text)
{
	const char *cause = config_error_text(reader->tree);
	const char *fix = "check that this key and the one before have a value, and write "
			  "section: { key = value; }; with text and addresses in double quotes";
	unsigned line = 1;

	for (; line < (unsigned)config_error_line(reader->tree); line++) {
		text = strchr(text, '\n') + 1;
		if (*text == '\0') {
			reader_complain(reader, line,
					"the file ends too early; add the missing value, ] or }");
			return;
		}
	}
	if (strstr(cause, "duplicate") != NULL) {
		fix = "give each key and each section once";
	} else if (strstr(cause, "mismatched") != NULL) {
		fix = "give a list only numbers or only text";
	}
	text += strspn(text, " \t");
	reader_complain(reader, line, "%s in `%.*s`; %s", cause, (int)MIN(strcspn(text, "\n"), 80),
			text, fix);
}

bool
syntax_parse(struct reader *reader)
{
	char *text = must_alloc(1, MAX_FILE_BYTES + 2);

	if (read_lines(reader, text) && check_tokens(reader, text) &&
	    !config_read_string(reader->tree, text)) {
		explain_error(reader, text);
	}
	free(text);
	return reader->problems == 0;
}
