/* SPDX-License-Identifier: Apache-2.0 */
/* Why a group ended: what happened and who is to blame, and the sentence that ranks are given. */
#pragma once

#include "plan/layout.h"

/* The numbers travel between daemons, so new kinds go at the end. */
enum failure_kind {
	FAILURE_OTHER,		 /* only the sentence is known */
	FAILURE_STOPPED,	 /* `node` was told to exit */
	FAILURE_NODE_LOST,	 /* the control connection with `node` ended */
	FAILURE_RENDEZVOUS_LOST, /* `node` lost it before the group had started there */
	FAILURE_NO_ROUTE,	 /* to `node`, or two hosts claim its address */
	FAILURE_PATH,		 /* data does not get through to `node` */
	FAILURE_RANK_GONE,	 /* operation `op` needs `rank`, which has left */
	FAILURE_INTERRUPTED,	 /* `rank` left in the middle of an operation */
	FAILURE_ABORTED,	 /* by `rank` */
	FAILURE_LATE,		 /* operation `op` timed out; `rank` is the first late one */
	FAILURE_TIMEOUT,	 /* operation `op` timed out on `node`, and no rank is late */
	FAILURE_SWITCH,
	FAILURE_KINDS,
};

struct failure {
	uint32_t kind; /* an enum failure_kind */
	uint32_t node;
	uint32_t rank;
	uint32_t op;
	struct error error; /* code 0: there is no failure */
};

/*
 * Writes error.text. The sentence of each kind takes `subject`, and some also `detail`: see the
 * function. Either may be the failure's own text.
 */
void failure_describe(struct failure *failure, const struct group_layout *layout,
		      const char *subject, const char *detail);

/* For the statistics, such as "node_lost". */
const char *failure_name(const struct failure *failure);

/* NO_NODE, NODE_SWITCH or a node of the layout, also for a failure that a peer has sent. */
uint32_t failure_node(const struct failure *failure, const struct group_layout *layout);

/* Whether `rank` is to blame. */
bool failure_has_rank(const struct failure *failure, const struct group_layout *layout);
