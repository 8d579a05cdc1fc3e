/* SPDX-License-Identifier: Apache-2.0 */
#include "control/group/groups.h"

#include "control/group/create.h"
#include "util/text.h"
#include "util/util.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define TICKS_PER_QUIET_BEAT 2 /* within what ipc/rings.h promises */

struct group *
groups_find(const struct groups *groups, uint64_t id)
{
	struct group *group;

	LIST_FOREACH (group, &groups->all, entry) {
		if (group->layout->id == id) {
			return group;
		}
	}
	return NULL;
}

static void
tell_member(struct member *member, const struct member_event *event)
{
	enum member_need need = member_handle(member, event);

	if (need != MEMBER_NEEDS_NOTHING) {
		group_handle(member->group, &(struct group_event){GROUP_ON_MEMBER, .member = member,
								  .need = need});
	}
}

static void
tell_groups(struct groups *groups, const struct group_event *event)
{
	struct group *group;

	LIST_FOREACH (group, &groups->all, entry) {
		group_handle(group, event);
	}
}

/* Those of one client, or with NULL all. */
static void
tell_members(struct groups *groups, const struct client *client, const struct member_event *event)
{
	struct member *member;

	LIST_FOREACH (member, &groups->members, entry) {
		if (client == NULL || member->client == client) {
			tell_member(member, event);
		}
	}
}

/* What a client's other members mean for its request. */
struct siblings {
	struct member *same_number;
	bool any_joined;
	bool awaits_survivors; /* the request joins the shrunk group of one of them */
};

static struct siblings
find_siblings(const struct groups *groups, const struct client *client,
	      const struct ipc_request *request)
{
	struct siblings siblings = {0};
	struct member *member;

	LIST_FOREACH (member, &groups->members, entry) {
		if (member->client != client || member->state == MEMBER_GONE) {
			continue;
		}
		if (member->number == request->member) {
			siblings.same_number = member;
		}
		siblings.any_joined |= !member_is_joining(member);
		siblings.awaits_survivors |=
			member->shrunk_name[0] != '\0' &&
			strncmp(member->shrunk_name, request->join.name, SHRUNK_NAME_BYTES) == 0;
	}
	return siblings;
}

bool
groups_have_node(const struct groups *groups, const struct peer *peer)
{
	const struct group *group;

	LIST_FOREACH (group, &groups->all, entry) {
		if (nodes_find(&group->nodes, peer) != NO_NODE) {
			return true;
		}
	}
	return false;
}

bool
groups_share_job(const struct groups *groups, const struct enrol *enrol)
{
	const struct member *member;

	LIST_FOREACH (member, &groups->members, entry) {
		if (strcmp(member->join.name, enrol->name) == 0 &&
		    sodium_memcmp(member->join.secret, enrol->secret, IPC_SECRET_BYTES) == 0 &&
		    (enrol->secret[0] != '\0' || enrol->user == member->client->uid)) {
			return true;
		}
	}
	return false;
}

static bool
is_text(const char *text, size_t bytes)
{
	return memchr(text, '\0', bytes) != NULL && text_is_utf8(text);
}

static int
check_join(const struct client *client, const struct ipc_join *join, struct siblings siblings,
	   struct error *error)
{
	const struct self *self = client->clients->self;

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
	    join->rendezvous[strspn(join->rendezvous, IPC_ADDRESS_CHARACTERS)] != '\0' ||
	    !is_text(join->secret, sizeof(join->secret)) || join->aggregators < IPC_OFFLOAD_OFF ||
	    join->aggregators > IPC_OFFLOAD_REQUIRE || join->switchml < IPC_OFFLOAD_OFF ||
	    join->switchml > IPC_OFFLOAD_REQUIRE || siblings.same_number != NULL) {
		return error_set(error, -EINVAL, "The request to join is malformed.");
	}
	/* A running job may still form subgroups, or shrink. */
	if (self->stopping || (self->draining && !siblings.any_joined)) {
		return error_set(
			error, -ECONNREFUSED,
			"The daemon on %s is %s and takes no new jobs. Use another host, or wait.",
			self->info.name, self->stopping ? "stopping" : "draining");
	}
	if (client_user_usage(client).groups >= self->settings->limits.groups_per_user) {
		return error_set(
			error, -ENOMEM,
			"User %u already has %u ranks in groups on %s. Leave some, or raise "
			"limits.groups_per_user.",
			client->uid, self->settings->limits.groups_per_user, self->info.name);
	}
	return 0;
}

int
groups_on_request(void *context, struct client *client, const struct ipc_request *request,
		  struct error *error)
{
	struct groups *groups = context;
	struct siblings siblings = find_siblings(groups, client, request);
	struct member *member = siblings.same_number;

	if (request->type < IPC_JOIN || request->type > IPC_SURVIVORS) {
		return error_set(error, -EOPNOTSUPP,
				 "The daemon does not know request %u. Upgrade it.", request->type);
	}
	if (request->type == IPC_JOIN && check_join(client, &request->join, siblings, error) != 0) {
		client->clients->self->counters.joins_refused++;
		return error->code;
	}
	if (request->type == IPC_SURVIVORS && (member == NULL || member_is_joining(member))) {
		return error_set(error, -EINVAL, "Only a group that has formed can shrink.");
	}
	if (request->type == IPC_JOIN) {
		member = member_create(groups->services.peers, client, request,
				       siblings.awaits_survivors);
		LIST_INSERT_HEAD(&groups->members, member, entry);
	} else if (member == NULL) {
		client_answer(client, request->id, NULL); /* its join has failed */
	} else {
		tell_member(member, &(struct member_event){MEMBER_ON_REQUEST, .request = request});
	}
	return 0;
}

void
groups_on_client_closed(void *groups, struct client *client, const char *how)
{
	tell_members(groups, client, &(struct member_event){MEMBER_ON_CLIENT_CLOSED, .how = how});
}

static struct member *
find_enrolled(const struct groups *groups, const struct peer *rendezvous, uint64_t ticket)
{
	struct member *member;

	LIST_FOREACH (member, &groups->members, entry) {
		if (member->ticket == ticket && member_is_enrolled_at(member, rendezvous)) {
			return member;
		}
	}
	return NULL;
}

static void
take_plan(struct groups *groups, struct peer *peer, const struct message *message)
{
	struct message refusal = {MESSAGE_PLAN_FAILED, message->id, .blamed = NO_NODE};
	const uint64_t *tickets = message->plan.tickets.items;
	struct member *members[GROUP_MAX_LOCAL_RANKS];
	struct group *group;

	for (uint32_t i = 0; i < MIN(message->plan.tickets.count, ARRAY_SIZE(members)); i++) {
		members[i] = find_enrolled(groups, peer, tickets[i]);
	}
	group = group_create(&groups->services, peer, message, members, &refusal.failure.error);
	if (group != NULL) {
		LIST_INSERT_HEAD(&groups->all, group, entry);
	} else {
		peer_send(peer, &refusal);
	}
}

/* The first host of a running group asks. An earlier part in that group must have ended here. */
static void
take_late_plan(struct groups *groups, struct peer *peer, const struct message *message,
	       bool is_known)
{
	struct message answer = {MESSAGE_AGGREGATOR_SERVING, .id = message->id};
	struct member *none[GROUP_MAX_LOCAL_RANKS] = {0};
	struct group *group = NULL;

	if (is_known) {
		error_set(&answer.failure.error, -EBUSY, "The aggregator has yet to leave.");
	} else {
		group = group_create(&groups->services, NULL, message, none, &answer.failure.error);
	}
	if (group != NULL) {
		LIST_INSERT_HEAD(&groups->all, group, entry);
		answer.failure.error = group->failure.error;
		group_handle(group, &(struct group_event){.type = GROUP_ON_ADDED});
	}
	peer_send(peer, &answer);
}

bool
groups_on_message(struct groups *groups, struct peer *peer, const struct message *message)
{
	struct group *group = groups_find(groups, message->id);
	struct member *member;

	if (message->type == MESSAGE_REFUSE) {
		member = find_enrolled(groups, peer, message->id);
		if (member != NULL) {
			tell_member(member,
				    &(struct member_event){MEMBER_ON_REFUSAL,
							   .error = &message->failure.error});
		}
	} else if (message->type == MESSAGE_PLAN && message->plan.added_nodes > 0) {
		take_late_plan(groups, peer, message, group != NULL);
	} else if (message->type == MESSAGE_PLAN) {
		if (group == NULL) {
			take_plan(groups, peer, message);
		}
	} else if (group != NULL) {
		return group_handle(
			group, &(struct group_event){GROUP_ON_MESSAGE, peer, .message = message});
	}
	return true;
}

/* Either direction counts: a node that cannot speak can report neither a failure nor its end. */
void
groups_on_peer(struct groups *groups, struct peer *peer)
{
	bool is_lost = peer->state == PEER_CLOSING;

	if (is_lost) {
		tell_members(groups, NULL,
			     &(struct member_event){MEMBER_ON_PEER_LOST, .peer = peer});
	}
	tell_groups(groups,
		    &(struct group_event){GROUP_ON_PEER, peer,
					  .silenced = is_lost && peer_was_last_accepted(peer)});
}

void
groups_on_lcore(struct groups *groups, struct lcore_message *message)
{
	group_handle(message->lane->group,
		     &(struct group_event){GROUP_ON_LCORE, .from_lcore = message});
	if (message->type <= LANE_STOP || message->type == LANE_DEAD_PATH) {
		free(message);
	}
}

static bool
have_timers(const struct groups *groups)
{
	const struct member *member;
	const struct group *group;

	LIST_FOREACH (member, &groups->members, entry) {
		if (member->state != MEMBER_JOINED) {
			return true;
		}
	}
	LIST_FOREACH (group, &groups->all, entry) {
		if (group_has_timers(group)) {
			return true;
		}
	}
	return false;
}

/* Looking over a thousand idle groups at every tick would slow the one that is busy. */
void
groups_tick(struct groups *groups)
{
	struct self *self = groups->services.peers->self;
	struct group *group;

	if (!self->is_quiet || self->settings->aggregator.use_count > 0) {
		tell_members(groups, NULL, &(struct member_event){.type = MEMBER_ON_TICK});
		tell_groups(groups, &(struct group_event){.type = GROUP_ON_TICK});
		self->is_quiet = !have_timers(groups);
	} else if (++groups->quiet_ticks % TICKS_PER_QUIET_BEAT == 0) {
		LIST_FOREACH (group, &groups->all, entry) {
			ranks_beat(&group->ranks);
		}
	}
}

bool
groups_prepare_exit(struct groups *groups, bool at_once)
{
	const struct group *group;
	struct error error;

	error_set(&error, -ECONNRESET, "The daemon on host %s was stopped.",
		  groups->services.peers->self->info.name);
	tell_members(groups, NULL, &(struct member_event){MEMBER_ON_REFUSAL, .error = &error});
	tell_groups(groups, &(struct group_event){GROUP_ON_EXIT, .at_once = at_once});
	LIST_FOREACH (group, &groups->all, entry) {
		if (group->lanes.running > 0) {
			return false;
		}
	}
	return true;
}

struct group *
groups_take_ended(struct groups *groups)
{
	struct member *member, *next;
	struct group *group;

	LIST_FOREACH_SAFE (member, &groups->members, entry, next) {
		if (member->state == MEMBER_GONE) {
			LIST_REMOVE(member, entry);
			client_put(member->client);
			free(member);
		}
	}
	LIST_FOREACH (group, &groups->all, entry) {
		if (group->state == GROUP_ENDED) {
			LIST_REMOVE(group, entry);
			break;
		}
	}
	return group;
}
