/* SPDX-License-Identifier: Apache-2.0 */
/*
 * This daemon's part of a group, as a host or an aggregator. It is made from a plan, runs until it
 * fails or its last local rank has left, and is freed once its lanes have stopped and no rank is in
 * it.
 */
#pragma once

#include "control/member.h"
#include "control/switchml_group.h"

enum lanes_state {
	LANES_STOPPED, /* or not started */
	LANES_RUNNING,
	LANES_DRAINING, /* every local rank has left, but peers may still need resends */
	LANES_STOPPING,
};

enum rank_state { RANK_PRESENT, RANK_SURVIVOR, RANK_GONE };

struct group_rank {
	enum rank_state state;
	bool late;
	char *departure; /* such as "Rank 3 on host b (process 7) left the group" */
};

struct group_peer {
	uint64_t daemon;
	char address[IPC_ADDRESS_BYTES];
	struct peer *peer;  /* NULL for this daemon, and once done or lost */
	struct error *loss; /* acted on a tick later, since its farewell may be right behind */
	uint32_t loss_ticks;
	bool done;
};

struct local_rank {
	struct member *member; /* NULL once it has left, or was handed to a newer plan */
	struct client *client; /* keeps the heap mapped while lcores may use it */
	uid_t user;
	struct ipc_rings *rings;
	int rings_fd; /* until the client gets it */
	bool leaving;
	uint32_t detaches_due;
	struct departure departure;
	struct error reason; /* for leaving; a clause that starts with the rank's name */
	uint8_t excluded[IPC_MAX_RANKS / 8]; /* by its pending request for survivors */
};

struct group {
	LIST_ENTRY(group) entry;
	struct control *control;
	struct group_layout *layout;
	char name[IPC_NAME_BYTES];
	char notes[IPC_ERROR_BYTES]; /* what the rendezvous left out, and why */
	struct peer *rendezvous;     /* until the group starts; not a reference */
	bool reported_ready;
	bool started;
	bool abandoned;
	uint64_t planned_ns, started_ns;
	struct error error; /* code 0 unless it has failed */

	struct group_peer *peers; /* by node */
	struct group_rank *ranks;
	struct local_rank *local;
	uint32_t local_count;
	struct event *reaper;

	enum lanes_state lanes_state;
	struct lane_handle *lanes;
	struct lane_stats *lane_stats;
	struct rank_memory *memories;
	struct neighbour **neighbours;
	uint32_t lanes_proved, lanes_drained, lanes_stopped;
	uint32_t window;  /* packets a lane */
	uint32_t buffers; /* lent to it */
	bool lends_input;
	struct switchml_group *switchml; /* NULL unless a switch takes its sums */

	/* While finding out who is late. */
	struct fault timeout;
	uint32_t answers_due;
	uint64_t answers_deadline_ns;
};

/* group.c: finding, failing and freeing */
struct group *group_find(struct control *control, uint64_t id);
uint32_t group_node_of(const struct group *group, const struct peer *peer);
void group_free_when_unused(struct group *group);

/* To every other node that is not done. Takes the message. */
void group_broadcast(struct group *group, json_t *message);

/* Ends the group on every node. `blamed` is the node at fault, or NO_NODE. The first error stands.
 */
void group_fail(struct group *group, const struct error *error, uint32_t blamed);
void group_announce_failure(struct group *group);
void group_abort(struct member *member, const struct error *error);
void group_on_failed(struct group *group, uint32_t node, struct fields *fields);
void group_on_fault(struct group *group, const struct fault *fault);
void group_on_stopped(struct group *group);
void groups_peer_ready(struct peer *peer);
void groups_peer_lost(struct peer *peer);
void groups_tick(struct control *control);

/* group_start.c */
void group_on_plan(struct peer *peer, struct fields *fields);
void group_review_proof(struct group *group);
void group_on_register(struct peer *peer, struct fields *fields);
void group_on_start(struct peer *peer, struct fields *fields);
void group_on_abandon(struct peer *peer, struct fields *fields);
void group_abandon(struct group *group);

/* group_leave.c. The member is freed once the lcores have let go of it, which may be at once. */
void group_leave(struct member *member, const struct error *reason);
void group_on_detached(struct group *group, uint32_t index, const struct departure *departure);
void group_finish_leaves(struct group *group);
void group_on_departed(struct group *group, uint32_t node, struct fields *fields);
void group_on_drained(struct group *group);
void group_on_done(struct group *group, uint32_t node, struct fields *fields);

/* group_lanes.c: the only talk with lcores */
int group_start_lanes(struct group *group, uint32_t *blamed, struct error *error);
void group_tell_lanes(struct group *group, struct lcore_message message);
void group_stop_lanes(struct group *group);
void group_add_totals(const struct group *group, struct group_totals *totals);
void groups_take_lcore_messages(struct control *control);

/* late.c */
void late_ask(struct group *group, const struct fault *fault);
void late_on_question(struct group *group, uint32_t node, struct fields *fields);
void late_on_answer(struct group *group, uint32_t node, struct fields *fields);
void late_tick(struct group *group);

/* shrink.c */
void shrink_ask(struct member *member, const uint8_t *excluded);
void shrink_on_survivor(struct group *group, uint32_t node, struct fields *fields);
void shrink_review(struct group *group);
void shrink_time_out(struct member *member);
