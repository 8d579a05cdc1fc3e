/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What operators see and do: the stats socket and the commands behind it. Each field of a reply is
 * public, and is described in docs/stats.md.
 */
#pragma once

#include "control/group.h"

#include <event2/buffer.h>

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
	bool captures;
	bool hung_up; /* it will send no more, but may still be reading */
};

/* stats_socket.c */
int stats_open(struct control *control, struct error *error);
void stats_close(struct control *control);

/* A command calls one of these two, at once or later. The first takes the reply. */
void stats_answer(struct asker *asker, json_t *reply);
void stats_refuse(struct asker *asker, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Statistics get a bounded share of the control thread. These count against it, and check it. */
void stats_charge(struct control *control, uint64_t cpu_ns);
bool stats_may_work(const struct control *control);

/* stats_commands.c */
void stats_run_command(struct asker *asker, const char *line, size_t bytes);

/* Leaves *value alone if the request lacks the key. False: the request has been refused. */
bool stats_read_number(struct asker *asker, json_t *request, const char *key, uint32_t min,
		       uint32_t max, uint32_t *value);

/* stats_status.c */
json_t *stats_status(struct control *control, const struct viewer *viewer);

/* Adds "work", which counts what a restart would interrupt, and returns its sum. */
uint32_t stats_put_work(json_t *object, const struct control *control);

/* stats_group.c: this daemon's part of a group */
struct link_totals {
	uint64_t tx_packets, tx_bytes, rx_packets, rx_bytes, retransmits, timeouts;
	uint64_t rtt_ns; /* the longest, not a sum */
};

bool stats_may_see(const struct viewer *viewer, const struct group *group);
json_t *stats_describe_group(const struct group *group);
void stats_add_link(const struct group *group, uint32_t node, struct link_totals *totals);
void stats_put_link(json_t *object, const struct link_totals *totals);
void stats_put_totals(json_t *object, const struct group_totals *totals);

/* The one that the request's "id" names, if the asker may see it. */
struct group *stats_find_group(const struct asker *asker, json_t *request);

/* stats_peers.c: traffic with each other daemon, over all groups */
json_t *stats_describe_peers(const struct control *control, const struct viewer *viewer);
void stats_remember_peers(const struct group *ended);

/* stats_trace.c */
void stats_on_trace(struct asker *asker, json_t *request);
void stats_group_ended(const struct group *group);
json_t *stats_describe_ended_groups(const struct control *control, const struct viewer *viewer);
void stats_free_history(struct control *control);

/* stats_survey.c. Here and below, *_forget() is for an asker that is going away. */
void stats_on_group(struct asker *asker, json_t *request);
void survey_on_question(struct group *group, uint32_t node, struct fields *fields);
void survey_on_report(struct group *group, uint32_t node, struct fields *fields);
void surveys_forget(const struct asker *asker);
void surveys_tick(struct control *control);

/* stats_ping.c */
void stats_on_ping(struct asker *asker, json_t *request);
void ping_on_open(struct peer *peer, struct fields *fields);
void ping_on_ready(struct peer *peer, struct fields *fields);
void ping_on_close(struct peer *peer, struct fields *fields);
void ping_on_lcore_done(struct lcore_message *message);
void pings_forget(const struct asker *asker);
void pings_peer_lost(struct peer *peer);
void pings_tick(struct control *control);

/* stats_capture.c */
void stats_on_capture(struct asker *asker, json_t *request);
void stats_on_frames(struct asker *asker, json_t *request);
void capture_forget(const struct asker *asker);

/* stats_metrics.c */
void stats_write_metrics(struct control *control, struct evbuffer *out);

/* stats_http.c. These do nothing unless metrics.port is set. */
int metrics_open(struct control *control, struct error *error);
void metrics_tick(struct control *control);
void metrics_close(struct control *control);

static inline uint64_t
stats_clock_ns(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

static inline void
put_count(json_t *object, const char *key, uint64_t count)
{
	json_object_set_new_nocheck(object, key, json_integer((json_int_t)(count & INT64_MAX)));
}

/* The field has the name of the struct's member. */
#define PUT_MEMBER(object, source, member) put_count(object, #member, (source)->member)
