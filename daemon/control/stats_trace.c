/* SPDX-License-Identifier: Apache-2.0 */
/* Groups' last operations, and the last groups that ended, for a look after the event. */
#include "control/stats.h"

#include "core/util.h"

#include <stdlib.h>
#include <string.h>

#define ENDED_GROUPS_KEPT 8

struct trace {
	uint64_t first, end; /* operation n is at n % TRACE_OPS */
	struct {
		uint64_t call_words[2];
		uint64_t posted_ns, agreed_ns, finished_ns;
	} entries[TRACE_OPS];
};

struct ended_group {
	LIST_ENTRY(ended_group) entry;
	json_t *description;
	struct trace trace;
	uint32_t user_count;
	uid_t users[GROUP_MAX_LOCAL_RANKS];
};

static uint64_t
unix_now_ns(void)
{
	return stats_clock_ns(CLOCK_REALTIME);
}

/* The lcore does not stop for this, so entries that it may have reused meanwhile are left out. */
static void
copy_trace(const struct group *group, struct trace *trace)
{
	const struct lane_stats *stats = group->lane_stats;
	uint64_t reused;

	trace->first = trace->end = 0;
	if (stats == NULL) {
		return;
	}
	trace->end = stats->operations;
	for (uint32_t i = 0; i < TRACE_OPS; i++) {
		trace->entries[i].call_words[0] = stats->trace[i].call_words[0];
		trace->entries[i].call_words[1] = stats->trace[i].call_words[1];
		trace->entries[i].posted_ns = stats->trace[i].posted_ns;
		trace->entries[i].agreed_ns = stats->trace[i].agreed_ns;
		trace->entries[i].finished_ns = stats->trace[i].finished_ns;
	}
	reused = stats->operations + 1;
	trace->first = MAX(reused, TRACE_OPS) - TRACE_OPS;
}

static json_t *
describe_trace(const struct trace *trace)
{
	uint64_t boot_unix_ns = unix_now_ns() - clock_now_ns();
	json_t *operations = json_array();
	char text[CALL_TEXT_BYTES];
	struct call call;

	for (uint64_t number = trace->first; number < trace->end; number++) {
		size_t i = number % TRACE_OPS;
		json_t *operation;

		memcpy(&call, trace->entries[i].call_words, sizeof(call));
		operation = json_pack("{ss}", "call", call_describe(&call, text));
		put_count(operation, "number", number);
		put_count(operation, "posted_unix_ns", boot_unix_ns + trace->entries[i].posted_ns);
		put_count(operation, "agreed_unix_ns", boot_unix_ns + trace->entries[i].agreed_ns);
		put_count(operation, "finished_unix_ns",
			  boot_unix_ns + trace->entries[i].finished_ns);
		json_array_append_new(operations, operation);
	}
	return json_pack("{so}", "operations", operations);
}

static bool
may_see_ended(const struct viewer *viewer, const struct ended_group *ended)
{
	for (uint32_t i = 0; i < ended->user_count; i++) {
		if (ended->users[i] == viewer->user) {
			return true;
		}
	}
	return viewer->privileged;
}

void
stats_on_trace(struct asker *asker, json_t *request)
{
	const struct group *group = stats_find_group(asker, request);
	const struct ended_group *ended;
	struct trace trace;

	if (group != NULL) {
		copy_trace(group, &trace);
		stats_answer(asker, describe_trace(&trace));
		return;
	}
	LIST_FOREACH (ended, &asker->control->ended_groups, entry) {
		if (may_see_ended(&asker->viewer, ended) &&
		    json_equal(json_object_get(ended->description, "id"),
			       json_object_get(request, "id"))) {
			stats_answer(asker, describe_trace(&ended->trace));
			return;
		}
	}
	stats_refuse(asker, "No group of yours with that \"id\" is here, or was lately.");
}

json_t *
stats_describe_ended_groups(const struct control *control, const struct viewer *viewer)
{
	json_t *groups = json_array();
	const struct ended_group *ended;

	LIST_FOREACH (ended, &control->ended_groups, entry) {
		if (may_see_ended(viewer, ended)) {
			json_array_insert(groups, 0, ended->description);
		}
	}
	return groups;
}

static void
keep_newest(struct control *control, uint32_t count)
{
	struct ended_group *ended, *next;
	uint32_t seen = 0;

	LIST_FOREACH_SAFE (ended, &control->ended_groups, entry, next) {
		if (++seen > count) {
			LIST_REMOVE(ended, entry);
			json_decref(ended->description);
			free(ended);
		}
	}
}

void
stats_group_ended(const struct group *group)
{
	struct control *control = group->control;
	struct ended_group *ended = control_alloc(1, sizeof(*ended));

	ended->description = stats_describe_group(group);
	if (group->error.code == 0) {
		json_object_set_new(ended->description, "state", json_string("ended"));
	}
	put_count(ended->description, "ended_unix_ns", unix_now_ns());
	copy_trace(group, &ended->trace);
	for (; ended->user_count < group->local_count; ended->user_count++) {
		ended->users[ended->user_count] = group->local[ended->user_count].user;
	}
	LIST_INSERT_HEAD(&control->ended_groups, ended, entry);
	keep_newest(control, ENDED_GROUPS_KEPT);
	stats_remember_peers(group);
}

void
stats_free_history(struct control *control)
{
	keep_newest(control, 0);
	free(control->past_peers.sorted);
}
