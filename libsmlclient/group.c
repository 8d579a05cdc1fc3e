/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/group.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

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

void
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

bool
group_thread_has_work(const struct sml_group *group)
{
	uint32_t active = 0;

	if (group->waiters > 0 || group->unfinished_async + group->unfinished_on_device == 0) {
		return false;
	}
	for (int i = 0; i < QUEUE_COUNT; i++) {
		active += group->queues[i].active_count;
	}
	return group->event_fd >= 0 || group->unfinished_on_device > 0 ||
	       group->unfinished_long > 0 || active < group->unfinished;
}

void
group_unlock(struct sml_group *group)
{
	if (group_thread_has_work(group)) {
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

void
group_cancel_resolving(struct sml_group *group, const char *reason)
{
	if (group->failure.code == 0) {
		failure_save(&group->failure,
			     fail(-ECANCELED, "This rank gave up joining the group '%s'%s%s.",
				  group->options.join.name, reason[0] != '\0' ? ": " : "", reason));
		event_signal(&group->changed);
	}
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

uint32_t
group_lane_count(const struct sml_group *group)
{
	return group->lanes;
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
