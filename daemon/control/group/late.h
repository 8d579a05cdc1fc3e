/* SPDX-License-Identifier: Apache-2.0 */
/* When a collective times out, asks every host which of its ranks the group was waiting for. */
#pragma once

#include "control/group/nodes.h"
#include "control/group/ranks.h"

/* Starts zeroed. A group asks at most once, since it fails afterwards. */
struct late_query {
	struct fault timeout; /* code 0 until it has asked */
	uint32_t answers_due;
	uint64_t deadline_ns;
};

void late_ask(struct late_query *query, struct ranks *ranks, const struct nodes *nodes,
	      const struct fault *timeout, uint64_t now_ns);

/* The local ranks that are late. The list points to `numbers`. */
struct list late_find(const struct ranks *ranks, uint32_t op,
		      uint32_t numbers[GROUP_MAX_LOCAL_RANKS]);

/* For MESSAGE_LATE. */
void late_take_answer(struct late_query *query, struct ranks *ranks, uint32_t node,
		      const struct list *late);

/* True, with the failure, once every host has answered or had its time. */
bool late_conclude(const struct late_query *query, const struct ranks *ranks, uint64_t now_ns,
		   struct failure *failure);
