/* SPDX-License-Identifier: Apache-2.0 */
/* Gathers each group's ranks for its planner, and keeps other jobs off its name while it runs. */
#pragma once

#include "control/peer/peer.h"

/* Starts zeroed but for `peers`. */
struct rendezvous {
	struct peers *peers;
	LIST_HEAD(, formation) formations;
	LIST_HEAD(, enrolment) waiting; /* for their name to be free, or to be admitted */
	uint32_t count;			/* of both */

	/* NULL, or which enrolments it takes. The others wait, since that may change. */
	bool (*admits)(void *context, const struct enrol *enrol);
	void *context;
};

/* A message "to the rendezvous". False if it makes no sense. */
bool rendezvous_on_message(struct rendezvous *rendezvous, struct peer *peer,
			   const struct message *message);
void rendezvous_on_peer_lost(struct rendezvous *rendezvous, struct peer *peer);

/* At each tick, and when a connection has become ready. */
void rendezvous_poll(struct rendezvous *rendezvous);

/* The groups that have not started. */
uint32_t rendezvous_count_forming(const struct rendezvous *rendezvous);
