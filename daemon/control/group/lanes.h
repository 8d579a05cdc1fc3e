/* SPDX-License-Identifier: Apache-2.0 */
/* A group's lanes as the control thread sees them: their buffers, their paths, and their mail. */
#pragma once

#include "control/group/budget.h"
#include "control/group/ranks.h"

/* Starts zeroed but for the first three fields. */
struct group_lanes {
	const struct group_layout *layout;
	struct self *self;
	struct buffer_budget *budget;
	struct reservation reservation;
	struct rank_memory *memories;
	struct lane_handle *handles;
	struct lane_stats *stats; /* NULL if they never started */
	uint32_t running;	  /* started, and not yet known to have stopped */
	uint32_t proved;
	uint32_t drained;
	uint32_t left_rails; /* a bit for each that links have left, as last logged */
	bool stopping;
};

void group_lanes_destroy(struct group_lanes *lanes);

/* Their messages will name `group`. with_switch may be NULL. */
int group_lanes_start(struct group_lanes *lanes, const struct ranks *ranks,
		      struct switch_setup *with_switch, struct group *group,
		      struct failure *failure);

/* Sends each lane a copy, unless they have been told to stop. */
void group_lanes_tell(struct group_lanes *lanes, struct lcore_message message);
void group_lanes_stop(struct group_lanes *lanes);

/* Counts a lane's answer. The last to stop gives back the buffers and the paths. */
void group_lanes_count(struct group_lanes *lanes, enum lcore_message_type answer);

/* Logs the rails that links have left or come back to since the last call. */
void group_lanes_watch_rails(struct group_lanes *lanes, const char *name);

/* Adds what the transport knows to a lane's report of a dead path. */
struct failure group_lanes_explain(const struct group_lanes *lanes, const struct lane_handle *lane,
				   const struct fault *fault);
