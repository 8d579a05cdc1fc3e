/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/abort.h"

#include "libsmlclient/device/watchdog.h"
#include "libsmlclient/progress.h"

#include <poll.h>

#define ABORT_SILENCE_NS NS_PER_S
#define ABORT_STREAM_WAIT_MS 1000

void
abort_group(struct sml_group *group, const char *reason)
{
	struct exchange exchange = {.request = {.type = IPC_ABORT, .member = group->member},
				    .silence_limit_ns = ABORT_SILENCE_NS};
	bool is_over;

	copy_text(exchange.request.reason, IPC_REASON_BYTES, reason);
	group_lock(group);
	if (group->state == GROUP_RESOLVING) {
		group_cancel_resolving(group, exchange.request.reason);
	}
	is_over = group->failure.code != 0;
	group_unlock(group);
	if (is_over) {
		return;
	}
	/* If this fails, the join has just failed too or the connection is lost. */
	connection_call(&group->client->connection, &exchange);
	group_lock(group);
	if (group->state == GROUP_JOINED) {
		progress_run(group);
	}
	group_unlock(group);
}

int
sml_group_abort(sml_group *group, const char *reason)
{
	int rc = group_check(group);

	if (rc != 0) {
		return rc;
	}
	group_lock(group);
	watchdog_release(group);
	group_unlock(group);
	abort_group(group, reason != NULL ? reason : "");
	/* Copies cannot be taken off a stream, and it may be held up by anything. */
	for (int ms = 0;
	     ms < ABORT_STREAM_WAIT_MS && pool_is_busy(&group->client->pool, group->member); ms++) {
		poll(NULL, 0, 1);
	}
	return 0;
}
