/* SPDX-License-Identifier: Apache-2.0 */
#include "control/group/member.h"

#include "switchml/switchml.h"
#include "util/alloc.h"
#include "util/util.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

#define VERDICT_NS NS_PER_S /* for the rendezvous to say who is missing */
#define SURVIVOR_SILENCES 4
#define TO(state) (1U << MEMBER_##state)

static const unsigned successors[MEMBER_STATES] = {
	[MEMBER_ENROLLED] = TO(RETRYING) | TO(PLANNED) | TO(TIMED_OUT) | TO(GONE),
	[MEMBER_RETRYING] = TO(ENROLLED) | TO(GONE),
	[MEMBER_PLANNED] = TO(ENROLLED) | TO(TIMED_OUT) | TO(JOINED) | TO(LEAVING),
	[MEMBER_TIMED_OUT] = TO(JOINED) | TO(LEAVING) | TO(GONE),
	[MEMBER_JOINED] = TO(SHRINKING) | TO(LEAVING),
	[MEMBER_SHRINKING] = TO(JOINED) | TO(LEAVING),
	[MEMBER_LEAVING] = TO(GONE),
};

static const struct error has_left = {-ECANCELED, "This rank has left the group."};
static const struct error asked_twice = {-EALREADY,
					 "Another thread is doing the same to this group."};
static const struct error excludes_itself = {
	-EINVAL, "A rank cannot exclude itself: it should leave instead."};

static void
set_state(struct member *member, enum member_state state)
{
	assert(successors[member->state] & 1U << state);
	member->state = state;
}

/* For at most wait_ns, and at most the rank's own timeout. */
static void
start_waiting(struct member *member, uint32_t request_id, uint64_t wait_ns)
{
	if (member->join.timeout_ms >= 0) {
		wait_ns = MIN(wait_ns, member->join.timeout_ms * NS_PER_MS);
	}
	member->request_id = request_id;
	member->deadline_ns = wait_ns == NEVER ? NEVER : member->self->now_ns + wait_ns;
}

static void
answer(struct member *member, struct pending *pending)
{
	if (pending->waiting) {
		pending->waiting = false;
		client_answer(member->client, pending->id, NULL);
	}
}

/* Loopback with no port means this daemon, whichever address it listens on. */
const char *
member_rendezvous_address(const struct member *member)
{
	const char *address = member->join.rendezvous;
	bool is_loopback = strncmp(address, "127.", 4) == 0 && strchr(address, ':') == NULL;

	return address[0] == '\0' || is_loopback || strcmp(address, "[::1]") == 0
		       ? member->self->info.address
		       : address;
}

/* A host's ranks may have enrolled over different connections, and its plan comes on only one. */
bool
member_is_enrolled_at(const struct member *member, const struct peer *rendezvous)
{
	return member_is_joining(member) && member->rendezvous != NULL && rendezvous->dialled &&
	       member->rendezvous->state >= PEER_READY &&
	       member->rendezvous->info.id == rendezvous->info.id;
}

static void
enrol(struct member *member)
{
	const struct settings *settings = member->self->settings;
	char aggregators[SETTINGS_MAX_AGGREGATORS][PEER_ADDRESS_BYTES];
	const struct ipc_join *join = &member->join;
	struct message message = {MESSAGE_ENROL, .id = member->ticket};

	message.enrol = (struct enrol){
		.user = member->client->uid,
		.rank = join->rank,
		.size = join->size,
		.features = join->features,
		.offload = join->aggregators,
		.aggregators = {settings->aggregator.use_count, aggregators},
		.switch_offer = switchml_offer(settings, join->switchml),
	};
	memcpy(message.enrol.name, join->name, sizeof(join->name));
	memcpy(message.enrol.no_rdma, member->self->no_rdma.text, sizeof(message.enrol.no_rdma));
	memcpy(message.enrol.secret, join->secret, sizeof(join->secret));
	for (uint32_t i = 0; i < settings->aggregator.use_count; i++) {
		snprintf(aggregators[i], PEER_ADDRESS_BYTES, "%s", settings->aggregator.use[i]);
	}
	if (member->peers->io->listen != NULL && join->secret[0] == '\0') {
		member->peers->io->listen(member->peers->io, join->rendezvous);
	}
	member->rendezvous = peer_get(member->peers, member_rendezvous_address(member), 0);
	member->frames_before = member->rendezvous->frames_received;
	peer_send(member->rendezvous, &message);
}

struct member *
member_create(struct peers *peers, struct client *client, const struct ipc_request *request,
	      bool is_survivor)
{
	uint64_t wait_ns =
		is_survivor ? SURVIVOR_SILENCES * NS_PER_MS * self_silence_ms(peers->self) : NEVER;
	struct member *member = must_alloc(1, sizeof(*member));

	*member = (struct member){.client = client,
				  .self = peers->self,
				  .peers = peers,
				  .number = request->member,
				  .join = request->join,
				  .created_ns = peers->self->now_ns};
	randombytes_buf(&member->ticket, sizeof(member->ticket));
	start_waiting(member, request->id, wait_ns);
	peers->self->is_quiet = false;
	client->member_count++;
	client->references++;
	enrol(member);
	return member;
}

/* Frees its rank at the rendezvous. If the group is still forming, reason ends it for all. */
static void
send_withdrawal(struct member *member, const struct error *reason)
{
	peer_send(member->rendezvous,
		  &(struct message){MESSAGE_WITHDRAW, member->ticket, .failure.error = *reason});
}

static void
withdraw(struct member *member, const struct error *reason)
{
	/* Delivered late, an enrolment and its withdrawal would end a newer job of that name. */
	if (!peer_retract(member->rendezvous, member->ticket)) {
		send_withdrawal(member, reason);
	}
	peer_put(member->rendezvous);
	member->rendezvous = NULL;
}

static void
finish(struct member *member)
{
	set_state(member, MEMBER_GONE);
	member->self->has_garbage = true;
	withdraw(member, &member->reason);
	answer(member, &member->abort);
	answer(member, &member->leave);
	member->group = NULL;
	member->client->member_count--;
}

static enum member_need
fail_join(struct member *member, const struct error *error)
{
	member->self->counters.joins_refused++;
	log_info("Rank %u did not join group \"%s\": %s", member->join.rank, member->join.name,
		 error->text);
	client_answer(member->client, member->request_id, error);
	withdraw(member, error);
	member->reason = *error;
	if (member->group == NULL) {
		finish(member);
		return MEMBER_NEEDS_NOTHING;
	}
	set_state(member, MEMBER_LEAVING);
	return MEMBER_NEEDS_DETACH;
}

/* `how` completes "Rank 3 on host b ...". */
static enum member_need
leave(struct member *member, int code, const char *how)
{
	if (member->state == MEMBER_LEAVING) {
		return MEMBER_NEEDS_NOTHING;
	}
	error_set(&member->reason, code, "Rank %u on host %s (process %d) %s%s", member->join.rank,
		  member->self->info.name, member->client->pid, how,
		  member_is_joining(member) ? " while the group was forming." : "");
	if (member_is_joining(member)) {
		return fail_join(member, &member->reason);
	}
	if (member->state == MEMBER_SHRINKING) {
		client_answer(member->client, member->request_id, &has_left);
	}
	set_state(member, MEMBER_LEAVING);
	return MEMBER_NEEDS_DETACH;
}

static enum member_need
shrink(struct member *member, const struct ipc_request *request)
{
	const struct error *refusal = member->state == MEMBER_LEAVING	  ? &has_left
				      : member->state == MEMBER_SHRINKING ? &asked_twice
				      : isset(request->excluded, member->join.rank)
					      ? &excludes_itself
					      : NULL;

	if (refusal != NULL) {
		client_answer(member->client, request->id, refusal);
		return MEMBER_NEEDS_NOTHING;
	}
	memcpy(member->excluded, request->excluded, sizeof(member->excluded));
	start_waiting(member, request->id, NEVER);
	set_state(member, MEMBER_SHRINKING);
	return MEMBER_NEEDS_SURVIVORS;
}

static enum member_need
leave_or_abort(struct member *member, const struct ipc_request *request)
{
	struct pending *pending = request->type == IPC_LEAVE ? &member->leave : &member->abort;

	if (pending->waiting) {
		client_answer(member->client, request->id, &asked_twice);
		return MEMBER_NEEDS_NOTHING;
	}
	*pending = (struct pending){true, request->id};
	if (request->type == IPC_LEAVE || member->state == MEMBER_LEAVING) {
		return leave(member, member_is_joining(member) ? -ECANCELED : -ECONNRESET,
			     "left the group");
	}
	error_set(&member->reason, -ECANCELED, "Rank %u on host %s aborted the group%s%.*s",
		  member->join.rank, member->self->info.name,
		  request->reason[0] != '\0' ? ": " : ".", (int)sizeof(request->reason),
		  request->reason);
	return member_is_joining(member) ? fail_join(member, &member->reason) : MEMBER_NEEDS_ABORT;
}

/*
 * A daemon that has not started yet is waited for. A connection that was left from earlier work,
 * and has been silent since this attempt began, may have been dead already: one fresh one is tried.
 */
static enum member_need
lose_rendezvous(struct member *member, const struct peer *peer)
{
	bool was_stale =
		member->frames_before > 0 && member->frames_before == peer->frames_received;
	bool never_answered = peer->frames_received == 0 && peer->reason.code != -EBADMSG &&
			      peer->reason.code != -EMFILE;
	bool is_first = member->unreachable.code == 0;

	member->rendezvous = NULL;
	if (!member_is_joining(member)) {
		return MEMBER_NEEDS_NOTHING;
	}
	error_set(&member->unreachable,
		  peer->reason.code == -EHOSTUNREACH ? -EHOSTUNREACH : -ECONNREFUSED,
		  "The rendezvous%s%s at TCP %s %s: %s.", peer->info.name[0] != '\0' ? " on " : "",
		  peer->info.name, peer->address,
		  peer->info.id != 0 ? "was lost" : "cannot be used", peer->reason.text);
	if (member->state != MEMBER_ENROLLED ||
	    !(was_stale || (never_answered && !member->is_last_attempt))) {
		return fail_join(member, &member->unreachable);
	}
	member->is_last_attempt = was_stale;
	if (is_first && !was_stale) {
		/* Private daemons start with their ranks, so it is normal that one is first. */
		log_at(member->self->settings->is_private ? LEVEL_INFO : LEVEL_WARNING,
		       "Rank %u keeps trying to join group \"%s\". %s", member->join.rank,
		       member->join.name, member->unreachable.text);
	}
	set_state(member, MEMBER_RETRYING);
	return MEMBER_NEEDS_NOTHING;
}

static enum member_need
time_out_join(struct member *member)
{
	const struct peer *rendezvous = member->rendezvous;
	bool has_asked = member->state == MEMBER_TIMED_OUT;
	struct error error;

	error_set(&error, -ETIMEDOUT, "Group \"%s\" did not form in time for rank %u on host %s",
		  member->join.name, member->join.rank, member->self->info.name);
	if (rendezvous != NULL && rendezvous->state == PEER_READY && !has_asked) {
		set_state(member, MEMBER_TIMED_OUT);
		member->deadline_ns = member->self->now_ns + VERDICT_NS;
		send_withdrawal(member, &error);
		return MEMBER_NEEDS_NOTHING;
	}
	if (member->unreachable.code == 0 || has_asked) {
		error_set(&member->unreachable, -ETIMEDOUT,
			  "The rendezvous at TCP %s did not answer.",
			  member_rendezvous_address(member));
	}
	error_set(&error, -ETIMEDOUT, "%s. %s Check that smld runs there, and the firewall.",
		  error.text, member->unreachable.text);
	return fail_join(member, &error);
}

/* A token's daemon was running when the token was made, so it is not waited for. */
static enum member_need
check_token_host(struct member *member)
{
	const struct peer *peer = member->rendezvous;
	bool has_answered = peer != NULL && peer->state == PEER_READY;
	struct error error;

	if (has_answered && peer->info.host_tag != member->join.host_tag) {
		error_set(&error, -ENXIO,
			  "The token's address, %s, leads from host %s to the daemon on %s, which "
			  "did not make it. " IPC_WRONG_ADDRESS_FIX,
			  peer->address, member->self->info.name, peer->info.name);
	} else if (!has_answered &&
		   member->self->now_ns - member->created_ns >
			   member->self->settings->control.peer_timeout_ms * NS_PER_MS) {
		error_set(&error, -ENXIO,
			  "The daemon that made the token does not answer host %s at TCP %s. %s "
			  "Check that it still runs, and the firewall. " IPC_WRONG_ADDRESS_FIX,
			  member->self->info.name, member->join.rendezvous,
			  member->unreachable.text);
	} else {
		return MEMBER_NEEDS_NOTHING;
	}
	return fail_join(member, &error);
}

static enum member_need
tick(struct member *member)
{
	bool expired = member->self->now_ns >= member->deadline_ns;

	if (expired && member->state == MEMBER_SHRINKING) {
		return MEMBER_NEEDS_SHRINK_TIMEOUT;
	}
	if (expired && member_is_joining(member)) {
		return time_out_join(member);
	}
	if (member->state == MEMBER_RETRYING) {
		set_state(member, MEMBER_ENROLLED);
		enrol(member);
	}
	return member->state == MEMBER_ENROLLED && member->join.host_tag != 0
		       ? check_token_host(member)
		       : MEMBER_NEEDS_NOTHING;
}

/* Answers its join or its request to shrink. */
static void
reply(struct member *member, const struct member_event *event, size_t fd_count)
{
	set_state(member, MEMBER_JOINED);
	if (event->error != NULL) {
		client_answer(member->client, member->request_id, event->error);
		return;
	}
	event->reply->id = member->request_id;
	member->client->clients->io->reply(member->client, event->reply, &event->rings_fd,
					   fd_count);
}

enum member_need
member_handle(struct member *member, const struct member_event *event)
{
	if (member->state == MEMBER_GONE) {
		return MEMBER_NEEDS_NOTHING;
	}
	member->self->is_quiet = false;
	switch (event->type) {
	case MEMBER_ON_TICK:
		return tick(member);
	case MEMBER_ON_REQUEST:
		return (event->request->type == IPC_SURVIVORS ? shrink : leave_or_abort)(
			member, event->request);
	case MEMBER_ON_CLIENT_CLOSED:
		return leave(member, -ECONNRESET, event->how);
	case MEMBER_ON_REFUSAL:
		return member_is_joining(member) ? fail_join(member, event->error)
						 : MEMBER_NEEDS_NOTHING;
	case MEMBER_ON_PEER_LOST:
		return member->rendezvous == event->peer ? lose_rendezvous(member, event->peer)
							 : MEMBER_NEEDS_NOTHING;
	case MEMBER_ON_PLAN:
		member->group = event->group;
		member->index = event->index;
		/* One that has timed out stays so, since its withdrawal is already on its way. */
		if (member->state != MEMBER_TIMED_OUT) {
			set_state(member, event->group != NULL ? MEMBER_PLANNED : MEMBER_ENROLLED);
		}
		break;
	case MEMBER_ON_START:
		reply(member, event, 1);
		break;
	case MEMBER_ON_SURVIVORS:
		if (event->error == NULL) {
			snprintf(member->shrunk_name, sizeof(member->shrunk_name), "%s",
				 event->reply->survivors.name);
		}
		reply(member, event, 0);
		break;
	case MEMBER_ON_FAILURE:
		withdraw(member, event->error);
		answer(member, &member->abort);
		break;
	case MEMBER_ON_RELEASE:
		finish(member);
		break;
	}
	return MEMBER_NEEDS_NOTHING;
}
