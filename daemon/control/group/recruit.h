/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Brings aggregators into a running group: those that it has lost, and those that aggregator.use
 * lists now. Only the first host does so, one at a time, and so it alone gives out node numbers.
 */
#pragma once

#include "control/group/aggregators.h"

/* Starts zeroed but for the first two fields. */
struct recruiter {
	struct aggregators *aggregators;
	uint64_t salt[2];  /* of the group's plan */
	struct peer *peer; /* to the candidate; NULL between two */
	bool has_asked;
	uint32_t next;	 /* candidate of this round */
	uint64_t due_ns; /* of the candidate's greeting, or of the next round */
	bool was_refused;
};

/* At each tick. */
void recruiter_poll(struct recruiter *recruiter);

/* MESSAGE_AGGREGATOR_SERVING. */
void recruiter_take_answer(struct recruiter *recruiter, const struct peer *peer,
			   const struct error *refusal);

/* Lets go of the candidate. It must, before that connection is freed. */
void recruiter_drop(struct recruiter *recruiter);
