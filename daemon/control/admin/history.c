/* SPDX-License-Identifier: Apache-2.0 */
#include "control/admin/history.h"

#include "control/admin/report.h"
#include "ipc/clock.h"
#include "util/alloc.h"

#include <stdlib.h>
#include <string.h>

#define MAX_PAST_PEERS 4096 /* beyond this, all are forgotten and their counters start again */

struct ended_group {
	json_t *description;
	struct lane_stats first_lane; /* its pointers are stale */
	uint32_t user_count;
	uid_t users[GROUP_MAX_LOCAL_RANKS];
};

/* Goes from new to old. The lcore does not stop for this, so it may have reused the oldest. */
static json_t *
describe_trace(const struct lane_stats *stats)
{
	uint64_t boot_unix_ns = clock_ns(CLOCK_REALTIME) - clock_now_ns();
	json_t *operations = json_array();
	char text[CALL_TEXT_BYTES];
	struct call call;

	for (uint64_t number = stats != NULL ? stats->operations : 0; number-- > 0;) {
		struct trace_entry entry = stats->trace[number % TRACE_OPS];
		json_t *operation;

		atomic_thread_fence(memory_order_acquire);
		if (stats->operations - number >= TRACE_OPS) {
			break;
		}
		memcpy(&call, entry.call_words, sizeof(call));
		operation = json_pack("{ss sI}", "call", call_describe(&call, text), "number",
				      (json_int_t)number);
		add_count(operation, "posted_unix_ns", boot_unix_ns + entry.posted_ns);
		add_count(operation, "agreed_unix_ns", boot_unix_ns + entry.agreed_ns);
		add_count(operation, "finished_unix_ns", boot_unix_ns + entry.finished_ns);
		json_array_insert_new(operations, 0, operation);
	}
	return json_pack("{so}", "operations", operations);
}

static bool
may_see_ended(const struct viewer *viewer, const struct ended_group *ended)
{
	for (uint32_t i = 0; ended != NULL && i < ended->user_count; i++) {
		if (ended->users[i] == viewer->user) {
			return true;
		}
	}
	return ended != NULL && viewer->privileged;
}

json_t *
history_on_trace(struct stats_connection *connection, json_t *request)
{
	const struct group *group = report_find_group(connection, request);

	if (group != NULL) {
		return describe_trace(group->lanes.stats);
	}
	for (size_t i = 0; i < ENDED_GROUPS_KEPT; i++) {
		const struct ended_group *ended = connection->admin->history[i];

		if (may_see_ended(&connection->viewer, ended) &&
		    json_equal(json_object_get(ended->description, "id"),
			       json_object_get(request, "id"))) {
			return describe_trace(&ended->first_lane);
		}
	}
	return stats_refusal("No group of yours with that \"id\" is here, or was lately.");
}

json_t *
history_describe(const struct admin *admin, const struct viewer *viewer)
{
	json_t *groups = json_array();

	for (size_t i = 0; i < ENDED_GROUPS_KEPT; i++) {
		if (may_see_ended(viewer, admin->history[i])) {
			json_array_append(groups, admin->history[i]->description);
		}
	}
	return groups;
}

/* Forgets the oldest. */
static void
push(struct admin *admin, struct ended_group *newest)
{
	if (admin->history[0] != NULL) {
		json_decref(admin->history[0]->description);
		free(admin->history[0]);
	}
	memmove(admin->history, admin->history + 1, (ENDED_GROUPS_KEPT - 1) * sizeof(void *));
	admin->history[ENDED_GROUPS_KEPT - 1] = newest;
}

void
history_init(struct admin *admin)
{
	admin->past_peers = json_object();
	admin->past_counters = json_object();
	report_add_counters(admin->past_counters, &(struct group){0}); /* each field, as 0 */
}

void
history_add(struct admin *admin, const struct group *group)
{
	struct ended_group *ended;

	report_add_counters(admin->past_counters, group);
	if (!group_has_started(group)) {
		return;
	}
	log_info("Group \"%s\" has ended here.", group->name);
	if (json_object_size(admin->past_peers) > MAX_PAST_PEERS) {
		json_object_clear(admin->past_peers);
	}
	report_add_peers(admin->past_peers, group, false);
	ended = must_alloc(1, sizeof(*ended));
	ended->description = report_group(group);
	if (group->failure.error.code == 0) {
		json_object_set_new(ended->description, "state", json_string("ended"));
	}
	add_count(ended->description, "ended_unix_ns", clock_ns(CLOCK_REALTIME));
	if (group->lanes.stats != NULL) {
		ended->first_lane = *group->lanes.stats;
	}
	for (; ended->user_count < group->ranks.local_count; ended->user_count++) {
		ended->users[ended->user_count] = group->ranks.local[ended->user_count].user;
	}
	push(admin, ended);
}

void
history_free(struct admin *admin)
{
	for (size_t i = 0; i < ENDED_GROUPS_KEPT; i++) {
		push(admin, NULL);
	}
	json_decref(admin->past_peers);
	json_decref(admin->past_counters);
}
