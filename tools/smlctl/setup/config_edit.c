/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/setup/config_edit.h"

#include "tools/smlctl/host/values.h"

#include <ctype.h>
#include <string.h>

#define PUNCTUATION "=:;,{}[]()"
#define INVISIBLE "\xef\xc2" /* how a byte order mark and a no-break space begin */

struct setting {
	const char *name;
	const char *value;
	const char *value_end;
	const char *end; /* after any terminator */
};

/* Skips white space, comments, byte order marks and no-break spaces. */
static const char *
skip_blank(const char *at)
{
	for (;;) {
		if (isspace((unsigned char)*at) || (unsigned char)*at >= 0x80) {
			at++;
		} else if (*at == '#' || strncmp(at, "//", 2) == 0) {
			at += strcspn(at, "\r\n");
		} else if (strncmp(at, "/*", 2) == 0) {
			const char *close = strstr(at + 2, "*/");

			at = close != NULL ? close + 2 : strchr(at, '\0');
		} else {
			return at;
		}
	}
}

static const char *
token_end(const char *at)
{
	if (*at == '"') {
		for (at++; *at != '"' && *at != '\0'; at++) {
			at += at[0] == '\\' && at[1] != '\0';
		}
		return at + (*at != '\0');
	}
	if (*at == '\0' || strchr(PUNCTUATION, *at) != NULL) {
		return at + (*at != '\0');
	}
	return at + 1 + strcspn(at + 1, PUNCTUATION INVISIBLE " \t\r\n\f\"#/");
}

static const char *
value_end(const char *at)
{
	int depth = 0;

	for (;;) {
		const char *end = token_end(at);
		const char *next = skip_blank(end);

		depth += (*at == '{' || *at == '[' || *at == '(') -
			 (*at == '}' || *at == ']' || *at == ')');
		/* Strings that follow each other are one value. */
		if (*next == '\0' || (depth <= 0 && (*at != '"' || *next != '"'))) {
			return end;
		}
		at = next;
	}
}

/* Looks through the settings from at to the end of their group. */
static bool
find_in(const char *at, const char *name, struct setting *setting)
{
	while (*(at = skip_blank(at)) != '\0' && *at != '}') {
		const char *name_end = token_end(at);
		const char *after;

		setting->name = at;
		setting->value = skip_blank(token_end(skip_blank(name_end)));
		setting->value_end = value_end(setting->value);
		after = skip_blank(setting->value_end);
		setting->end = *after == ';' || *after == ',' ? after + 1 : setting->value_end;
		if (same(textf("%.*s", (int)(name_end - at), at), name)) {
			return true;
		}
		at = setting->end;
	}
	return false;
}

static const char *
group_of(const char *key)
{
	return strchr(key, '.') != NULL ? textf("%.*s", (int)strcspn(key, "."), key) : NULL;
}

/* Just after the brace that opens the key's group; NULL if there is no such group. */
static const char *
group_body(const char *text, const char *key)
{
	struct setting group;

	return find_in(text, group_of(key), &group) && *group.value == '{' ? group.value + 1 : NULL;
}

static bool
find(const char *text, const char *key, struct setting *setting)
{
	const char *body;

	if (group_of(key) == NULL) {
		return find_in(text, key, setting);
	}
	body = group_body(text, key);
	return body != NULL && find_in(body, strchr(key, '.') + 1, setting);
}

const char *
config_edit_get(const char *text, const char *key)
{
	struct setting setting;

	if (!find(text, key, &setting)) {
		return NULL;
	}
	return textf("%.*s", (int)(setting.value_end - setting.value), setting.value);
}

static const char *
splice(const char *text, const char *from, const char *to, const char *replacement)
{
	return textf("%.*s%s%s", (int)(from - text), text, replacement, to);
}

static bool
ends_line(const char *at)
{
	return *at == '\n' || *at == '\r';
}

/* A setting that is alone on its line takes the line with it. */
static const char *
remove_setting(const char *text, const struct setting *setting)
{
	const char *from = setting->name;
	const char *to = setting->end + strspn(setting->end, " \t");

	while (from > text && isblank((unsigned char)from[-1])) {
		from--;
	}
	if ((from == text || ends_line(from - 1)) && ends_line(to)) {
		return splice(text, from, to + 1 + (to[0] == '\r' && to[1] == '\n'), "");
	}
	return splice(text, setting->name, setting->end, "");
}

static const char *
add_setting(const char *text, const char *key, const char *literal)
{
	const char *first = text + strcspn(text, "\r\n");
	const char *newline = first[0] != '\r' ? "\n" : first[1] == '\n' ? "\r\n" : "\r";
	const char *gap = text[0] == '\0' || ends_line(strchr(text, '\0') - 1) ? "" : newline;
	const char *name = strchr(key, '.');
	const char *close;
	const char *line;
	struct setting group;

	if (name == NULL) {
		return textf("%s%s%s = %s;%s", text, gap, key, literal, newline);
	}
	line = textf("\t%s = %s;%s", name + 1, literal, newline);
	if (!find_in(text, group_of(key), &group)) {
		return textf("%s%s%s: {%s%s};%s", text, gap, group_of(key), newline, line, newline);
	}
	close = group.value_end - 1;
	return splice(text, close, close,
		      ends_line(close - 1) ? line : textf("%s%s", newline, line));
}

const char *
config_edit_set(const char *text, const char *key, const char *literal)
{
	struct setting setting;

	if (!find(text, key, &setting)) {
		return literal != NULL ? add_setting(text, key, literal) : text;
	}
	return literal != NULL ? splice(text, setting.value, setting.value_end, literal)
			       : remove_setting(text, &setting);
}

const char *
config_edit_drop_empty(const char *text, const char *group)
{
	struct setting setting;

	if (!find_in(text, group, &setting) || *setting.value != '{' ||
	    setting.value[1 + strspn(setting.value + 1, " \t\r\n")] != '}') {
		return text;
	}
	return remove_setting(text, &setting);
}
