/* SPDX-License-Identifier: Apache-2.0 */
/* Which requests there are and who may make them, and those that only set something. */
#include "control/stats.h"

#include "core/util.h"

#include <string.h>

bool
stats_read_number(struct asker *asker, json_t *request, const char *key, uint32_t min, uint32_t max,
		  uint32_t *value)
{
	struct fields fields = {request, true};

	if (json_object_get(request, key) != NULL) {
		*value = field_number(&fields, key, min, max);
	}
	if (!fields.valid) {
		stats_refuse(asker, "\"%s\" must be from %u to %u.", key, min, max);
	}
	return fields.valid;
}

static void
on_status(struct asker *asker, json_t *request)
{
	stats_answer(asker, stats_status(asker->control, &asker->viewer));
}

static void
on_log_level(struct asker *asker, json_t *request)
{
	const char *name = json_string_value(json_object_get(request, "level"));
	enum log_level level = 0;

	if (name != NULL) {
		while (level < LEVEL_COUNT && strcmp(name, log_level_names[level]) != 0) {
			level++;
		}
		if (level == LEVEL_COUNT) {
			stats_refuse(asker,
				     "There is no level \"%s\". Use error, warning, info or debug.",
				     name);
			return;
		}
		log_set_level(level);
		log_info("User %u set the log level to %s.", asker->viewer.user, name);
	}
	stats_answer(asker, json_pack("{ss}", "log_level", log_level_names[log_get_level()]));
}

static void
set_draining(struct asker *asker, bool draining, bool only_if_idle)
{
	struct control *control = asker->control;
	json_t *reply = json_object();

	if (stats_put_work(reply, control) == 0 || !only_if_idle) {
		if (control->draining != draining) {
			log_info("User %u told the daemon to %s new jobs.", asker->viewer.user,
				 draining ? "refuse" : "take");
		}
		control->draining = draining;
	}
	json_object_set_new(reply, "draining", json_boolean(control->draining));
	stats_answer(asker, reply);
}

static void
on_drain(struct asker *asker, json_t *request)
{
	set_draining(asker, true, json_is_true(json_object_get(request, "if_idle")));
}

static void
on_resume(struct asker *asker, json_t *request)
{
	set_draining(asker, false, false);
}

#define MAX_ARGUMENTS 7

static const struct command {
	const char *name;
	void (*run)(struct asker *asker, json_t *request);
	bool privileged;
	struct {
		const char *name;
		json_type type; /* JSON_TRUE stands for both booleans */
	} arguments[MAX_ARGUMENTS];
} commands[] = {
	{"status", on_status, false, {{0}}},
	{"group", stats_on_group, false, {{"id", JSON_STRING}}},
	{"trace", stats_on_trace, false, {{"id", JSON_STRING}}},
	{"ping",
	 stats_on_ping,
	 false,
	 {{"host", JSON_STRING},
	  {"count", JSON_INTEGER},
	  {"size", JSON_INTEGER},
	  {"window", JSON_INTEGER},
	  {"interval_us", JSON_INTEGER},
	  {"duration_ms", JSON_INTEGER},
	  {"wait_ms", JSON_INTEGER}}},
	{"capture", stats_on_capture, true, {{"snap_bytes", JSON_INTEGER}}},
	{"frames", stats_on_frames, true, {{0}}},
	{"log_level", on_log_level, true, {{"level", JSON_STRING}}},
	{"drain", on_drain, true, {{"if_idle", JSON_TRUE}}},
	{"resume", on_resume, true, {{0}}},
};

static bool
takes_argument(const struct command *command, const char *key, const json_t *value)
{
	json_type type = json_is_boolean(value) ? JSON_TRUE : json_typeof(value);

	for (size_t i = 0; i < MAX_ARGUMENTS && command->arguments[i].name != NULL; i++) {
		if (strcmp(key, command->arguments[i].name) == 0) {
			return type == command->arguments[i].type;
		}
	}
	return strcmp(key, "command") == 0;
}

/* A misspelt argument is refused, since ignoring "if_idle", say, would do the wrong thing. */
static void
check_and_run(struct asker *asker, const struct command *command, json_t *request)
{
	const char *key;
	json_t *value;

	if (command->privileged && !asker->viewer.privileged) {
		stats_refuse(asker, "Only root and the daemon's user may use \"%s\". Try sudo.",
			     command->name);
		return;
	}
	json_object_foreach (request, key, value) {
		if (!takes_argument(command, key, value)) {
			stats_refuse(asker, "\"%s\" takes no argument \"%s\" of that type.",
				     command->name, key);
			return;
		}
	}
	command->run(asker, request);
}

void
stats_run_command(struct asker *asker, const char *line, size_t bytes)
{
	json_t *request = json_loadb(line, bytes, 0, NULL);
	const char *name = json_string_value(json_object_get(request, "command"));
	char names[256] = "";

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		size_t used = strlen(names);

		if (name != NULL && strcmp(name, commands[i].name) == 0) {
			check_and_run(asker, &commands[i], request);
			json_decref(request);
			return;
		}
		snprintf(names + used, sizeof(names) - used, "%s%s", i > 0 ? ", " : "",
			 commands[i].name);
	}
	stats_refuse(
		asker,
		"A request is one line of JSON, such as {\"command\":\"status\"}. The commands "
		"are %s.",
		names);
	json_decref(request);
}
