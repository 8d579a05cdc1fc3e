/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A group as its rendezvous sees it. rendezvous.c gathers the ranks and guards the name; planner.c
 * then chooses the nodes, has each prove its paths, and starts the group.
 */
#pragma once

#include "control/fields.h"
#include "control/peer.h"
#include "control/switchml_plan.h"

enum formation_state {
	FORMATION_GATHERING,
	FORMATION_SCOUTING, /* asking the aggregators to introduce themselves */
	FORMATION_PROVING,
	FORMATION_RUNNING, /* kept only to hold the name */
};

struct seat {
	struct peer *peer; /* NULL: free */
	uint64_t ticket;
};

struct planned_node {
	struct peer *peer;
	bool ready;
};

struct formation {
	LIST_ENTRY(formation) entry;
	struct control *control;
	enum formation_state state;
	char name[IPC_NAME_BYTES];
	char secret[IPC_SECRET_BYTES];
	uint32_t user; /* scopes the name when there is no secret */
	uint32_t size;
	uint32_t seats_taken;
	struct seat *seats; /* by rank */

	bool aggregators_off;	   /* for any rank */
	bool aggregators_required; /* by any rank */
	json_t *aggregator_names;  /* as keys; from every host's configuration */
	struct peer *aggregators[GROUP_MAX_AGGREGATORS]; /* NULL once left out */
	uint64_t scouting_deadline_ns;
	struct error notes; /* why aggregators were left out */
	struct switchml_plan switchml;

	uint64_t id;
	struct planned_node *nodes; /* hosts, then aggregators */
	uint16_t *host_of_rank;
	uint32_t hosts;
	uint32_t node_count;
};

/* rendezvous.c */
void rendezvous_on_enrol(struct peer *peer, struct fields *fields);
void rendezvous_on_withdraw(struct peer *peer, struct fields *fields);
void rendezvous_peer_lost(struct peer *peer);
void rendezvous_tick(struct control *control);
void rendezvous_free(struct control *control);

/* Refuses every rank, and frees the formation. */
void formation_refuse(struct formation *formation, const struct error *error);

/* planner.c. All but planner_end() may end in formation_refuse(). */
void planner_begin(struct formation *formation);
void planner_on_ready(struct peer *peer, struct fields *fields);
void planner_on_failed(struct peer *peer, struct fields *fields);
void planner_peer_ready(struct peer *peer);
void planner_peer_lost(struct formation *formation, struct peer *peer);
void planner_tick(struct formation *formation);

/* Abandons an unstarted plan, and releases what planning held. */
void planner_end(struct formation *formation);
