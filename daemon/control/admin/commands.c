/* SPDX-License-Identifier: Apache-2.0 */
#include "control/admin/commands.h"

#include "control/admin/capture.h"
#include "control/admin/history.h"
#include "control/admin/ping.h"
#include "control/admin/status.h"
#include "control/admin/survey.h"
#include "util/util.h"

#include <string.h>

static json_t *
on_status(struct stats_connection *connection, json_t *request)
{
	return status_describe(connection->admin, &connection->viewer);
}

static json_t *
on_log_level(struct stats_connection *connection, json_t *request)
{
	const char *name = json_string_value(json_object_get(request, "level"));
	enum log_level level = 0;

	if (name != NULL) {
		while (level < LEVEL_COUNT && strcmp(name, log_level_names[level]) != 0) {
			level++;
		}
		if (level == LEVEL_COUNT) {
			return stats_refusal(
				"There is no level \"%s\". Use error, warning, info or debug.",
				name);
		}
		log_set_level(level);
		log_info("User %u set the log level to %s.", connection->viewer.user, name);
	}
	return json_pack("{ss}", "log_level", log_level_names[log_get_level()]);
}

static json_t *
set_draining(struct stats_connection *connection, bool draining, bool only_if_idle)
{
	struct admin *admin = connection->admin;
	json_t *reply = json_object();

	if (status_put_work(reply, admin) == 0 || !only_if_idle) {
		if (admin->self->draining != draining) {
			log_info("User %u told the daemon to %s new jobs.", connection->viewer.user,
				 draining ? "refuse" : "take");
		}
		admin->self->draining = draining;
	}
	json_object_set_new(reply, "draining", json_boolean(admin->self->draining));
	return reply;
}

static json_t *
on_drain(struct stats_connection *connection, json_t *request)
{
	return set_draining(connection, true, json_is_true(json_object_get(request, "if_idle")));
}

static json_t *
on_resume(struct stats_connection *connection, json_t *request)
{
	return set_draining(connection, false, false);
}

#define MAX_ARGUMENTS 10

static const struct command {
	const char *name;
	stats_command *run;
	bool privileged;
	struct argument {
		const char *name;
		json_type type;	     /* JSON_TRUE stands for both booleans */
		json_int_t min, max; /* of an integer; with max 0, the command checks it */
	} arguments[MAX_ARGUMENTS];
} commands[] = {
	{"status", on_status, false, {{0}}},
	{"group", survey_start, false, {{"id", .type = JSON_STRING}}},
	{"trace", history_on_trace, false, {{"id", .type = JSON_STRING}}},
	{"ping",
	 ping_start,
	 false,
	 {{"host", .type = JSON_STRING},
	  {"count", JSON_INTEGER, 1, INT32_MAX},
	  {"size", .type = JSON_INTEGER},
	  {"window", JSON_INTEGER, 1, PING_MAX_WINDOW},
	  {"interval_us", JSON_INTEGER, 0, INT32_MAX},
	  {"duration_ms", JSON_INTEGER, 1, PING_MAX_DURATION_MS},
	  {"wait_ms", JSON_INTEGER, 1, PING_MAX_WAIT_MS},
	  {"rail", JSON_INTEGER, 0, MAX_RAILS - 1},
	  {"lcore", JSON_INTEGER, 0, IPC_MAX_LANES - 1},
	  {"asleep", .type = JSON_TRUE}}},
	{"capture", capture_on_start, true, {{"snap_bytes", JSON_INTEGER, 0, UINT16_MAX}}},
	{"frames", capture_on_frames, true, {{0}}},
	{"log_level", on_log_level, true, {{"level", .type = JSON_STRING}}},
	{"drain", on_drain, true, {{"if_idle", .type = JSON_TRUE}}},
	{"resume", on_resume, true, {{0}}},
};

/* NULL if it is good. A misspelt one is not: ignoring "if_idle", say, would do the wrong thing. */
static json_t *
refuse_argument(const struct command *command, const char *key, const json_t *value)
{
	json_type type = json_is_boolean(value) ? JSON_TRUE : json_typeof(value);
	json_int_t number = json_integer_value(value);

	for (size_t i = 0; i < MAX_ARGUMENTS && command->arguments[i].name != NULL; i++) {
		const struct argument *known = &command->arguments[i];

		if (strcmp(key, known->name) == 0 && type == known->type) {
			return known->max == 0 || (number >= known->min && number <= known->max)
				       ? NULL
				       : stats_refusal("\"%s\" must be from %lld to %lld.", key,
						       known->min, known->max);
		}
	}
	return stats_refusal("\"%s\" takes no argument \"%s\" of that type.", command->name, key);
}

static json_t *
check_and_run(struct stats_connection *connection, const struct command *command, json_t *request)
{
	json_t *value, *refusal;
	const char *key;

	if (command->privileged && !connection->viewer.privileged) {
		return stats_refusal("Only root and the daemon's user may use \"%s\". Try sudo.",
				     command->name);
	}
	json_object_del(request, "command");
	json_object_foreach (request, key, value) {
		refusal = refuse_argument(command, key, value);
		if (refusal != NULL) {
			return refusal;
		}
	}
	return command->run(connection, request);
}

json_t *
commands_run(struct stats_connection *connection, json_t *request)
{
	const char *name = json_string_value(json_object_get(request, "command"));
	char names[256] = "";

	for (size_t i = 0, used = 0; i < ARRAY_SIZE(commands); i++) {
		if (name != NULL && strcmp(name, commands[i].name) == 0) {
			return check_and_run(connection, &commands[i], request);
		}
		used += (size_t)snprintf(names + used, sizeof(names) - used, "%s%s",
					 i > 0 ? ", " : "", commands[i].name);
	}
	return stats_refusal("A request is one line of JSON, such as {\"command\":\"status\"}. The "
			     "commands are %s.",
			     names);
}
