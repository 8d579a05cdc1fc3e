/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/group.h"

#include "libsmlclient/progress.h"
#include "libsmlclient/wait.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#define ABORT_SILENCE_NS NS_PER_S
#define ABORT_STREAM_WAIT_MS 1000

int
group_create(struct sml_client *client, const struct options *options, struct sml_group **group)
{
	struct sml_group *made = malloc(sizeof(*made));

	if (made == NULL) {
		options_return_number(options);
		return fail_no_memory();
	}
	*made = (struct sml_group){.client = client,
				   .options = *options,
				   .post_lock = PTHREAD_MUTEX_INITIALIZER,
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .event_fd = -1};
	for (int i = 0; i < QUEUE_COUNT; i++) {
		TAILQ_INIT(&made->queues[i].waiting);
		TAILQ_INIT(&made->queues[i].active);
	}
	TAILQ_INIT(&made->settling);
	TAILQ_INIT(&made->finished);
	for (int slot = IPC_TRANSFERS - 1; slot >= 0; slot--) {
		made->free_slots[made->free_slot_count++] = (uint16_t)slot;
	}
	pthread_mutex_lock(&client->lock);
	made->member = ++client->last_member;
	LIST_INSERT_HEAD(&client->groups, made, entry);
	pthread_mutex_unlock(&client->lock);
	*group = made;
	return 0;
}

static void
group_free(struct sml_group *group)
{
	struct sml_request *request, *next;

	for (request = TAILQ_FIRST(&group->finished); request != NULL; request = next) {
		next = TAILQ_NEXT(request, entry);
		request_free(request);
	}
	if (group->rings != NULL) {
		munmap(group->rings, sizeof(*group->rings));
	}
	pthread_mutex_lock(&group->client->lock);
	LIST_REMOVE(group, entry);
	pthread_mutex_unlock(&group->client->lock);
	free(group);
}

int
group_check(const struct sml_group *group)
{
	return group != NULL ? client_check(group->client) : fail_null("group");
}

int
group_check_joined(const struct sml_group *group)
{
	int rc = group_check(group);

	if (rc != 0 || group->state == GROUP_JOINED) {
		return rc;
	}
	if (group->state == GROUP_REFUSED) {
		return failure_raise(&group->failure);
	}
	return fail(-EINVAL, "The group is still forming; wait for its join's request first.");
}

void
group_lock(struct sml_group *group)
{
	if (pthread_mutex_trylock(&group->lock) != 0) {
		group->contenders++;
		pthread_mutex_lock(&group->lock);
		group->contenders--;
	}
}

void
group_unlock(struct sml_group *group)
{
	if (wait_thread_has_work(group)) {
		event_signal(&group->changed);
	}
	pthread_mutex_unlock(&group->lock);
}

void
group_release_request(struct sml_group *group, struct sml_request *request)
{
	bool is_last;

	TAILQ_REMOVE(&group->finished, request, entry);
	is_last = group->state == GROUP_LEFT && TAILQ_EMPTY(&group->finished);
	group_unlock(group);
	request_free(request);
	if (is_last) {
		group_free(group);
	}
}

/* Ends a join that the daemon has not heard of. Lock held. */
static void
cancel_resolving(struct sml_group *group, const char *reason)
{
	if (group->failure.code == 0) {
		failure_save(&group->failure,
			     fail(-ECANCELED, "This rank gave up joining the group '%s'%s%s.",
				  group->options.join.name, reason[0] != '\0' ? ": " : "", reason));
		event_signal(&group->changed);
	}
}

static void
leave(struct sml_group *group)
{
	struct exchange exchange = {.request = {.type = IPC_LEAVE, .member = group->member}};
	bool is_known;

	group_lock(group);
	is_known = group->state != GROUP_RESOLVING;
	if (group->state == GROUP_RESOLVING) {
		cancel_resolving(group, "");
	} else if (group->state == GROUP_JOINED) {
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
group_discard(struct sml_group *group)
{
	struct failure last_error;

	failure_save(&last_error, 0);
	if (group->state != GROUP_LEFT) {
		leave(group);
	}
	group_free(group);
	failure_raise(&last_error);
}

int
sml_group_rank(const sml_group *group)
{
	return group != NULL ? (int)group->options.join.rank : fail_null("group");
}

int
sml_group_size(const sml_group *group)
{
	return group != NULL ? (int)group->options.join.size : fail_null("group");
}

int
sml_group_hosts(const sml_group *group)
{
	int rc = group_check_joined(group);

	return rc != 0 ? rc : (int)group->hosts;
}

int
sml_group_status(sml_group *group)
{
	int rc = group_check_joined(group);

	if (rc != 0) {
		return rc;
	}
	group_lock(group);
	wait_check_daemon(group, clock_now_ns());
	progress_run(group);
	rc = group->failure.code != 0 ? failure_raise(&group->failure) : 0;
	group_unlock(group);
	return rc;
}

void
group_abort(struct sml_group *group, const char *reason)
{
	struct exchange exchange = {.request = {.type = IPC_ABORT, .member = group->member},
				    .silence_limit_ns = ABORT_SILENCE_NS};
	bool is_over;

	copy_text(exchange.request.reason, IPC_REASON_BYTES, reason);
	group_lock(group);
	if (group->state == GROUP_RESOLVING) {
		cancel_resolving(group, exchange.request.reason);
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
	group_abort(group, reason != NULL ? reason : "");
	/* Copies cannot be taken off a stream, and it may be held up by anything. */
	for (int ms = 0;
	     ms < ABORT_STREAM_WAIT_MS && pool_is_busy(&group->client->pool, group->member); ms++) {
		poll(NULL, 0, 1);
	}
	return 0;
}

int
sml_group_fd(sml_group *group)
{
	int rc = group_check(group);

	if (rc != 0) {
		return rc;
	}
	group_lock(group);
	if (group->event_fd < 0) {
		group->event_fd =
			eventfd(!TAILQ_EMPTY(&group->finished), EFD_CLOEXEC | EFD_NONBLOCK);
	}
	rc = group->event_fd >= 0 ? group->event_fd : fail_errno("create the group's descriptor");
	group_unlock(group);
	return rc;
}
