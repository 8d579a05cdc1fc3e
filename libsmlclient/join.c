/* SPDX-License-Identifier: Apache-2.0 */
/* The ways into a group: a join, a split and a shrink. */
#include "libsmlclient/device/watchdog.h"
#include "libsmlclient/leave.h"
#include "libsmlclient/meeting.h"
#include "libsmlclient/progress.h"
#include "libsmlclient/token.h"
#include "libsmlclient/wait.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define RESOLVE_RETRY_NS (250 * NS_PER_MS)

struct split_entry {
	int32_t color;
	int32_t key;
	struct sml_token token;
};

/* A scheduler may publish a host's name after its ranks have started. Lock held. */
static int
resolve(struct sml_group *group)
{
	uint64_t deadline_ns = deadline_after_ms(group->options.join.timeout_ms);

	for (;;) {
		uint64_t now_ns;
		int rc;

		group_unlock(group);
		rc = options_resolve(&group->options);
		group_lock(group);
		now_ns = clock_now_ns();
		if (group->failure.code != 0) {
			return failure_raise(&group->failure);
		}
		if (rc == 0 || now_ns >= deadline_ns) {
			return rc;
		}
		event_wait(&group->changed, &group->lock,
			   MIN(deadline_ns - now_ns, RESOLVE_RETRY_NS));
	}
}

static int
attach_rings(struct sml_group *group, const struct exchange *exchange)
{
	int fd = exchange->fds[0];
	struct ipc_rings *rings;

	if (fd < 0) {
		return fail(-EMFILE, "The group's descriptor did not arrive; raise 'ulimit -n'.");
	}
	rings = mmap(NULL, sizeof(*rings), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	if (rings == MAP_FAILED) {
		return fail_errno("map the group's rings");
	}
	madvise(rings, sizeof(*rings), MADV_DONTFORK);
	group->rings = rings;
	group->lanes = exchange->reply.joined.lanes;
	group->features = exchange->reply.joined.features;
	group->first_lane = exchange->reply.joined.first_lane;
	group->hosts = exchange->reply.joined.hosts;
	group->mark_bytes = exchange->reply.joined.mark_bytes;
	group->min_window_bytes = exchange->reply.joined.min_window_bytes;
	group->bytes_in_flight = exchange->reply.joined.bytes_in_flight;
	group->silence.checked_ns = clock_now_ns();
	wait_ask_for_wakeup(group, false);
	return 0;
}

/* Lock held. */
static int
ask_daemon(struct sml_group *group, struct exchange *exchange)
{
	struct connection *connection = &group->client->connection;
	int rc = resolve(group);

	rc = rc != 0 ? rc : meeting_check_token(group->client, &group->options.join);
	if (rc == 0 && group->options.join.features & IPC_JOIN_RACKS &&
	    !(group->client->features & IPC_HAS_RACKS)) {
		rc = fail(-EOPNOTSUPP, "SML_RACKS is 1, but this host's daemon is of release 0.1.0 "
				       "and knows no racks. Upgrade it, or unset SML_RACKS.");
	}
	if (rc == 0) {
		/* Sent under the lock, so that an abort or a leave cannot overtake it. */
		exchange->request.join = group->options.join;
		exchange->request.join.features |= IPC_FEATURES;
		group->state = GROUP_JOINING;
		rc = connection_send(connection, exchange);
	}
	if (rc == 0) {
		group_unlock(group);
		rc = connection_await(connection, exchange);
		group_lock(group);
	}
	return rc;
}

/* Whether the join has somewhere else to try. It can be cancelled meanwhile. Lock held. */
static bool
look_elsewhere(struct sml_group *group)
{
	struct options options = group->options;
	bool found;

	group->state = GROUP_RESOLVING;
	group_unlock(group);
	found = meeting_try_elsewhere(&options);
	group_lock(group);
	group->options = options;
	return found && !group->stopping;
}

static void
remember_route(const struct sml_group *group)
{
	pthread_mutex_lock(&group->client->lock);
	copy_text(group->client->last_rendezvous, IPC_ADDRESS_BYTES,
		  group->options.join.rendezvous);
	pthread_mutex_unlock(&group->client->lock);
}

static int
run_join(struct sml_group *group)
{
	struct exchange exchange = {.request = {.type = IPC_JOIN, .member = group->member}};
	int rc;

	group_lock(group);
	meeting_choose_port(group->client, &group->options);
	do {
		rc = ask_daemon(group, &exchange);
	} while (rc == -ENXIO && look_elsewhere(group));
	rc = rc == -ENXIO ? -EHOSTUNREACH : rc;
	if (rc == 0) {
		rc = attach_rings(group, &exchange);
	}
	if (rc != 0) {
		failure_save(&group->failure, rc);
		options_return_number(&group->options);
	} else if (group->hosts > 1) {
		remember_route(group);
	}
	group->state = rc == 0 ? GROUP_JOINED : GROUP_REFUSED;
	if (group->join_request != NULL) {
		progress_finish(group, group->join_request, rc);
		group->join_request = NULL;
		progress_announce(group);
		event_signal(&group->changed);
	}
	group_unlock(group);
	return rc;
}

static int
join(struct sml_client *client, const struct options *options, struct sml_group **group)
{
	struct sml_group *made;
	int rc = group_create(client, options, &made);

	if (rc != 0) {
		return rc;
	}
	rc = run_join(made);
	if (rc != 0) {
		leave_and_free(made);
		return rc;
	}
	*group = made;
	return 0;
}

static int
read_arguments(struct sml_client *client, const struct sml_group_opts *opts,
	       struct options *options, struct sml_group **group)
{
	int rc;

	if (group == NULL) {
		return fail_null("group");
	}
	*group = NULL;
	rc = client_check(client);
	return rc != 0 ? rc : options_read(options, opts);
}

int
sml_group_join(sml_client *client, const struct sml_group_opts *opts, sml_group **group)
{
	struct options options;
	int rc = read_arguments(client, opts, &options, group);

	return rc != 0 ? rc : join(client, &options, group);
}

static void *
join_in_background(void *group)
{
	run_join(group);
	return wait_in_background(group);
}

int
sml_group_join_async(sml_client *client, const struct sml_group_opts *opts, sml_group **group,
		     sml_request **request)
{
	struct options options;
	struct sml_group *made;
	int rc = request != NULL ? read_arguments(client, opts, &options, group)
				 : fail_null("request");

	if (rc == 0) {
		rc = group_create(client, &options, &made);
	}
	if (rc != 0) {
		return rc;
	}
	group_lock(made);
	*request = calloc(1, sizeof(**request));
	rc = *request != NULL ? wait_start_thread(made, join_in_background) : fail_no_memory();
	if (rc == 0) {
		(*request)->group = made;
		(*request)->is_async = true;
		made->join_request = *request;
		*group = made;
	}
	group_unlock(made);
	if (rc != 0) {
		free(*request);
		*request = NULL;
		options_return_number(&options);
		leave_and_free(made);
	}
	return rc;
}

static int
check_parent(const struct sml_group *parent, struct sml_group **child, const char *argument)
{
	if (child == NULL) {
		return fail_null(argument);
	}
	*child = NULL;
	return group_check_joined(parent);
}

/* The subgroup meets on the token of its member that comes first in the parent. */
static int
join_color(struct sml_group *parent, const struct split_entry *entries, struct sml_group **subgroup)
{
	const struct ipc_join *old = &parent->options.join;
	const struct split_entry *own = &entries[old->rank], *first = own;
	struct options options = {.join = *old, .wire = parent->options.wire};
	char suffix[16];
	int length = snprintf(suffix, sizeof(suffix), "/%" PRId32, own->color);
	int rc;

	copy_text(options.known_host, HOST_NAME_BYTES, parent->options.known_host);
	options.join.rank = 0;
	options.join.size = 0;
	for (const struct split_entry *entry = entries; entry < entries + old->size; entry++) {
		if (entry->color == own->color) {
			first = MIN(first, entry);
			options.join.size++;
			options.join.rank +=
				entry->key < own->key || (entry->key == own->key && entry < own);
		}
	}
	copy_text(options.join.name, IPC_NAME_BYTES - (size_t)length, old->name);
	memcpy(options.join.name + strlen(options.join.name), suffix, (size_t)length + 1);
	rc = token_parse(first->token.text, "What another rank sent to the split", &options.join);
	return rc != 0 ? rc : join(parent->client, &options, subgroup);
}

int
sml_group_split(sml_group *group, int color, int key, sml_group **subgroup)
{
	struct split_entry own = {.color = color, .key = key}, *entries;
	int rc = check_parent(group, subgroup, "subgroup");

	if (rc == 0) {
		rc = sml_token_create(group->client, &own.token);
	}
	if (rc != 0) {
		return rc;
	}
	entries = calloc(group->options.join.size, sizeof(*entries));
	if (entries == NULL) {
		return fail_no_memory();
	}
	rc = sml_allgather(group, &own, entries, sizeof(own), SML_U8, NULL);
	if (rc == 0 && color >= 0) {
		rc = join_color(group, entries, subgroup);
	}
	free(entries);
	return rc;
}

int
sml_group_shrink(sml_group *group, const int *exclude, int exclude_count, sml_group **shrunk)
{
	struct exchange exchange = {.request = {.type = IPC_SURVIVORS, .excluded = {0}}};
	struct options options = {0};
	int rc = check_parent(group, shrunk, "shrunk");

	if (rc != 0) {
		return rc;
	}
	if (exclude_count < 0 || (exclude_count > 0 && exclude == NULL)) {
		return fail(-EINVAL, "exclude must point to exclude_count ranks, which is %d.",
			    exclude_count);
	}
	for (int i = 0; i < exclude_count; i++) {
		int rank = exclude[i];

		if (rank < 0 || rank >= sml_group_size(group) || rank == sml_group_rank(group)) {
			return fail(
				-EINVAL,
				"Cannot exclude rank %d: it is not one of the other ranks in this "
				"group of %d.",
				rank, sml_group_size(group));
		}
		exchange.request.excluded[rank / 8] |= (uint8_t)(1 << rank % 8);
	}
	group_lock(group);
	watchdog_release(group);
	group_unlock(group);
	exchange.request.member = group->member;
	rc = connection_call(&group->client->connection, &exchange);
	if (rc != 0) {
		return rc;
	}
	options.join = exchange.reply.survivors;
	options.join.host_tag = 0; /* they meet at another daemon than the token's */
	options.wire = group->options.wire;
	return join(group->client, &options, shrunk);
}
