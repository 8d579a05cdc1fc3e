/* SPDX-License-Identifier: Apache-2.0 */
/*
 * This daemon's part of a group, as a host or an aggregator. docs/architecture.md draws the states.
 *
 * A rank that goes between operations harms nobody until it is needed, so the others can finish all
 * that it finished. One that goes in the middle of an operation fails the group.
 */
#pragma once

#include "control/group/late.h"
#include "control/group/recruit.h"
#include "switchml/switchml.h"

enum group_state {
	/* Waiting for the rendezvous to start or abandon the plan. */
	GROUP_PROVING, /* its paths and its connections */
	GROUP_READY,
	GROUP_REGISTERING, /* with the switch */
	GROUP_REJECTED,	   /* the plan failed here, but the others may be told to start */

	GROUP_RUNNING,
	GROUP_DRAINING, /* every local rank has left, but peers may still need resends */

	/* Waiting for the lanes to stop and the local ranks to leave. */
	GROUP_FAILED,
	GROUP_FINISHED,
	GROUP_ABANDONED,

	GROUP_ENDED,
	GROUP_STATES,
};

/* What a daemon's groups share. */
struct group_services {
	struct peers *peers;
	struct buffer_budget budget;
	struct switchml_ports switch_ports;
};

struct group {
	LIST_ENTRY(group) entry;
	enum group_state state;
	struct self *self;
	struct group_layout *layout;
	char name[IPC_NAME_BYTES];
	char notes[IPC_ERROR_BYTES]; /* what the rendezvous left out, and why */
	struct peer *rendezvous;     /* until its verdict; not a reference */
	uint64_t planned_ns;
	bool saw_conflict;   /* another host claimed our address, then or since */
	uint64_t started_ns; /* NEVER if it has not */
	struct failure failure;
	bool failed_elsewhere; /* so it is not just this node's */

	struct nodes nodes;
	struct ranks ranks;
	struct group_lanes lanes;
	struct late_query late;
	struct aggregators aggregators;
	struct recruiter recruiter;
	struct switchml_host *with_switch; /* NULL unless a switch takes its sums */
};

struct group_event {
	enum {
		GROUP_ON_TICK,
		GROUP_ON_ADDED,	  /* this aggregator has been added to the running group */
		GROUP_ON_MESSAGE, /* `message` from `peer` */
		GROUP_ON_PEER,	  /* `peer` is ready or lost; `silenced`: its daemon has no other */
		GROUP_ON_LCORE,	  /* `from_lcore` */
		GROUP_ON_MEMBER,  /* `member` has a `need` */
		GROUP_ON_SWITCH,  /* registering is over; `error` is NULL if it worked */
		GROUP_ON_EXIT,	  /* the daemon is stopping; last resends go on unless `at_once` */
	} type;
	struct peer *peer;
	bool silenced;
	const struct message *message;
	const struct lcore_message *from_lcore;
	struct member *member;
	enum member_need need;
	const struct error *error;
	bool at_once;
};

/* Returns false if the event is a message that makes no sense. */
bool group_handle(struct group *group, const struct group_event *event);

/* Whether a tick can do more than ranks_beat(), besides looking for aggregators. */
bool group_has_timers(const struct group *group);

/* Ends the group on every node, unless it can do without this one. The first failure stands. */
void group_fail(struct group *group, const struct failure *failure);

static inline bool
group_has_started(const struct group *group)
{
	return group->started_ns != NEVER;
}
