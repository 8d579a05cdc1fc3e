/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Turns a full set of enrolled ranks into a running group: chooses the nodes, has each prove its
 * paths, and starts them. An aggregator, a switch or RDMA that fails costs one more plan.
 */
#pragma once

#include "control/peer/peer.h"
#include "control/rendezvous/rdma_plan.h"
#include "switchml/switchml.h"

enum planner_state {
	PLANNER_GATHERING,   /* some ranks have not enrolled */
	PLANNER_DIALLING,    /* waiting for the aggregators' greetings */
	PLANNER_PROVING,     /* the plan is out */
	PLANNER_REGISTERING, /* the hosts are registering with the switch */
	PLANNER_STARTED,
};

struct enrolled_rank {
	struct peer *peer; /* NULL until it enrols, and once it has withdrawn */
	uint64_t ticket;
};

struct planner {
	struct peers *peers;
	enum planner_state state;
	struct error error; /* once it is set, the group cannot form */
	char name[IPC_NAME_BYTES];
	uint32_t size;
	bool sums_in_racks;
	uint32_t enrolled;
	struct enrolled_rank *ranks;

	uint32_t lacked_features;  /* by some rank's library */
	bool aggregators_off;	   /* for any rank */
	bool aggregators_required; /* by any rank */
	json_t *aggregator_names;  /* as keys; from every host's configuration */
	struct peer *aggregators[GROUP_MAX_AGGREGATORS]; /* NULL once left out */
	uint64_t dialling_deadline_ns;
	struct error notes; /* why aggregators were left out */
	struct switchml_plan with_switch;
	struct rdma_plan rdma;

	uint64_t id;	     /* of the newest plan */
	struct peer **nodes; /* hosts, then aggregators */
	bool ready[GROUP_MAX_NODES];
	bool saw_outage; /* so the plan may have reached some node too late to be proved */
	uint32_t *host_of_rank;
	uint32_t hosts;
	uint32_t node_count;
};

void planner_init(struct planner *planner, struct peers *peers, const struct enrol *first);

/* Abandons a plan that has not started. With an error, refuses every rank. */
void planner_destroy(struct planner *planner);

/* Tells a rank why it cannot join. Its peer may be NULL. */
void planner_refuse(struct enrolled_rank rank, const struct error *error);

/* The rank must not have enrolled yet. The last one starts the planning. */
void planner_add_rank(struct planner *planner, struct enrolled_rank rank,
		      const struct enrol *enrol);

/* At each tick, and when a connection has become ready. */
void planner_poll(struct planner *planner);

/* MESSAGE_PLAN_READY or MESSAGE_PLAN_FAILED, about the newest plan. */
void planner_on_message(struct planner *planner, const struct peer *peer,
			const struct message *message);

/* A connection that no rank enrolled on. */
void planner_on_peer_lost(struct planner *planner, struct peer *peer);
