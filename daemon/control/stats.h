/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What operators see and do: the stats socket and the commands behind it. Each field of a reply is
 * public, and is described in docs/stats.md.
 */
#pragma once

#include "control/group.h"

/* Raised only when a field goes away or changes its meaning. */
#define STATS_SCHEMA 1

/* Who is asking. Root and the daemon's own user see everything. */
struct viewer {
	uid_t user;
	bool privileged;
};

/* A connection to the stats socket. It gets one answer to each request, in order. */
struct asker {
	TAILQ_ENTRY(asker) entry;
	struct control *control;
	struct viewer viewer;
	struct bufferevent *socket;
	bool awaits_answer;
	bool hung_up; /* it will send no more, but may still be reading */
};

/* stats_socket.c */
int stats_open(struct control *control, struct error *error);
void stats_close(struct control *control);

/* A command calls one of these two, at once or later. The first takes the reply. */
void stats_answer(struct asker *asker, json_t *reply);
void stats_refuse(struct asker *asker, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* stats_commands.c. Takes one line of the socket. */
void stats_run_command(struct asker *asker, const char *line, size_t bytes);

/* stats_status.c */
json_t *stats_status(struct control *control, const struct viewer *viewer);

/* Adds "work", which counts what a restart would interrupt, and returns its sum. */
uint32_t stats_put_work(json_t *object, const struct control *control);

/* stats_group.c: this daemon's part of a group */
struct link_totals {
	uint64_t tx_packets, tx_bytes, rx_packets, rx_bytes, retransmits, timeouts;
	uint64_t rtt_ns; /* the longest, not a sum */
};

#define GROUP_ID_TEXT_BYTES 17

bool stats_may_see(const struct viewer *viewer, const struct group *group);
const char *stats_group_id(uint64_t id, char text[GROUP_ID_TEXT_BYTES]);
json_t *stats_describe_group(const struct group *group);
void stats_add_link(const struct group *group, uint32_t node, struct link_totals *totals);
void stats_put_link(json_t *object, const struct link_totals *totals);
void stats_put_totals(json_t *object, const struct group_totals *totals);

/* stats_peers.c: traffic with each other daemon, over all groups */
json_t *stats_describe_peers(const struct control *control);

static inline void
put_count(json_t *object, const char *key, uint64_t count)
{
	json_object_set_new_nocheck(object, key, json_integer((json_int_t)(count & INT64_MAX)));
}

/* The field has the name of the struct's member. */
#define PUT_MEMBER(object, source, member) put_count(object, #member, (source)->member)
