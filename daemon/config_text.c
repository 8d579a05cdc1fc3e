/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Prepares the file's text for libconfig, which wraps large integers, ignores what follows a NUL or
 * an unclosed comment, and ends the process when it is made to read a directory.
 */
#include "config_reader.h"

#include "core/util.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_FILE_BYTES MIB
#define BLANKS " \t\n"
#define UTF8_BOM "\xef\xbb\xbf"
#define UTF8_NO_BREAK_SPACE "\xc2\xa0"

static bool
starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool
is_line_comment(const char *at)
{
	return *at == '#' || starts_with(at, "//");
}

static unsigned
line_of(const char *text, const char *at)
{
	unsigned line = 1;

	for (; text < at; text++) {
		line += *text == '\n';
	}
	return line;
}

/* text has room for MAX_FILE_BYTES + 1. */
static void
read_file(struct reader *reader, char *text)
{
	FILE *file = fopen(reader->path, "re");
	size_t bytes = file != NULL ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;

	if (file == NULL || ferror(file)) {
		reader_complain(reader, 0, "%s; give smld -c a configuration file that it can read",
				strerror(errno));
	} else if (bytes > MAX_FILE_BYTES) {
		reader_complain(reader, 0,
				"the file is above 1 MiB; check that it is the right one");
	} else if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff") ||
		   (bytes > 1 && (text[0] == '\0') != (text[1] == '\0'))) {
		reader_complain(reader, 1, "the file is UTF-16 or UTF-32; save it as UTF-8");
	} else if (strlen(text) < bytes) {
		reader_complain(
			reader, line_of(text, text + strlen(text)),
			"the file has a NUL byte; remove it, or check that the file is whole");
	}
	if (file != NULL) {
		fclose(file);
	}
}

/* Ends every line, the last too, with LF. text has room for one more byte. */
static void
unify_line_ends(char *text)
{
	char *out = text;

	for (const char *in = text; *in != '\0'; in++) {
		if (*in != '\r') {
			*out++ = *in;
		} else if (in[1] != '\n') {
			*out++ = '\n';
		}
	}
	if (out == text || out[-1] != '\n') {
		*out++ = '\n';
	}
	*out = '\0';
}

/* Each scan_ function returns the length of the token at `at`, or 0 after it has complained. */

static size_t
scan_string(struct reader *reader, const char *text, const char *at)
{
	const char *end = at + 1;

	for (; *end != '"' && *end != '\n'; end++) {
		if (strncasecmp(end, "\\x00", 4) == 0) {
			reader_complain(reader, line_of(text, at),
					"text cannot hold \\x00; remove it");
			return 0;
		}
		end += *end == '\\' && end[1] != '\n';
	}
	if (*end == '\n') {
		reader_complain(reader, line_of(text, at),
				"a double quote is not closed; close it on the same line");
		return 0;
	}
	end++;
	if (end[strspn(end, BLANKS)] == '"') {
		reader_complain(reader, line_of(text, at),
				"two texts would be joined into one; put a comma between them");
		return 0;
	}
	return (size_t)(end - at);
}

static size_t
scan_number(struct reader *reader, const char *text, const char *at)
{
	char *end;
	unsigned long long number = strtoull(at, &end, strncasecmp(at, "0x", 2) == 0 ? 16 : 10);
	int length = (int)(end - at);

	if (*end == '.' || *end == ':') { /* a decimal, or an address that lacks its quotes */
		return strspn(at, DIGITS "abcdefx.:");
	}
	if (number > INT32_MAX) {
		reader_complain(reader, line_of(text, at),
				"%.*s is too large for any key; check the unit in the key's name",
				MIN(length, 40), at);
		return 0;
	}
	if (at[0] == '0' && isdigit((unsigned char)at[1])) {
		reader_complain(reader, line_of(text, at),
				"%.*s could be octal or decimal; write it without a leading zero",
				MIN(length, 40), at);
		return 0;
	}
	return (size_t)length;
}

/* libconfig would blame the next key's line. `at` follows the = or :. */
static bool
lacks_value(const char *at)
{
	const char *line_end = strchr(at, '\n');

	at += strspn(at, BLANKS);
	while (is_line_comment(at)) {
		at += strcspn(at, "\n");
		at += strspn(at, BLANKS);
	}
	if (at > line_end && isalpha((unsigned char)*at)) {
		return strncasecmp(at, "true", 4) != 0 && strncasecmp(at, "false", 5) != 0;
	}
	return *at == ';' || *at == '}';
}

static size_t
scan_token(struct reader *reader, const char *text, char *at)
{
	const char *problem;

	if (is_line_comment(at)) {
		return strcspn(at, "\n");
	}
	if (*at == '"') {
		return scan_string(reader, text, at);
	}
	if (isdigit((unsigned char)*at)) {
		return scan_number(reader, text, at);
	}
	if (isalpha((unsigned char)*at) || *at == '.') {
		return 1 + strspn(at + 1, DIGITS "_");
	}
	if (starts_with(at, UTF8_BOM) || starts_with(at, UTF8_NO_BREAK_SPACE)) {
		size_t length = strlen(starts_with(at, UTF8_BOM) ? UTF8_BOM : UTF8_NO_BREAK_SPACE);

		memset(at, ' ', length);
		return length;
	}
	if (starts_with(at, "/*")) {
		const char *end = strstr(at + 2, "*/");

		if (end != NULL) {
			return (size_t)(end + 2 - at);
		}
		problem = "a comment is not closed; end it with */";
	} else if (starts_with(at, "@include")) {
		problem = "@include is not supported; put the settings in this file";
	} else if ((*at == '=' || *at == ':') && lacks_value(at + 1)) {
		problem = "a key has no value; give it one, or remove the key";
	} else if (*at == '\'' || !isascii(*at)) {
		problem = "this character is allowed only in text; put text in plain double quotes";
	} else {
		return 1;
	}
	reader_complain(reader, line_of(text, at), "%s", problem);
	return 0;
}

char *
reader_load_text(struct reader *reader)
{
	char *text = calloc(1, MAX_FILE_BYTES + 2);

	if (text == NULL) {
		reader_complain(reader, 0, "out of memory; free some");
		return NULL;
	}
	read_file(reader, text);
	if (reader->problems == 0) {
		unify_line_ends(text);
	}
	for (char *at = text; reader->problems == 0 && *at != '\0';) {
		at += scan_token(reader, text, at);
	}
	if (reader->problems > 0) {
		free(text);
		return NULL;
	}
	return text;
}

void
reader_explain_syntax(struct reader *reader, const char *text)
{
	const char *cause = config_error_text(reader->tree);
	const char *fix = "write key = value; with text and addresses in double quotes, inside "
			  "section: { ... };";
	unsigned line = 1;

	for (; line < (unsigned)config_error_line(reader->tree); line++) {
		const char *next = strchr(text, '\n') + 1;

		if (*next == '\0') {
			reader_complain(reader, line,
					"the file ends too early; add the missing value, ] or }");
			return;
		}
		text = next;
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
