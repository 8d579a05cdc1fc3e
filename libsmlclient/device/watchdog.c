/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/device/watchdog.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int
sml_group_set_watchdog(sml_group *group, int grace_ms, void (*expired)(const char *error))
{
	int rc = group_check_joined(group);

	if (rc != 0) {
		return rc;
	}
	if (grace_ms < 0) {
		return fail(-EINVAL, "The watchdog's grace is %d ms; it must not be negative.",
			    grace_ms);
	}
	group_lock(group);
	if (expired == NULL) {
		watchdog_release(group);
	}
	group->watchdog.expired = expired;
	group->watchdog.grace_ms = grace_ms;
	group_unlock(group);
	return 0;
}

void
sml_watchdog_abort(const char *error)
{
	sigset_t aborting;

	dprintf(STDERR_FILENO, "%s\n", error);
	sigemptyset(&aborting);
	sigaddset(&aborting, SIGABRT);
	pthread_sigmask(SIG_UNBLOCK, &aborting, NULL);
	raise(SIGABRT);
	raise(SIGKILL); /* the program ignores SIGABRT, or its handler has returned */
}

bool
watchdog_hold(struct sml_group *group)
{
	struct watchdog *watchdog = &group->watchdog;

	if (watchdog->expired != NULL && group->unfinished_on_device > 0) {
		watchdog->is_holding = true;
		watchdog->due_ns = deadline_after_ms(watchdog->grace_ms);
		event_signal(&group->changed);
	}
	return watchdog->is_holding;
}

void
watchdog_release(struct sml_group *group)
{
	if (group->watchdog.is_holding) {
		pool_release_streams(&group->client->pool, group->member);
	}
	group->watchdog = (struct watchdog){0};
}

uint64_t
watchdog_run(struct sml_group *group)
{
	void (*expired)(const char *) = group->watchdog.expired;
	uint64_t now_ns = clock_now_ns();
	char text[IPC_ERROR_BYTES + 128];

	if (!group->watchdog.is_holding || expired == NULL) {
		return NEVER;
	}
	if (now_ns < group->watchdog.due_ns) {
		return group->watchdog.due_ns - now_ns;
	}
	group->watchdog.expired = NULL;
	/* A send that has been copied out holds nothing. */
	if (pool_is_busy(&group->client->pool, group->member)) {
		snprintf(text, sizeof(text),
			 "sml: An operation on a GPU failed, and the work queued after it must not "
			 "run. %s",
			 group->failure.text);
		pthread_mutex_unlock(&group->lock);
		expired(text);
		pthread_mutex_lock(&group->lock);
	}
	return 0;
}
