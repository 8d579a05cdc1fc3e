/* SPDX-License-Identifier: Apache-2.0 */
/* A group's failure, from whatever cause, and its end. */
#include "control/group.h"

#include "control/stats.h"
#include "ipc/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define LOSS_TICKS 2

struct group *
group_find(struct control *control, uint64_t id)
{
	struct group *group;

	LIST_FOREACH (group, &control->groups, entry) {
		if (group->layout->id == id) {
			return group;
		}
	}
	return NULL;
}

uint32_t
group_node_of(const struct group *group, const struct peer *peer)
{
	for (uint32_t node = 0; node < group->layout->nodes; node++) {
		if (group->peers[node].daemon == peer->info.id && node != group->layout->self) {
			return node;
		}
	}
	return NO_NODE;
}

void
group_broadcast(struct group *group, json_t *message)
{
	for (uint32_t node = 0; node < group->layout->nodes; node++) {
		peer_send(group->peers[node].peer, json_incref(message));
	}
	json_decref(message);
}

static void
on_reaper(evutil_socket_t fd, short events, void *argument)
{
	struct group *group = argument;

	group_add_totals(group, &group->control->counters.ended_groups);
	if (group->started) {
		log_info("Group \"%s\" has ended here.", group->name);
		stats_group_ended(group);
	}
	for (uint32_t node = 0; node < group->layout->nodes; node++) {
		peer_put(group->peers[node].peer);
		free(group->peers[node].loss);
	}
	for (uint32_t rank = 0; rank < group->layout->size; rank++) {
		free(group->ranks[rank].departure);
	}
	for (uint32_t lane = 0; group->lane_stats != NULL && lane < group->layout->lanes; lane++) {
		free(group->lane_stats[lane].links);
		free(group->lane_stats[lane].waited_ns);
	}
	LIST_REMOVE(group, entry);
	event_free(group->reaper);
	switchml_group_free(group);
	group_layout_free(group->layout);
	free(group->peers);
	free(group->ranks);
	free(group->local);
	free(group->lanes);
	free(group->lane_stats);
	free(group->memories);
	free((void *)group->neighbours);
	free(group);
}

/* Deferred, so that no caller has a group vanish under it. */
void
group_free_when_unused(struct group *group)
{
	/* A plan that failed waits for the verdict of the rendezvous, which may be to start. */
	if (group->lanes_state != LANES_STOPPED || group->reaper != NULL ||
	    !(group->started || group->abandoned)) {
		return;
	}
	for (uint32_t i = 0; i < group->local_count; i++) {
		if (group->local[i].client != NULL) {
			return;
		}
	}
	group->reaper = event_new(group->control->base, -1, 0, on_reaper, group);
	event_active(group->reaper, 0, 0);
}

/* Only now may a rank reuse its buffers, so only now does it hear of the failure. */
void
group_on_stopped(struct group *group)
{
	for (uint32_t i = 0; group->error.code != 0 && i < group->local_count; i++) {
		struct local_rank *local = &group->local[i];

		if (local->rings != NULL && local->rings->error == 0) {
			snprintf(local->rings->error_text, IPC_ERROR_BYTES, "%s",
				 group->error.text);
			local->rings->error = group->error.code;
			ipc_wake(local->rings);
		}
		if (local->member != NULL && group->started) {
			member_withdraw(local->member, &group->error);
			member_answer(local->member, &local->member->aborting, NULL);
		}
	}
	group_finish_leaves(group);
	group_free_when_unused(group);
}

/* Every node passes the news on, since the first to know may be cut off from some of the others. */
void
group_announce_failure(struct group *group)
{
	group->control->counters.groups_failed++;
	log_warning("Group \"%s\" failed: %s", group->name, group->error.text);
	group_broadcast(group,
			with_error(message_about("failed", group->layout->id), &group->error));
}

void
group_fail(struct group *group, const struct error *error, uint32_t blamed)
{
	uint64_t id = group->layout->id;

	if (group->error.code != 0 || group->abandoned) {
		return;
	}
	group->error = *error;
	if (group->started) {
		group_announce_failure(group);
	} else {
		peer_send(group->rendezvous,
			  with_number(with_error(message_about("plan_failed", id), error), "blamed",
				      blamed));
	}
	group_stop_lanes(group);
}

void
group_abort(struct member *member, const struct error *error)
{
	struct group *group = member->group;

	if (group->lanes_state == LANES_STOPPED) {
		member_answer(member, &member->aborting, NULL);
	}
	group_fail(group, error, NO_NODE);
}

void
group_on_failed(struct group *group, uint32_t node, struct fields *fields)
{
	struct error error;

	field_error(fields, &error);
	if (fields->valid) {
		group_fail(group, &error, NO_NODE);
	}
}

void
group_on_fault(struct group *group, const struct fault *fault)
{
	struct error error = fault->error, neighbour;

	if (fault->kind == FAULT_LATE) {
		late_ask(group, fault);
		return;
	}
	if (fault->kind == FAULT_GONE) {
		error_set(&error, error.code, "%s, so %s cannot finish.",
			  group->ranks[fault->rank].departure, fault->error.text);
	} else if (fault->kind == FAULT_PATH &&
		   port_neighbour_check(group->control->port, group->neighbours[fault->node],
					&neighbour) != 0) {
		error_set(&error, error.code, "%s The port reports that %s.", error.text,
			  neighbour.text);
	}
	group_fail(group, &error, fault->kind == FAULT_PATH ? fault->node : NO_NODE);
}

static void
note_loss(struct group *group, uint32_t node, const char *cause)
{
	struct group_peer *remote = &group->peers[node];
	char text[NODE_TEXT_BYTES];

	remote->loss = control_alloc(1, sizeof(*remote->loss));
	error_set(remote->loss, -EHOSTUNREACH,
		  "Host %s lost contact with the daemon on %s at TCP %s: %s. Check that host, its "
		  "smld and the network between them.",
		  group->control->self.name, group_describe_node(group->layout, node, text),
		  remote->address, cause);
	peer_put(remote->peer);
	remote->peer = NULL;
}

void
groups_peer_ready(struct peer *peer)
{
	struct group *group;

	LIST_FOREACH (group, &peer->control->groups, entry) {
		for (uint32_t node = 0; node < group->layout->nodes; node++) {
			if (group->peers[node].peer == peer &&
			    group->peers[node].daemon != peer->info.id) {
				note_loss(group, node,
					  "another daemon answers there, so check its "
					  "control.advertise");
			}
		}
		group_review_proof(group);
	}
}

/* The others may have been told to start, and would then wait for this node for ever. */
static void
lose_rendezvous(struct group *group)
{
	struct error error;

	error_set(&error, -EHOSTUNREACH,
		  "The daemon on %s lost the rendezvous at TCP %s as the group was starting: %s.",
		  group->control->self.name, group->rendezvous->address,
		  group->rendezvous->reason.text);
	group_broadcast(group, with_error(message_about("failed", group->layout->id), &error));
	group_abandon(group);
}

/* Whether the other daemon has no connection left on which it speaks about its groups. */
static bool
was_last_accepted(const struct peer *lost)
{
	const struct peer *peer;

	LIST_FOREACH (peer, &lost->control->peers, entry) {
		if (!peer->dialled && peer->state != PEER_CLOSING &&
		    peer->info.id == lost->info.id) {
			return false;
		}
	}
	return !lost->dialled;
}

/* Either direction counts: a node that cannot speak can report neither a failure nor its end. */
void
groups_peer_lost(struct peer *peer)
{
	bool unheard = was_last_accepted(peer);
	struct group *group;

	LIST_FOREACH (group, &peer->control->groups, entry) {
		for (uint32_t node = 0; node < group->layout->nodes; node++) {
			const struct group_peer *remote = &group->peers[node];

			if (remote->peer == peer ||
			    (unheard && (group->started || group->local_count == 0) &&
			     remote->peer != NULL && remote->daemon == peer->info.id)) {
				note_loss(group, node, peer->reason.text);
			}
		}
		if (group->rendezvous == peer) {
			lose_rendezvous(group);
		}
	}
}

static void
lose_node(struct group *group, uint32_t node)
{
	const struct group_layout *layout = group->layout;

	group->peers[node].done = true;
	for (uint32_t i = 0; i < layout->ranks_of_host[node]; i++) {
		group->ranks[group_rank_at(layout, node, i)].state = RANK_GONE;
	}
	group_fail(group, group->peers[node].loss, node);
	shrink_review(group);
}

void
groups_tick(struct control *control)
{
	struct group *group;

	LIST_FOREACH (group, &control->groups, entry) {
		for (uint32_t i = 0; i < group->local_count; i++) {
			if (group->local[i].rings != NULL) {
				group->local[i].rings->heartbeat++;
			}
		}
		for (uint32_t node = 0; node < group->layout->nodes; node++) {
			struct group_peer *remote = &group->peers[node];

			if (remote->loss != NULL && !remote->done &&
			    ++remote->loss_ticks >= LOSS_TICKS) {
				lose_node(group, node);
			}
		}
		group_review_proof(group);
		late_tick(group);
		switchml_group_tick(group);
	}
}
