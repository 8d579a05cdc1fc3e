/* SPDX-License-Identifier: Apache-2.0 */
/* Which aggregators serve a running group with FEATURE_TAKEOVER, as each of its hosts sees it. */
#pragma once

#include "control/group/lanes.h"
#include "control/group/nodes.h"

struct aggregators {
	struct group_layout *layout;
	struct nodes *nodes;
	struct group_lanes *lanes;
	struct peers *peers;
	const char *group_name;
	char *notes;   /* the group's */
	uint64_t lost; /* it may name some that this host has yet to hear of */
	bool required;
	size_t planned_notes; /* bytes */
};

/* Of the group's life on this daemon. */
enum aggregators_stage { STAGE_PROVING, STAGE_READY, STAGE_RUNNING, STAGE_DRAINING, STAGE_STOPPED };

/* A mask. */
uint64_t aggregators_serving(const struct aggregators *aggregators);

/* Returns whether the group goes on without the node. If not, it must fail with `failure`. */
bool aggregators_take_loss(struct aggregators *aggregators, enum aggregators_stage stage,
			   uint32_t node, struct failure *failure);

/* False if the message makes no sense. If it means the loss of its aggregator, sets `loss`. */
bool aggregators_take_news(struct aggregators *aggregators, enum aggregators_stage stage,
			   uint32_t sender, const struct message *message, struct failure *loss);

/* Appends it to the layout. False if the message makes no sense. */
bool aggregators_add(struct aggregators *aggregators, uint32_t node,
		     const struct daemon_info *info);
