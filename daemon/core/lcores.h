/* SPDX-License-Identifier: Apache-2.0 */
/* The worker lcores as the control thread sees them: mailboxes, and counters to read. */
#pragma once

#include "core/lane_setup.h"
#include "core/mailbox.h"
#include "core/settings.h"

struct neighbour;
struct running_lane;

enum lcore_message_type {
	/* To an lcore, which sends the same message back when it has acted. */
	LANE_START,
	LANE_DETACH,	 /* `subject` is a local rank's index; the answer fills `departure` */
	LANE_DEPARTED,	 /* `subject` is a rank, and `departure` is given */
	LANE_CLOSE_LINK, /* `subject` is a node */
	LANE_DRAIN,	 /* report LANE_DRAINED once the peers have everything */
	LANE_STOP,	 /* the last message about a lane, in both directions */

	/* From an lcore, at most once each. */
	LANE_PROVED,
	LANE_DRAINED,
	LANE_FAULT,

	LCORE_ECHO, /* part of a struct echo, and about no lane */
};

struct lcore_message {
	struct letter letter;
	enum lcore_message_type type;
	struct lane_handle *lane;
	uint32_t subject;
	struct departure departure;
};

/* The control thread's memory, lent to an lcore from LANE_START until LANE_STOP comes back. */
struct lane_handle {
	struct lane_setup setup;
	struct neighbour *const *neighbours; /* by node */
	void *group;			     /* for the control thread */

	/* For the lcore, which therefore never needs to allocate a message. */
	struct running_lane *running;
	struct lcore_message proved, drained, faulted;
	struct fault fault;
};

struct lcore_stats {
	counter loops;	 /* advances at least every 100 ms, also when idle */
	counter busy_ns; /* spent in loops that did work */
	counter sleeps;
	counter rx_invalid; /* datagrams that are not sml's, or of another version */
	counter rx_stale;   /* for a group that is not here */
};

struct lcore {
	alignas(IPC_CACHE_LINE) struct mailbox inbox;
	int epoll_fd; /* what it sleeps on; the control thread adds the clients' doorbells */
	alignas(IPC_CACHE_LINE) struct lcore_stats stats;
};

struct lcores {
	uint32_t count; /* lane n of every group runs on lcore n % count */
	const char *kernels;
	uint64_t tsc_hz;
	_Atomic bool stopping;
	struct mailbox to_control;
	struct lcore lcore[SETTINGS_MAX_LCORES];
};
