/* SPDX-License-Identifier: Apache-2.0 */
#include "control/rendezvous/rendezvous.h"

#include "control/rendezvous/planner.h"
#include "util/alloc.h"
#include "util/rank_list.h"
#include "util/util.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A job that has just ended may still hold its name: the news is on its way. */
#define NAME_WAIT_NS NS_PER_S
#define MAX_GROUPS 16384 /* forming, running or waiting for their name */

/* A group as its rendezvous sees it. Once started, it is kept only to hold the name. */
struct formation {
	LIST_ENTRY(formation) entry;
	char secret[IPC_SECRET_BYTES];
	uint32_t user; /* scopes the name when there is no secret */
	struct planner planner;
};

struct enrolment {
	LIST_ENTRY(enrolment) entry;
	struct enrolled_rank rank;
	uint64_t deadline_ns;
	struct enrol enrol;
	char aggregators[][PEER_ADDRESS_BYTES];
};

/* After each event of a formation: frees it if it has failed, or all its ranks have left. */
static void
settle(struct rendezvous *rendezvous, struct formation *formation)
{
	if (formation->planner.error.code != 0 || formation->planner.enrolled == 0) {
		planner_destroy(&formation->planner);
		LIST_REMOVE(formation, entry);
		rendezvous->count--;
		free(formation);
	}
}

static bool
is_for(const struct formation *formation, const struct enrol *enrol)
{
	return strcmp(formation->planner.name, enrol->name) == 0 &&
	       sodium_memcmp(formation->secret, enrol->secret, sizeof(enrol->secret)) == 0 &&
	       (formation->secret[0] != '\0' || formation->user == enrol->user);
}

/*
 * The connection of a rank that keeps the enrolment off its name, or NULL. A rank that has left may
 * come back at once, while others are still in the old group.
 */
static const struct peer *
name_holder(const struct rendezvous *rendezvous, const struct enrol *enrol)
{
	const struct formation *formation;

	LIST_FOREACH (formation, &rendezvous->formations, entry) {
		const struct planner *planner = &formation->planner;

		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow LIST_REMOVE(). */
		if (planner->state != PLANNER_GATHERING && is_for(formation, enrol) &&
		    (enrol->rank < planner->size ? planner->ranks[enrol->rank].peer != NULL
						 : planner->enrolled == planner->size)) {
			return planner->ranks[MIN(enrol->rank, planner->size - 1)].peer;
		}
	}
	return NULL;
}

static struct formation *
find_or_create(struct rendezvous *rendezvous, const struct enrol *enrol)
{
	struct formation *formation;

	LIST_FOREACH (formation, &rendezvous->formations, entry) {
		if (formation->planner.state == PLANNER_GATHERING && is_for(formation, enrol)) {
			return formation;
		}
	}
	formation = must_alloc(1, sizeof(*formation));
	memcpy(formation->secret, enrol->secret, sizeof(formation->secret));
	formation->user = enrol->user;
	planner_init(&formation->planner, rendezvous->peers, enrol);
	LIST_INSERT_HEAD(&rendezvous->formations, formation, entry);
	rendezvous->count++;
	return formation;
}

/* In a conflict either claim may be the stray one, and a group from two jobs would sum wrongly. */
static void
admit(struct rendezvous *rendezvous, struct enrolled_rank rank, const struct enrol *enrol)
{
	struct formation *formation = find_or_create(rendezvous, enrol);
	struct planner *planner = &formation->planner;
	uint32_t first = 0;

	while (planner->enrolled > 0 && planner->ranks[first].peer == NULL) {
		first++;
	}
	if (enrol->size != planner->size) {
		error_set(&planner->error, -EPROTO,
			  "Ranks disagree on the size of group \"%s\": rank %u on host %s says %u, "
			  "but rank %u on host %s says %u.",
			  planner->name, first, planner->ranks[first].peer->info.name,
			  planner->size, enrol->rank, rank.peer->info.name, enrol->size);
	} else if (((enrol->features & IPC_JOIN_RACKS) != 0) != planner->sums_in_racks) {
		error_set(
			&planner->error, -EPROTO,
			"Ranks disagree on SML_RACKS in group \"%s\": it is %d for rank %u on host "
			"%s, but %d for rank %u on host %s. Set it alike for all, with a library "
			"later than 0.1.0.",
			planner->name, planner->sums_in_racks, first,
			planner->ranks[first].peer->info.name, !planner->sums_in_racks, enrol->rank,
			rank.peer->info.name);
	} else if (planner->ranks[enrol->rank].peer != NULL) {
		error_set(&planner->error, -EEXIST,
			  "Two processes, on hosts %s and %s, claim rank %u of group \"%s\". "
			  "Give each process its own rank, and each job its own name.",
			  planner->ranks[enrol->rank].peer->info.name, rank.peer->info.name,
			  enrol->rank, planner->name);
	}
	if (planner->error.code != 0) {
		planner_refuse(rank, &planner->error);
	} else {
		planner_add_rank(planner, rank, enrol);
	}
	settle(rendezvous, formation);
}

static void
take_enrolment(struct rendezvous *rendezvous, struct enrolled_rank rank, const struct enrol *enrol)
{
	size_t list_bytes = (size_t)enrol->aggregators.count * PEER_ADDRESS_BYTES;
	struct enrolment *waiting;
	struct error error;

	if (rendezvous->count >= MAX_GROUPS) {
		error_set(&error, -ENOMEM,
			  "The daemon on %s is the rendezvous of %d groups, which is its limit. "
			  "Leave some, or meet at another daemon.",
			  rendezvous->peers->self->info.name, MAX_GROUPS);
		planner_refuse(rank, &error);
		return;
	}
	waiting = must_alloc(1, sizeof(*waiting) + list_bytes);
	*waiting = (struct enrolment){
		.rank = rank, rendezvous->peers->self->now_ns + NAME_WAIT_NS, *enrol};
	waiting->enrol.aggregators.items =
		memcpy(waiting->aggregators, enrol->aggregators.items, list_bytes);
	LIST_INSERT_HEAD(&rendezvous->waiting, waiting, entry);
	rendezvous->count++;
}

/*
 * Admits the enrolments whose name is free. If the holder's connection is overdue the wait goes on,
 * since it will soon speak or be lost. A peer that is not NULL has withdrawn the ticket, or with no
 * ticket has been lost; those enrolments are refused.
 */
static void
review_waiting(struct rendezvous *rendezvous, const struct peer *peer, const uint64_t *ticket)
{
	struct enrolment *waiting, *next;
	struct error error;

	LIST_FOREACH_SAFE (waiting, &rendezvous->waiting, entry, next) {
		const struct peer *holder = name_holder(rendezvous, &waiting->enrol);
		bool is_gone = waiting->rank.peer == peer &&
			       (ticket == NULL || waiting->rank.ticket == *ticket);

		if (rendezvous->admits != NULL &&
		    !rendezvous->admits(rendezvous->context, &waiting->enrol)) {
			if (!is_gone) {
				continue;
			}
			rendezvous->peers->self->counters.peers_rejected++;
			error_set(&error, -ETIMEDOUT,
				  "Group \"%s\" did not form: the rendezvous is a private daemon, "
				  "which admits only its own job, and no rank on its host joined "
				  "that group. Check that every rank started, with the same name "
				  "or token.",
				  waiting->enrol.name);
			planner_refuse(waiting->rank, &error);
		} else if (holder == NULL && !is_gone) {
			admit(rendezvous, waiting->rank, &waiting->enrol);
		} else if (!is_gone && peer_is_overdue(holder)) {
			waiting->deadline_ns = rendezvous->peers->self->now_ns + NAME_WAIT_NS;
			continue;
		} else if (is_gone || rendezvous->peers->self->now_ns >= waiting->deadline_ns) {
			error_set(&error, -EEXIST,
				  "Rank %u cannot join group \"%s\": a running job has that name. "
				  "Give this job its own name or MASTER_PORT, or use a token.",
				  waiting->enrol.rank, waiting->enrol.name);
			planner_refuse(waiting->rank, &error);
		} else {
			continue;
		}
		LIST_REMOVE(waiting, entry);
		rendezvous->count--;
		free(waiting);
	}
}

static void
explain_timeout(const struct rendezvous *rendezvous, struct formation *formation)
{
	struct planner *planner = &formation->planner;
	struct error *error = &planner->error;
	const struct formation *other;
	struct rank_list missing = {0};
	bool other_user = false;

	for (uint32_t rank = 0; rank < planner->size; rank++) {
		if (planner->ranks[rank].peer == NULL) {
			rank_list_add(&missing, rank, NULL);
		}
	}
	LIST_FOREACH (other, &rendezvous->formations, entry) {
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow LIST_REMOVE(). */
		other_user |= other->planner.state == PLANNER_GATHERING &&
			      other->secret[0] == '\0' && other->user != formation->user &&
			      strcmp(other->planner.name, planner->name) == 0;
	}
	if (missing.count == 0) {
		error_set(error, error->code, "%s: its data paths were still being proved.",
			  error->text);
		return;
	}
	error_set(error, error->code, "%s: %s never joined at the rendezvous on %s. %s",
		  error->text, missing.text, planner->peers->self->info.name,
		  other_user ? "Ranks under different user ids need a token."
			     : "Check that every rank started, with the same name and rendezvous.");
}

/* The rank that a withdrawal names, or with NULL all that enrolled on a lost connection. */
static void
remove_ranks(struct rendezvous *rendezvous, struct formation *formation, const struct peer *peer,
	     const struct message *withdrawal)
{
	struct planner *planner = &formation->planner;

	for (uint32_t rank = 0; rank < planner->size && planner->error.code == 0; rank++) {
		if (planner->ranks[rank].peer != peer ||
		    (withdrawal != NULL && planner->ranks[rank].ticket != withdrawal->id)) {
			continue;
		}
		if (planner->state == PLANNER_STARTED) {
			planner->ranks[rank].peer = NULL;
			planner->enrolled--;
		} else if (withdrawal != NULL) {
			planner->error = withdrawal->failure.error;
		} else {
			error_set(&planner->error, -EHOSTUNREACH,
				  "The daemon on host %s (rank %u) was lost while the group was "
				  "forming: %s.",
				  peer->info.name, rank, peer->reason.text);
		}
	}
	if (planner->error.code == -ETIMEDOUT) {
		explain_timeout(rendezvous, formation);
	}
}

bool
rendezvous_on_message(struct rendezvous *rendezvous, struct peer *peer,
		      const struct message *message)
{
	bool withdraws = message->type == MESSAGE_WITHDRAW;
	struct formation *formation, *next;

	if (message->type == MESSAGE_ENROL && peer->dialled) {
		return false;
	}
	if (message->type == MESSAGE_ENROL) {
		take_enrolment(rendezvous, (struct enrolled_rank){peer, message->id},
			       &message->enrol);
	}
	LIST_FOREACH_SAFE (formation, &rendezvous->formations, entry, next) {
		if (withdraws) {
			remove_ranks(rendezvous, formation, peer, message);
		} else if (message->type != MESSAGE_ENROL && formation->planner.id == message->id) {
			planner_on_message(&formation->planner, peer, message);
		}
		settle(rendezvous, formation);
	}
	review_waiting(rendezvous, withdraws ? peer : NULL, &message->id);
	return true;
}

void
rendezvous_on_peer_lost(struct rendezvous *rendezvous, struct peer *peer)
{
	struct formation *formation, *next;

	LIST_FOREACH_SAFE (formation, &rendezvous->formations, entry, next) {
		remove_ranks(rendezvous, formation, peer, NULL);
		if (formation->planner.error.code == 0) {
			planner_on_peer_lost(&formation->planner, peer);
		}
		settle(rendezvous, formation);
	}
	review_waiting(rendezvous, peer, NULL);
}

void
rendezvous_poll(struct rendezvous *rendezvous)
{
	struct formation *formation, *next;

	LIST_FOREACH_SAFE (formation, &rendezvous->formations, entry, next) {
		planner_poll(&formation->planner);
		settle(rendezvous, formation);
	}
	review_waiting(rendezvous, NULL, NULL);
}

uint32_t
rendezvous_count_forming(const struct rendezvous *rendezvous)
{
	const struct formation *formation;
	uint32_t forming = 0;

	LIST_FOREACH (formation, &rendezvous->formations, entry) {
		forming += formation->planner.state != PLANNER_STARTED;
	}
	return forming;
}
