/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What operators' commands can see, what they keep between requests, and how they answer. Each
 * field of a reply is public, and is in docs/stats.md.
 */
#pragma once

#include "control/group/groups.h"
#include "control/rendezvous/rendezvous.h"

#define STATS_SCHEMA 1 /* raised only when a field goes away or changes its meaning */
#define ENDED_GROUPS_KEPT 8

struct admin {
	struct self *self;
	struct clients *clients;
	struct rendezvous *rendezvous;
	struct groups *groups;

	TAILQ_HEAD(, stats_connection) connections; /* the next in turn first */
	LIST_HEAD(, ping) pings;
	uint32_t next_survey;
	uint64_t rested_ns; /* when the work done so far has been paid for */

	/* Of the groups that have ended. */
	struct ended_group *history[ENDED_GROUPS_KEPT]; /* the newest last; NULL until filled */
	json_t *past_counters;
	json_t *past_peers; /* by host name and address */
};

/* Who is asking. Root and the daemon's own user see everything. */
struct viewer {
	uid_t user;
	bool privileged;
};

/* A "group" request that waits for the other nodes' reports. */
struct survey {
	json_t *nodes; /* the reply's, by node; NULL if there is no such request */
	uint64_t group, deadline_ns;
	uint32_t number, answers_due;
};

/* It gets one answer to each request, in order. */
struct stats_connection {
	TAILQ_ENTRY(stats_connection) entry;
	struct stats_server *server;
	struct admin *admin;
	struct viewer viewer;
	struct bufferevent *socket;
	struct survey survey;
	struct ping *ping; /* the one whose result it waits for */
	bool captures;
	bool hung_up; /* it will send no more, but may still be reading */
};

/* Returns the reply, or NULL after starting a survey or a ping, which answers later. */
typedef json_t *stats_command(struct stats_connection *connection, json_t *request);

/* Takes the reply. */
void stats_answer(struct stats_connection *connection, json_t *reply);
json_t *stats_refusal(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Statistics get a bounded share of the control thread, and wait until rested_ns for more. */
void stats_charge(struct admin *admin, uint64_t cpu_ns);

/* A missing field counts as 0. */
uint64_t get_count(const json_t *object, const char *key);
void add_count(json_t *object, const char *key, uint64_t count);

/* The field has the name of the struct's member. */
#define ADD_MEMBER(object, source, member) add_count(object, #member, (source)->member)
