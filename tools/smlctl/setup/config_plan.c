/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/setup/config_plan.h"

#include "tools/smlctl/host/change.h"
#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/setup/config_edit.h"
#include "tools/smlctl/setup/lcores_plan.h"
#include "tools/smlctl/setup/port_plan.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define NEW_FILE "# Written by `smlctl setup`, and yours to edit: see smld.conf(5).\nversion = 1;\n"

/* The file's text without the set-up. NULL if it is missing, or is new and was not edited. */
static const char *
undone(const json_t *plan, const char *text)
{
	json_t *keys = json_object_get(plan, "keys");
	const char *key;
	json_t *change;

	if (text == NULL || same(text, literal_of(plan, "written"))) {
		return text != NULL ? literal_of(plan, "original") : NULL;
	}
	json_object_foreach (keys, key, change) {
		const char *section = text_at(split(key, "."), 0);

		if (key_is_ours(keys, text, key)) {
			text = config_edit_set(text, key, literal_of(change, "before"));
		}
		if (config_edit_get(text_of(plan, "original"), section) == NULL) {
			text = config_edit_drop_empty(text, section);
		}
	}
	/* The daemon would refuse what is left of a further port without its device. */
	for (int port = 1; port < MAX_PORTS; port++) {
		key = textf("%s.device", config_port_section(port));
		if (json_object_get(keys, key) != NULL && config_edit_get(text, key) == NULL) {
			text = config_edit_set(text, config_port_section(port), NULL);
		}
	}
	return text;
}

/* The first range of width ports, after the usual one, that no other daemon has. */
static void
plan_ports(struct draft *draft, const char *key, long usual, long width)
{
	const char *instance = draft->record->instance;
	json_t *others = instance_list(CONFIG_FOLDER, ".conf");
	long port = usual + width;

	for (size_t i = 0; i < json_array_size(others);) {
		const char *other = text_at(others, i++);

		if (!same(other, instance) &&
		    labs(config_number(config_values(other), key, usual) - port) < width) {
			port += width;
			i = 0;
		}
	}
	if (!draft_has(draft, key)) {
		draft_set(draft, key, textf("%ld", port));
	}
}

/* Another instance gets its own ports and socket, and is as well protected as the first. */
static void
plan_instance(struct draft *draft)
{
	static const char *const inherited[] = {"socket_group", "control.listen",
						"control.key_file", "control.seal", NULL};
	const char *first = file_text(instance_config_path(""));
	json_t *values = config_values("");

	plan_ports(draft, "control.port", DEFAULT_CONTROL_PORT, 1);
	plan_ports(draft, "port.udp_port", DEFAULT_UDP_PORT, UDP_PORTS_PER_DAEMON);
	if (!draft_has(draft, "socket")) {
		draft_set(
			draft, "socket",
			quoted(textf("/run/sml/%s.sock", instance_unit(draft->record->instance))));
	}
	for (int i = 0; inherited[i] != NULL && !draft->record->complete; i++) {
		if (json_object_get(values, inherited[i]) != NULL &&
		    !draft_has(draft, inherited[i])) {
			draft_set(draft, inherited[i], config_edit_get(first, inherited[i]));
		}
	}
}

static int
read_config(const char *instance, const char **text, json_t **values)
{
	const char *path = instance_config_path(instance);
	const char *problem;

	*text = file_text(path);
	if (*text == NULL && errno != ENOENT) {
		return fail(EXIT_FAILED, "cannot read %s: %s.", path, strerror(errno));
	}
	*values = config_parse(*text != NULL ? *text : "", &problem);
	if (*values == NULL) {
		return fail(EXIT_FAILED, "%s, %s; 'smld --check -c %s' explains it.", path, problem,
			    path);
	}
	return EXIT_OK;
}

static int
plan_nic(struct draft *draft)
{
	int status = port_plan(draft);

	if (status == EXIT_OK && draft->record->instance[0] != '\0' && draft->record->port == 0) {
		plan_instance(draft);
	}
	return status;
}

static int
plan_removal(struct draft *draft)
{
	const char *prefix = draft_port_key(draft, ""), *key;
	json_t *change;
	void *next;

	json_object_foreach_safe(draft->keys, next, key, change)
	{
		if (strncmp(key, prefix, strlen(prefix)) == 0) {
			json_object_del(draft->keys, key);
		}
	}
	draft->text = config_edit_set(draft->text, config_port_section(draft->record->port), NULL);
	return EXIT_OK;
}

static int
plan_with(int (*step)(struct draft *), const struct network *network, const struct record *record,
	  const struct request *request, json_t **plan)
{
	json_t *keys = json_object_get(record->config, "keys");
	struct draft draft = {record, request, network,
			      .keys = keep(keys != NULL ? json_deep_copy(keys) : json_object())};
	const char *problem;
	const char *text;
	int status = read_config(record->instance, &text, &draft.values);

	draft.text = text != NULL ? text : NEW_FILE;
	status = status == EXIT_OK ? step(&draft) : status;
	if (status != EXIT_OK) {
		return status;
	}
	status = lcores_plan(&draft, config_parse(draft.text, &problem));
	if (config_parse(draft.text, &problem) == NULL) {
		return fail(EXIT_FAILED,
			    "%s has a value where a section such as port belongs; 'smld --check' "
			    "shows it.",
			    instance_config_path(record->instance));
	}
	*plan = keep(json_pack("{s:s?, s:s, s:O}", "original", undone(record->config, text),
			       "written", draft.text, "keys", draft.keys));
	if (*plan == NULL) {
		return fail(EXIT_FAILED, "%s is not UTF-8; convert it with iconv.",
			    instance_config_path(record->instance));
	}
	return status;
}

int
config_plan(const struct network *network, const struct record *record,
	    const struct request *request, json_t **plan)
{
	return plan_with(plan_nic, network, record, request, plan);
}

int
config_plan_removal(const struct record *record, json_t **plan)
{
	return plan_with(plan_removal, NULL, record, &(struct request){0}, plan);
}

int
config_save(const struct record *record)
{
	const char *path = instance_config_path(record->instance);
	const char *text = file_text(path);
	json_t *keys = json_object_get(record->config, "keys");
	const char *written = text_of(record->config, "written");
	const char *key;
	json_t *change;

	json_object_foreach (keys, key, change) {
		const char *after = literal_of(change, "after");

		if (key_is_ours(keys, written, key) &&
		    !key_is_ours(keys, text != NULL ? text : "", key)) {
			change_note(after != NULL ? textf("set %s = %s", key, after)
						  : textf("unset %s", key));
		}
	}
	return change_file(path, written);
}

int
config_undo(const struct record *record)
{
	const char *path = instance_config_path(record->instance);
	const char *text;
	json_t *values;
	int status = read_config(record->instance, &text, &values);

	if (status != EXIT_OK) {
		return status;
	}
	text = undone(record->config, text);
	return text != NULL ? change_file(path, text) : change_remove(path);
}
