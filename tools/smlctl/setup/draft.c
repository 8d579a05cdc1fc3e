/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/setup/draft.h"

#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/setup/config_edit.h"

const char *
literal_of(const json_t *change, const char *side)
{
	return json_string_value(json_object_get(change, side));
}

bool
key_is_ours(const json_t *keys, const char *text, const char *key)
{
	const json_t *change = json_object_get(keys, key);
	const char *now = config_edit_get(text, key);
	const char *after = literal_of(change, "after");

	return change != NULL && (now == after || same(now, after));
}

void
draft_set(struct draft *draft, const char *key, const char *literal)
{
	const char *now = config_edit_get(draft->text, key);
	const char *before = key_is_ours(draft->keys, draft->text, key)
				     ? literal_of(json_object_get(draft->keys, key), "before")
				     : now;

	if (now != literal && !same(now, literal)) {
		draft->text = config_edit_set(draft->text, key, literal);
		json_object_set_new(draft->keys, key,
				    json_pack("{s:s?, s:s?}", "before", before, "after", literal));
	}
}

const char *
draft_port_key(const struct draft *draft, const char *name)
{
	return textf("%s.%s", config_port_section(draft->record->port), name);
}

const char *
quoted(const char *text)
{
	return text != NULL ? textf("\"%s\"", text) : NULL;
}

bool
draft_has(const struct draft *draft, const char *key)
{
	const json_t *value = json_object_get(draft->values, key);

	return value != NULL && !same(json_string_value(value), "") &&
	       !(json_is_array(value) && json_array_size(value) == 0);
}
