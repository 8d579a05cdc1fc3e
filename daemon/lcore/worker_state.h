/* SPDX-License-Identifier: Apache-2.0 */
/* An lcore's state, shared by the modules of this folder. */
#pragma once

#include "lcore/echo.h"
#include "proto/engine/lane.h"
#include "proto/link/commons.h"

#define LANE_BUCKETS 256

LIST_HEAD(lane_list, running_lane);
TAILQ_HEAD(lane_queue, running_lane);

/* An lcore's part of one rail. */
struct worker_rail {
	struct transport_queue *queue; /* NULL without a transport */
	uint32_t index;		       /* among the daemon's rails */
	uint32_t lanes;		       /* that run on it now */
	struct link_commons commons;
};

struct running_lane {
	TAILQ_ENTRY(running_lane) entry;
	LIST_ENTRY(running_lane) bucket;
	LIST_ENTRY(running_lane) group_bucket;
	struct worker *worker;
	struct worker_rail *rail; /* every packet that the lane holds is from this one's queue */
	struct lane_handle *handle;
	struct lane *lane;
	uint64_t active_ns;
	uint64_t parked_deadline_ns;
	bool parked;
	struct seal *seal; /* NULL unless the group is sealed */
	bool proving;
	bool draining;
	bool faulted;
};

struct worker {
	struct lcores *lcores;
	struct lcore *shared;
	struct worker_rail *rails; /* at least one */
	uint32_t rail_count;
	uint32_t turns;
	struct mailbox *to_control;
	struct lane_list buckets[LANE_BUCKETS];		 /* by group id and lane */
	struct lane_list group_buckets[LANE_BUCKETS];	 /* by group id */
	struct running_lane *with_switch[IPC_MAX_LANES]; /* of the newest group that has one */
	bool asleep;					 /* as the ranks have been told */
	enum collectives_state collectives; /* the highest of its lanes', at the last poll */
	struct echo_table echoes;

	/* For other lanes, in this turn. */
	struct relay_batch *batches[DAEMON_MAX_LCORES]; /* by lcore */
	uint64_t batched;				/* a bit for each that is not NULL */

	/* Parked lanes are polled only after a packet, a message, a deadline or a doorbell. */
	struct lane_queue awake;
	struct lane_queue parked;
	uint32_t awake_count;
	uint32_t parked_count;
	uint64_t parked_deadline_ns; /* no later than any of theirs */
	uint32_t unsearched; /* parked lanes that have not been polled since the last doorbell */
	uint64_t search_ns;  /* when the next few may be polled */
	uint64_t full_search_ns; /* and when all at once */
	bool rung;
};

/* Of another lane of the same group. Its memory lasts while any of them runs. */
static inline const struct lane_handle *
sibling_of(const struct running_lane *running, uint32_t lane)
{
	return running->handle - running->handle->setup.index + lane;
}
