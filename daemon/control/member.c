/* SPDX-License-Identifier: Apache-2.0 */
#include "control/member.h"

#include "control/group.h"
#include "control/switchml_plan.h"
#include "core/text.h"
#include "core/util.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define VERDICT_NS NS_PER_S /* for the rendezvous to say who is missing */
#define SHRUNK_JOIN_SILENCES 4

static bool
is_text(const char *text, size_t bytes)
{
	return memchr(text, '\0', bytes) != NULL && text_is_utf8(text);
}

static struct member *
find_by_number(const struct client *client, uint32_t number)
{
	struct member *member;

	LIST_FOREACH (member, &client->members, entry) {
		if (member->number == number) {
			return member;
		}
	}
	return NULL;
}

/* A host's ranks may have enrolled over different connections, and its plan comes on only one. */
static bool
is_enrolled_at(const struct member *member, const struct peer *rendezvous)
{
	return member->joining.waiting && member->rendezvous != NULL && rendezvous->dialled &&
	       member->rendezvous->state >= PEER_READY &&
	       member->rendezvous->info.id == rendezvous->info.id;
}

struct member *
member_find_enrolled(struct peer *rendezvous, uint64_t ticket)
{
	struct client *client;
	struct member *member;

	LIST_FOREACH (client, &rendezvous->control->clients, entry) {
		LIST_FOREACH (member, &client->members, entry) {
			if (member->ticket == ticket && is_enrolled_at(member, rendezvous)) {
				return member;
			}
		}
	}
	return NULL;
}

void
member_answer(struct member *member, struct pending *pending, const struct error *error)
{
	if (pending->waiting) {
		pending->waiting = false;
		client_answer(member->client, pending->id, error);
	}
}

void
member_withdraw(struct member *member, const struct error *reason)
{
	peer_send(member->rendezvous,
		  with_error(message_about("withdraw", member->ticket), reason));
	peer_put(member->rendezvous);
	member->rendezvous = NULL;
}

void
member_free(struct member *member)
{
	struct error left;

	error_set(&left, -ECANCELED, "Rank %u has left the group.", member->join.rank);
	member_withdraw(member, &left);
	member_answer(member, &member->surviving, &left);
	member_answer(member, &member->aborting, NULL);
	member_answer(member, &member->leaving, NULL);
	LIST_REMOVE(member, entry);
	member->client->member_count--;
	client_put(member->client);
	free(member);
}

static void
fail_join(struct member *member, const struct error *error)
{
	member->client->control->counters.joins_refused++;
	log_info("Rank %u did not join group \"%s\": %s", member->join.rank, member->join.name,
		 error->text);
	member_answer(member, &member->joining, error);
	member_withdraw(member, error);
	if (member->group != NULL) {
		group_leave(member, error);
	} else {
		member_free(member);
	}
}

/* Loopback with no port means this daemon, whichever address it listens on. */
const char *
member_rendezvous_address(const struct member *member)
{
	const char *address = member->join.rendezvous;
	bool is_loopback = strncmp(address, "127.", 4) == 0 && strchr(address, ':') == NULL;

	return address[0] == '\0' || is_loopback ? member->client->control->self.address : address;
}

static void
enrol(struct member *member)
{
	struct control *control = member->client->control;
	const struct settings *settings = control->settings;
	const struct ipc_join *join = &member->join;
	json_t *aggregators = json_array();

	for (uint32_t i = 0; i < settings->aggregator.use_count; i++) {
		json_array_append_new(aggregators, json_string(settings->aggregator.use[i]));
	}
	member->rendezvous = peer_get(control, member_rendezvous_address(member));
	member->frames_before = member->rendezvous->frames_received;
	peer_send(member->rendezvous,
		  json_pack("{ss sI ss ss sI si si si so so}", "type", "enrol", "id",
			    (json_int_t)member->ticket, "name", join->name, "secret", join->secret,
			    "user", (json_int_t)member->client->credentials.uid, "rank",
			    (int)join->rank, "size", (int)join->size, "offload", join->aggregators,
			    "aggregators", aggregators, "switchml",
			    switchml_plan_offer(settings, join->switchml)));
}

static bool
runs_a_job(const struct client *client)
{
	const struct member *member;

	LIST_FOREACH (member, &client->members, entry) {
		if (!member->joining.waiting) {
			return true;
		}
	}
	return false;
}

static int
check_join(const struct client *client, const struct ipc_request *request, struct error *error)
{
	const struct control *control = client->control;
	const struct ipc_join *join = &request->join;

	if (!is_text(join->name, sizeof(join->name))) {
		return error_set(error, -EINVAL,
				 "A group's name must be UTF-8, and at most %d bytes.",
				 IPC_NAME_BYTES - 1);
	}
	if (join->size > IPC_MAX_RANKS || join->rank >= join->size) {
		return error_set(
			error, -EINVAL,
			"Rank %u of %u is impossible: a group has 1 to %d ranks, counted from 0.",
			join->rank, join->size, IPC_MAX_RANKS);
	}
	if (!is_text(join->rendezvous, sizeof(join->rendezvous)) ||
	    join->rendezvous[strspn(join->rendezvous, "0123456789.:")] != '\0' ||
	    !is_text(join->secret, sizeof(join->secret)) || join->aggregators < IPC_OFFLOAD_OFF ||
	    join->aggregators > IPC_OFFLOAD_REQUIRE || join->switchml < IPC_OFFLOAD_OFF ||
	    join->switchml > IPC_OFFLOAD_REQUIRE ||
	    find_by_number(client, request->member) != NULL) {
		return error_set(error, -EINVAL, "The request to join is malformed.");
	}
	/* A running job may still form subgroups, or shrink. */
	if (control->stopping || (control->draining && !runs_a_job(client))) {
		return error_set(
			error, -ECONNREFUSED,
			"The daemon on %s is %s and takes no new jobs. Use another host, or wait.",
			control->self.name, control->stopping ? "stopping" : "draining");
	}
	if (client_user_usage(client).groups >= control->settings->limits.groups_per_user) {
		return error_set(
			error, -ENOMEM,
			"User %u already has %u ranks in groups on %s. Leave some, or raise "
			"limits.groups_per_user.",
			client->credentials.uid, control->settings->limits.groups_per_user,
			control->self.name);
	}
	return 0;
}

static uint64_t
deadline_of(const struct member *member)
{
	return member->join.timeout_ms < 0
		       ? NEVER
		       : clock_now_ns() + (uint64_t)member->join.timeout_ms * NS_PER_MS;
}

int
member_join(struct client *client, const struct ipc_request *request, struct error *error)
{
	struct control *control = client->control;
	struct member *member;

	if (check_join(client, request, error) != 0) {
		control->counters.joins_refused++;
		return error->code;
	}
	member = control_alloc(1, sizeof(*member));
	member->client = client;
	member->number = request->member;
	randombytes_buf(&member->ticket, sizeof(member->ticket));
	member->join = request->join;
	member->joining = (struct pending){true, request->id};
	member->deadline_ns = deadline_of(member);
	/* Survivors are all told to rejoin at once, so one that is missing has died since. */
	if (strncmp(member->join.name, SHRUNK_NAME_PREFIX, strlen(SHRUNK_NAME_PREFIX)) == 0) {
		uint64_t wait_ns = SHRUNK_JOIN_SILENCES * NS_PER_MS * control_silence_ms(control);

		member->deadline_ns = MIN(member->deadline_ns, clock_now_ns() + wait_ns);
	}
	LIST_INSERT_HEAD(&client->members, member, entry);
	client->member_count++;
	client->references++;
	enrol(member);
	return 0;
}

static void
end(struct member *member, int code, const char *how)
{
	struct error reason;

	error_set(&reason, code, "Rank %u on host %s (process %d) %s", member->join.rank,
		  member->client->control->self.name, member->client->credentials.pid, how);
	if (member->joining.waiting) {
		error_set(&reason, code, "%s while the group was forming.", reason.text);
		fail_join(member, &reason);
	} else {
		group_leave(member, &reason);
	}
}

static void
abort_group(struct member *member, const struct ipc_request *request)
{
	bool has_reason = request->reason[0] != '\0';
	struct error error;

	error_set(&error, -ECANCELED, "Rank %u on host %s aborted the group%s%.*s",
		  member->join.rank, member->client->control->self.name, has_reason ? ": " : ".",
		  (int)sizeof(request->reason), request->reason);
	if (member->joining.waiting) {
		fail_join(member, &error);
	} else {
		group_abort(member, &error);
	}
}

int
member_request(struct client *client, const struct ipc_request *request, struct error *error)
{
	struct member *member = find_by_number(client, request->member);
	struct pending *pending;

	if (request->type == IPC_SURVIVORS && (member == NULL || member->joining.waiting)) {
		return error_set(error, -EINVAL, "Only a group that has formed can shrink.");
	}
	if (member == NULL) {
		client_answer(client, request->id, NULL); /* its join has failed */
		return 0;
	}
	pending = request->type == IPC_LEAVE   ? &member->leaving
		  : request->type == IPC_ABORT ? &member->aborting
					       : &member->surviving;
	if (pending->waiting) {
		return error_set(error, -EALREADY,
				 "Another thread is doing the same to this group.");
	}
	*pending = (struct pending){true, request->id};
	if (request->type == IPC_LEAVE) {
		end(member, member->joining.waiting ? -ECANCELED : -ECONNRESET, "left the group");
	} else if (request->type == IPC_ABORT) {
		abort_group(member, request);
	} else {
		member->deadline_ns = deadline_of(member);
		shrink_ask(member, request->excluded);
	}
	return 0;
}

void
members_end(struct client *client, const char *how)
{
	struct member *member, *next;

	LIST_FOREACH_SAFE (member, &client->members, entry, next) {
		end(member, -ECONNRESET, how);
	}
}

void
member_on_refuse(struct peer *peer, struct fields *fields)
{
	struct member *member = member_find_enrolled(peer, field_id(fields, "id"));
	struct error error;

	field_error(fields, &error);
	if (member != NULL && fields->valid) {
		fail_join(member, &error);
	}
}

/* visit may free the member, and only that. */
static void
each_member(struct control *control, void (*visit)(struct member *, const void *),
	    const void *argument)
{
	struct client *client, *next_client;
	struct member *member, *next;

	LIST_FOREACH_SAFE (client, &control->clients, entry, next_client) {
		LIST_FOREACH_SAFE (member, &client->members, entry, next) {
			visit(member, argument);
		}
	}
}

static void
cancel_join(struct member *member, const void *error)
{
	if (member->joining.waiting) {
		fail_join(member, error);
	}
}

void
members_cancel_joins(struct control *control, const struct error *error)
{
	each_member(control, cancel_join, error);
}

/* The connection was left from earlier work, and may have been dead before the join began. */
static bool
was_stale(const struct member *member, const struct peer *lost)
{
	return member->frames_before > 0 && member->frames_before == lost->frames_received &&
	       member->group == NULL && !member->timed_out;
}

static void
lose_rendezvous(struct member *member, const void *argument)
{
	const struct peer *peer = argument;
	bool is_first = member->unreachable.code == 0;
	int code = peer->reason.code;

	if (member->rendezvous != peer) {
		return;
	}
	member->rendezvous = NULL;
	error_set(&member->unreachable, code == -EHOSTUNREACH ? code : -ECONNREFUSED,
		  "The rendezvous%s%s at TCP %s %s: %s.", peer->info.name[0] != '\0' ? " on " : "",
		  peer->info.name, peer->address,
		  peer->info.id != 0 ? "was lost" : "cannot be used", peer->reason.text);
	/* A stale connection earns one fresh one; only a daemon yet to start is waited for. */
	if (was_stale(member, peer)) {
		member->is_last_attempt = true;
	} else if (member->is_last_attempt || peer->info.name[0] != '\0' || code == -EBADMSG) {
		cancel_join(member, &member->unreachable);
	} else if (is_first) {
		log_warning("Rank %u keeps trying to join group \"%s\". %s", member->join.rank,
			    member->join.name, member->unreachable.text);
	}
}

void
members_peer_lost(struct peer *peer)
{
	each_member(peer->control, lose_rendezvous, peer);
}

static void
time_out_join(struct member *member)
{
	const struct peer *rendezvous = member->rendezvous;
	struct error error;

	error_set(&error, -ETIMEDOUT, "Group \"%s\" did not form in time for rank %u on host %s",
		  member->join.name, member->join.rank, member->client->control->self.name);
	if (rendezvous != NULL && rendezvous->state == PEER_READY && !member->timed_out) {
		member->timed_out = true;
		member->deadline_ns = clock_now_ns() + VERDICT_NS;
		peer_send(member->rendezvous,
			  with_error(message_about("withdraw", member->ticket), &error));
		return;
	}
	if (member->unreachable.code == 0 || member->timed_out) {
		error_set(&member->unreachable, -ETIMEDOUT,
			  "The rendezvous at TCP %s did not answer.",
			  member_rendezvous_address(member));
	}
	error_set(&error, -ETIMEDOUT, "%s. %s Check that smld runs there, and the firewall.",
		  error.text, member->unreachable.text);
	fail_join(member, &error);
}

static void
tick(struct member *member, const void *now_ns)
{
	bool expired = *(const uint64_t *)now_ns >= member->deadline_ns;

	if (member->surviving.waiting && expired) {
		shrink_time_out(member);
	} else if (member->joining.waiting && expired) {
		time_out_join(member);
	} else if (member->joining.waiting && member->rendezvous == NULL && member->group == NULL) {
		enrol(member);
	}
}

void
members_tick(struct control *control)
{
	uint64_t now_ns = clock_now_ns();

	each_member(control, tick, &now_ns);
}
