/* SPDX-License-Identifier: Apache-2.0 */
/* The state of the control thread, which alone touches anything in this folder. */
#pragma once

#include "core/lcores.h"
#include "core/port_control.h"
#include "ipc/clock.h"
#include "ipc/messages.h"

#include <event2/event.h>
#include <jansson.h>
#include <sys/queue.h>

#define TICK_MS 100

#define LIST_FOREACH_SAFE(item, head, field, next)                                                 \
	for ((item) = LIST_FIRST(head); (item) != NULL && ((next) = LIST_NEXT(item, field), true); \
	     (item) = (next))

/* What a daemon tells others about itself. */
struct daemon_info {
	uint64_t id; /* random, and new at each start */
	uint32_t version_min;
	uint32_t version_max;
	char name[NODE_NAME_BYTES];
	char address[IPC_ADDRESS_BYTES]; /* of its control port */
	uint32_t lcores;
	bool aggregates;

	/* Of its port; ip is 0 if it has none. */
	uint32_t ip;
	char mac[sizeof("00:00:00:00:00:00")];
	uint32_t udp_port;
	uint32_t mtu;
	bool single_frames;
	uint32_t speed_mbps;
};

/* Since the daemon started. Each running group adds its own when it ends. */
struct group_totals {
	uint64_t operations, bytes, transfers, transfer_bytes, zero_blocks;
	uint64_t retransmits, timeouts, rx_repeated, rx_rejected;
	uint64_t switchml_operations;
};

struct control_counters {
	uint64_t groups_started, groups_failed, joins_refused;
	uint64_t clients_accepted, clients_refused, clients_dropped;
	uint64_t peers_rejected; /* stray, malformed or unauthenticated TCP connections */
	struct group_totals ended_groups;
};

struct peer_records {
	struct peer_record *sorted; /* by IP address */
	size_t count;
};

struct control {
	const struct settings *settings;
	struct port *port; /* NULL without one */
	struct lcores *lcores;
	struct event_base *base;
	struct daemon_info self;
	const struct cluster_key *key; /* NULL without one */

	LIST_HEAD(, client) clients;
	LIST_HEAD(, peer) peers;
	LIST_HEAD(, group) groups;
	LIST_HEAD(, formation) formations;
	LIST_HEAD(, held_enrolment) held_enrolments;

	struct stats_socket *stats_socket;
	struct metrics_server *metrics_server; /* NULL while metrics are off */
	LIST_HEAD(, survey) surveys;
	LIST_HEAD(, ping) pings;
	LIST_HEAD(, ended_group) ended_groups; /* the last few, newest first */
	struct peer_records past_peers;	       /* the traffic of all groups that have ended */

	uint32_t buffers_lent;	      /* to groups, on the lcore with the most lanes */
	uint32_t buffers_aggregating; /* the part of that lent to other hosts' jobs */
	uint32_t next_survey;
	uint64_t started_ns;
	bool draining; /* new jobs are refused */
	bool stopping;
	struct control_counters counters;
};

/* The control thread's objects are small and bounded by limits, so it aborts without memory. */
void *control_alloc(size_t count, size_t bytes);

/* Every TICK_MS: heartbeats, retries and deadlines. */
void control_tick(struct control *control);

/* A peer or path that is silent for this long is dead, leaving time to report it. */
static inline uint32_t
control_silence_ms(const struct control *control)
{
	return control->settings->control.peer_timeout_ms / 4 * 3;
}
