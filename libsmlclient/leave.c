/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/leave.h"

#include "libsmlclient/device/watchdog.h"
#include "libsmlclient/wait.h"

static void
leave(struct sml_group *group)
{
	struct exchange exchange = {.request = {.type = IPC_LEAVE, .member = group->member}};
	bool is_known;

	group_lock(group);
	is_known = group->state != GROUP_RESOLVING;
	if (group->state == GROUP_RESOLVING) {
		group_cancel_resolving(group, "");
	} else if (group->state == GROUP_JOINED) {
		watchdog_release(group);
		wait_for(group, NULL, NEVER);
	}
	group->stopping = true;
	event_signal(&group->changed);
	group_unlock(group);
	if (is_known) {
		/* It fails only if the daemon has already forgotten the group, or is gone. */
		connection_call(&group->client->connection, &exchange);
	}
	if (group->has_thread) {
		pthread_join(group->thread, NULL);
	}
	if (group->event_fd >= 0) {
		close(group->event_fd);
	}
	heap_free(&group->client->heap, group->arena);
	extents_destroy(&group->arena_space);
	channel_release(group->channel);
}

int
sml_group_leave(sml_group *group)
{
	struct failure last_error;
	bool has_requests;
	int rc = group_check(group);

	if (rc != 0) {
		return rc;
	}
	/* Callers leave first and report why afterwards. */
	failure_save(&last_error, 0);
	leave(group);
	group_lock(group);
	group->state = GROUP_LEFT;
	has_requests = !TAILQ_EMPTY(&group->finished);
	group_unlock(group);
	if (!has_requests) {
		group_free(group);
	}
	return failure_raise(&last_error);
}

void
leave_and_free(struct sml_group *group)
{
	struct failure last_error;

	failure_save(&last_error, 0);
	if (group->state != GROUP_LEFT) {
		leave(group);
	}
	group_free(group);
	failure_raise(&last_error);
}
