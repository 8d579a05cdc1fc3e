/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One rank's membership of a group.
 *
 * Locks are taken in this order: post_lock, lock, the heap's, the connection's. Whoever holds
 * `lock` may move the group's operations on: a thread that posts or waits, else the group's own.
 */
#pragma once

#include "libsmlclient/options.h"
#include "libsmlclient/request.h"

enum group_state {
	GROUP_RESOLVING, /* the daemon has not heard of it */
	GROUP_JOINING,
	GROUP_REFUSED, /* the join failed */
	GROUP_JOINED,
	GROUP_LEFT,
};

enum queue { QUEUE_COLLECTIVES, QUEUE_SENDS, QUEUE_RECEIVES, QUEUE_COUNT };

/* Operations pass from `waiting` to `active` in order, when the daemon has room for them. */
struct queue_state {
	struct request_list waiting;
	struct request_list active;
	uint32_t active_count;
};

/* See sml_group_set_watchdog(). */
struct watchdog {
	void (*expired)(const char *error); /* NULL without one, and once it has been called */
	int grace_ms;
	bool is_holding;
	uint64_t due_ns;
};

struct sml_group {
	struct sml_client *client;
	LIST_ENTRY(sml_group) entry;
	uint32_t member;
	struct options options;

	/* Constant once joined. */
	struct ipc_rings *rings;
	uint32_t lanes;
	uint32_t features;
	uint32_t first_lane;
	uint32_t hosts;
	uint32_t mark_bytes;
	uint32_t min_window_bytes;
	_Atomic uint32_t bytes_in_flight; /* 0 once the heap has had no room for as much */

	pthread_mutex_t post_lock; /* keeps collectives in order while they get their memory */
	uint64_t arena_bytes;	   /* what the arena will be for the next collective */
	struct channel *channel;   /* for collectives on a device */

	_Atomic uint32_t contenders; /* threads that want `lock`; pollers let them go first */
	pthread_mutex_t lock;	     /* guards the rest */
	_Atomic enum group_state state;
	struct failure failure;
	struct sml_request *join_request;
	struct queue_state queues[QUEUE_COUNT];
	struct request_list settling; /* done in the daemon, but not yet on their streams */
	struct request_list finished; /* not yet waited for */
	uint32_t unfinished;
	uint32_t unfinished_async;
	uint32_t unfinished_long; /* those that take more than a step of copying */
	uint32_t unfinished_on_device;
	struct device device; /* of the latest operation on one */
	uint64_t device_checked_ns;
	struct watchdog watchdog;

	uint32_t collectives_posted;
	struct heap_block *arena; /* staging space for collectives */
	struct extents arena_space;
	uint16_t free_slots[IPC_TRANSFERS];
	uint32_t free_slot_count;

	uint32_t heartbeat;
	struct silence silence;

	struct event changed; /* the state, or whether the group's thread has work */
	uint32_t waiters;     /* callers that are moving the group on */
	uint32_t sleepers;    /* on rings->wakeups */
	bool has_thread;
	bool stopping;
	pthread_t thread;
	int event_fd; /* sml_group_fd(), or -1 */
	bool event_due;
};

/* Takes over the options' number, also on failure. */
int group_create(struct sml_client *client, const struct options *options,
		 struct sml_group **group);

/* Refuses NULL, and a group from before a fork. */
int group_check(const struct sml_group *group);

/* Also refuses a group that has not joined. */
int group_check_joined(const struct sml_group *group);

void group_lock(struct sml_group *group);

/* Whether an operation would stall unless the group's thread moved it on. Lock held. */
bool group_thread_has_work(const struct sml_group *group);

/* Also wakes the group's thread if it has work. */
void group_unlock(struct sml_group *group);

/* Frees a finished request, and a group that was left once it has none. Lock held, and released. */
void group_release_request(struct sml_group *group, struct sml_request *request);

/* Ends a join that the daemon has not heard of. Lock held. */
void group_cancel_resolving(struct sml_group *group, const char *reason);

/* Frees a group that has been left, with its finished requests. */
void group_free(struct sml_group *group);
