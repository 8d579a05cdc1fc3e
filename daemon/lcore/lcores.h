/* SPDX-License-Identifier: Apache-2.0 */
/* The worker lcores as the control thread sees them: mailboxes, and counters to read. */
#pragma once

#include "config/settings.h"
#include "plan/lane_setup.h"
#include "util/mailbox.h"

struct path;
struct running_lane;
struct transport;

enum lcore_message_type {
	/* To an lcore, which sends the same message back when it has acted. */
	LANE_START,
	LANE_DETACH,	 /* `subject` is a local rank's index; the answer fills `departure` */
	LANE_DEPARTED,	 /* `subject` is a rank, and `departure` is given */
	LANE_CLOSE_LINK, /* `subject` is a node */
	LANE_ADD_LINK,	 /* `subject` is an aggregator, which has just been added */
	LANE_DRAIN,	 /* report LANE_DRAINED once the peers have everything */
	LANE_STOP,	 /* the last message about a lane, in both directions */

	/* From an lcore, at most once each. */
	LANE_PROVED,
	LANE_DRAINED,
	LANE_FAULT,

	LANE_DEAD_PATH, /* part of a struct dead_path, which the control thread frees */

	LCORE_ECHO,    /* part of a struct echo, and about no lane */
	LCORE_POSTED,  /* from one lane to another, which is `subject` */
	LCORE_RELAYED, /* part of a struct relay_batch */
};

struct lcore_message {
	struct mailbox_entry entry;
	enum lcore_message_type type;
	struct lane_handle *lane;
	uint32_t subject;
	struct departure departure;
};

/* To an aggregator that the lane can do without. */
struct dead_path {
	struct lcore_message message;
	struct fault fault;
};

/* How a lane reaches the same lane on another node. */
struct lane_route {
	struct path *path; /* NULL if its rail has no route there */
	uint32_t slot;	   /* as in struct lane_end, at that node */
	bool is_shared;	   /* the path belongs to an earlier lane's route */
};

/*
 * The control thread's memory, in one array for the group. An lcore uses it from LANE_START until
 * LANE_STOP comes back.
 */
struct lane_handle {
	struct lane_setup setup;
	struct lane_route *routes; /* by node; NULL if the lane sends nothing */
	uint32_t rail;
	uint32_t lcore;
	struct group *group; /* for the control thread */

	/* For the lcore, which therefore needs to allocate none of these messages. */
	struct running_lane *running;
	struct lcore_message proved, drained, faulted;
	struct fault fault;
};

struct lcore_stats {
	counter loops;	 /* advances at least every 100 ms, also when idle */
	counter busy_ns; /* spent in loops that did work */
	counter sleeps;
	counter rx_invalid;  /* datagrams that are not sml's, or of another version */
	counter rx_stale;    /* for a group that is not here */
	counter rx_forged;   /* for a sealed group, with a wrong tag */
	counter rx_replayed; /* with a right one, but not for the first time */
};

struct lcore {
	alignas(IPC_CACHE_LINE) struct mailbox inbox;
	int epoll_fd; /* what it sleeps on; the control thread adds the clients' doorbells */
	_Atomic uint32_t relayed; /* packets in the inbox */
	alignas(IPC_CACHE_LINE) struct lcore_stats stats;
};

/* A port, and the lcores that serve its queues in order. */
struct rail {
	struct transport *transport;
	struct lcore_range lcores;
};

struct lcores {
	uint32_t count;
	uint32_t rail_count; /* 0 on a daemon that serves only one-host groups */
	struct rail rails[SETTINGS_MAX_PORTS];
	const char *kernels;
	uint64_t tsc_hz;
	_Atomic bool stopping;
	struct mailbox to_control;
	struct lcore lcore[DAEMON_MAX_LCORES];
};
