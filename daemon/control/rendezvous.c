/* SPDX-License-Identifier: Apache-2.0 */
/* Gathers a group's ranks, and keeps other jobs off its name while it runs. */
#include "control/formation.h"

#include "control/rank_list.h"
#include "core/util.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A job that has just ended may still hold its name: the news is on its way. */
#define NAME_WAIT_NS NS_PER_S
#define MAX_GROUPS 16384 /* forming, running or waiting for their name */

struct enrolment {
	struct seat seat;
	const char *name; /* these four point into the message */
	const char *secret;
	json_t *aggregators;
	json_t *switchml;
	uint32_t user;
	uint32_t rank;
	uint32_t size;
	uint32_t offload;
};

struct held_enrolment {
	LIST_ENTRY(held_enrolment) entry;
	json_t *message;
	struct enrolment enrolment;
	uint64_t deadline_ns;
};

static void
refuse(const struct seat *seat, const struct error *error)
{
	peer_send(seat->peer, with_error(message_about("refuse", seat->ticket), error));
}

static void
formation_free(struct formation *formation)
{
	planner_end(formation);
	LIST_REMOVE(formation, entry);
	json_decref(formation->aggregator_names);
	json_decref(formation->switchml.settings);
	free(formation->seats);
	free(formation);
}

void
formation_refuse(struct formation *formation, const struct error *error)
{
	planner_end(formation);
	for (uint32_t rank = 0; rank < formation->size; rank++) {
		refuse(&formation->seats[rank], error);
	}
	formation_free(formation);
}

static bool
is_for(const struct formation *formation, const struct enrolment *enrolment)
{
	return strcmp(formation->name, enrolment->name) == 0 &&
	       strlen(formation->secret) == strlen(enrolment->secret) &&
	       sodium_memcmp(formation->secret, enrolment->secret, strlen(formation->secret)) ==
		       0 &&
	       (formation->secret[0] != '\0' || formation->user == enrolment->user);
}

/*
 * The connection whose seat keeps the enrolment off its name, or NULL. A rank that has left may
 * come back at once, while others are still in the old group.
 */
static const struct peer *
name_holder(const struct control *control, const struct enrolment *enrolment)
{
	const struct formation *formation;

	LIST_FOREACH (formation, &control->formations, entry) {
		if (formation->state != FORMATION_GATHERING && is_for(formation, enrolment) &&
		    (enrolment->rank < formation->size
			     ? formation->seats[enrolment->rank].peer != NULL
			     : formation->seats_taken == formation->size)) {
			return formation->seats[MIN(enrolment->rank, formation->size - 1)].peer;
		}
	}
	return NULL;
}

static struct formation *
find_or_create(struct control *control, const struct enrolment *enrolment)
{
	struct formation *formation;

	LIST_FOREACH (formation, &control->formations, entry) {
		if (formation->state == FORMATION_GATHERING && is_for(formation, enrolment)) {
			return formation;
		}
	}
	formation = control_alloc(1, sizeof(*formation));
	formation->control = control;
	snprintf(formation->name, sizeof(formation->name), "%s", enrolment->name);
	snprintf(formation->secret, sizeof(formation->secret), "%s", enrolment->secret);
	formation->user = enrolment->user;
	formation->size = enrolment->size;
	formation->seats = control_alloc(enrolment->size, sizeof(*formation->seats));
	formation->aggregator_names = json_object();
	LIST_INSERT_HEAD(&control->formations, formation, entry);
	return formation;
}

static int
check_seat(const struct formation *formation, const struct enrolment *enrolment,
	   struct error *error)
{
	const char *host = enrolment->seat.peer->info.name;
	uint32_t first = 0;

	if (enrolment->size != formation->size) {
		while (formation->seats[first].peer == NULL) {
			first++;
		}
		return error_set(
			error, -EPROTO,
			"Ranks disagree on the size of group \"%s\": rank %u on host %s says %u, "
			"but rank %u on host %s says %u.",
			formation->name, first, formation->seats[first].peer->info.name,
			formation->size, enrolment->rank, host, enrolment->size);
	}
	if (formation->seats[enrolment->rank].peer != NULL) {
		return error_set(error, -EEXIST,
				 "Two processes, on hosts %s and %s, claim rank %u of group "
				 "\"%s\". Give each "
				 "process its own rank, and each job its own name.",
				 formation->seats[enrolment->rank].peer->info.name, host,
				 enrolment->rank, formation->name);
	}
	return 0;
}

static void
seat(struct control *control, const struct enrolment *enrolment)
{
	struct formation *formation = find_or_create(control, enrolment);
	struct error error;
	json_t *name;
	size_t index;

	/* Either claim may be the stray one, and a group mixed from two jobs would sum wrongly. */
	if (check_seat(formation, enrolment, &error) != 0) {
		refuse(&enrolment->seat, &error);
		formation_refuse(formation, &error);
		return;
	}
	formation->seats[enrolment->rank] = enrolment->seat;
	formation->aggregators_off |= enrolment->offload == IPC_OFFLOAD_OFF;
	formation->aggregators_required |= enrolment->offload == IPC_OFFLOAD_REQUIRE;
	json_array_foreach (enrolment->aggregators, index, name) {
		if (json_is_string(name) &&
		    json_object_size(formation->aggregator_names) < GROUP_MAX_AGGREGATORS) {
			json_object_set_new(formation->aggregator_names, json_string_value(name),
					    json_true());
		}
	}
	switchml_plan_take_offer(&formation->switchml, enrolment->switchml, enrolment->rank,
				 enrolment->seat.peer->info.name);
	if (++formation->seats_taken == formation->size) {
		planner_begin(formation);
	}
}

static int
check_room(const struct control *control, struct error *error)
{
	const struct held_enrolment *held;
	const struct formation *formation;
	uint32_t groups = 0;

	LIST_FOREACH (formation, &control->formations, entry) {
		groups++;
	}
	LIST_FOREACH (held, &control->held_enrolments, entry) {
		groups++;
	}
	if (groups >= MAX_GROUPS) {
		return error_set(error, -ENOMEM,
				 "The daemon on %s is the rendezvous of %d groups, which is its "
				 "limit. Leave some, or meet at another daemon.",
				 control->self.name, MAX_GROUPS);
	}
	return 0;
}

void
rendezvous_on_enrol(struct peer *peer, struct fields *fields)
{
	uint32_t size = field_number(fields, "size", 1, IPC_MAX_RANKS);
	struct enrolment enrolment = {.size = size};
	struct held_enrolment *held;
	struct error error;

	enrolment.seat = (struct seat){peer, field_id(fields, "id")};
	enrolment.name = field_string(fields, "name", IPC_NAME_BYTES);
	enrolment.secret = field_string(fields, "secret", IPC_SECRET_BYTES);
	enrolment.aggregators = field_array(fields, "aggregators", 0, GROUP_MAX_AGGREGATORS);
	enrolment.switchml = json_object_get(fields->message, "switchml");
	enrolment.user = field_number(fields, "user", 0, UINT32_MAX);
	enrolment.rank = field_number(fields, "rank", 0, size - 1);
	enrolment.offload = field_number(fields, "offload", IPC_OFFLOAD_OFF, IPC_OFFLOAD_REQUIRE);
	fields->valid &= !peer->dialled;
	if (!fields->valid) {
		return;
	}
	if (check_room(peer->control, &error) != 0) {
		refuse(&enrolment.seat, &error);
		return;
	}
	if (name_holder(peer->control, &enrolment) == NULL) {
		seat(peer->control, &enrolment);
		return;
	}
	held = control_alloc(1, sizeof(*held));
	held->message = json_incref(fields->message);
	held->enrolment = enrolment;
	held->deadline_ns = clock_now_ns() + NAME_WAIT_NS;
	LIST_INSERT_HEAD(&peer->control->held_enrolments, held, entry);
}

static void
held_free(struct held_enrolment *held)
{
	LIST_REMOVE(held, entry);
	json_decref(held->message);
	free(held);
}

static void
refuse_busy_name(struct held_enrolment *held)
{
	struct error error;

	error_set(
		&error, -EEXIST,
		"Rank %u cannot join group \"%s\": a running job has that name. Give this job its "
		"own name or MASTER_PORT, or use a token.",
		held->enrolment.rank, held->enrolment.name);
	refuse(&held->enrolment.seat, &error);
	held_free(held);
}

/* An overdue holder is waited for: it will soon either speak or be given up. */
static void
review_held(struct control *control)
{
	struct held_enrolment *held, *next;
	uint64_t now_ns = clock_now_ns();

	LIST_FOREACH_SAFE (held, &control->held_enrolments, entry, next) {
		const struct peer *holder = name_holder(control, &held->enrolment);

		if (holder == NULL) {
			seat(control, &held->enrolment);
			held_free(held);
		} else if (now_ns >= held->deadline_ns && !peer_is_overdue(holder)) {
			refuse_busy_name(held);
		}
	}
}

static void
explain_timeout(const struct formation *formation, struct error *error)
{
	const struct formation *other;
	struct rank_list missing = {0};
	bool other_user = false;

	for (uint32_t rank = 0; rank < formation->size; rank++) {
		if (formation->seats[rank].peer == NULL) {
			rank_list_add(&missing, rank, NULL);
		}
	}
	LIST_FOREACH (other, &formation->control->formations, entry) {
		other_user |= other->state == FORMATION_GATHERING && other->secret[0] == '\0' &&
			      other->user != formation->user &&
			      strcmp(other->name, formation->name) == 0;
	}
	if (missing.count == 0) {
		error_set(error, error->code, "%s: its data paths were still being proved.",
			  error->text);
		return;
	}
	error_set(error, error->code, "%s: %s never joined at the rendezvous on %s. %s",
		  error->text, rank_list_text(&missing), formation->control->self.name,
		  other_user ? "Ranks under different user ids need a token."
			     : "Check that every rank started, with the same name and rendezvous.");
}

static void
vacate(struct formation *formation, uint32_t rank, struct error *reason)
{
	if (formation->state != FORMATION_RUNNING) {
		if (reason->code == -ETIMEDOUT) {
			explain_timeout(formation, reason);
		}
		formation_refuse(formation, reason);
		return;
	}
	formation->seats[rank].peer = NULL;
	if (--formation->seats_taken == 0) {
		formation_free(formation);
	}
}

void
rendezvous_on_withdraw(struct peer *peer, struct fields *fields)
{
	uint64_t ticket = field_id(fields, "id");
	struct formation *formation;
	struct held_enrolment *held;
	struct error reason;

	field_error(fields, &reason);
	LIST_FOREACH (held, &peer->control->held_enrolments, entry) {
		if (held->enrolment.seat.peer == peer && held->enrolment.seat.ticket == ticket) {
			refuse_busy_name(held);
			return;
		}
	}
	LIST_FOREACH (formation, &peer->control->formations, entry) {
		for (uint32_t rank = 0; rank < formation->size; rank++) {
			if (formation->seats[rank].peer == peer &&
			    formation->seats[rank].ticket == ticket) {
				vacate(formation, rank, &reason);
				review_held(peer->control);
				return;
			}
		}
	}
}

static void
lose_host(struct formation *formation, struct peer *peer)
{
	uint32_t lost_rank = IPC_MAX_RANKS;
	struct error error;

	for (uint32_t rank = formation->size; rank-- > 0;) {
		if (formation->seats[rank].peer == peer) {
			formation->seats[rank].peer = NULL;
			formation->seats_taken--;
			lost_rank = rank;
		}
	}
	if (lost_rank == IPC_MAX_RANKS) {
		planner_peer_lost(formation, peer);
	} else if (formation->state != FORMATION_RUNNING) {
		error_set(
			&error, -EHOSTUNREACH,
			"The daemon on host %s (rank %u) was lost while the group was forming: %s.",
			peer->info.name, lost_rank, peer->reason.text);
		formation_refuse(formation, &error);
	} else if (formation->seats_taken == 0) {
		formation_free(formation);
	}
}

void
rendezvous_peer_lost(struct peer *peer)
{
	struct held_enrolment *held, *next_held;
	struct formation *formation, *next;

	LIST_FOREACH_SAFE (held, &peer->control->held_enrolments, entry, next_held) {
		if (held->enrolment.seat.peer == peer) {
			held_free(held);
		}
	}
	LIST_FOREACH_SAFE (formation, &peer->control->formations, entry, next) {
		lose_host(formation, peer);
	}
}

void
rendezvous_tick(struct control *control)
{
	struct formation *formation, *next;

	review_held(control);
	LIST_FOREACH_SAFE (formation, &control->formations, entry, next) {
		planner_tick(formation);
	}
}

void
rendezvous_free(struct control *control)
{
	struct held_enrolment *held, *next_held;
	struct formation *formation, *next;

	LIST_FOREACH_SAFE (held, &control->held_enrolments, entry, next_held) {
		held_free(held);
	}
	LIST_FOREACH_SAFE (formation, &control->formations, entry, next) {
		formation_free(formation);
	}
}
