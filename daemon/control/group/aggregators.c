/* SPDX-License-Identifier: Apache-2.0 */
#include "control/group/aggregators.h"

#include "control/group/routes.h"
#include "util/util.h"

#include <errno.h>
#include <string.h>

/* Doubles with each failure, so that a daemon with a broken path does not use up the nodes. */
#define FIRST_RETRY_NS NS_PER_S
#define MAX_DOUBLINGS 16

uint64_t
aggregators_serving(const struct aggregators *aggregators)
{
	uint32_t count = aggregators->layout->nodes - aggregators->layout->hosts;

	return (count == 0 ? 0 : UINT64_MAX >> (GROUP_MAX_AGGREGATORS - count)) &
	       ~aggregators->lost;
}

static bool
is_needed(const struct aggregators *aggregators, uint32_t node)
{
	return aggregators->required &&
	       aggregators_serving(aggregators) == group_aggregator_bit(aggregators->layout, node);
}

static void
hold_off(struct aggregators *aggregators, uint32_t node, const struct failure *why)
{
	struct remote_node *all = aggregators->nodes->all;
	uint32_t failures = 0;

	for (uint32_t other = aggregators->layout->hosts; other < node; other++) {
		failures += all[other].daemon == all[node].daemon && all[other].failed;
	}
	all[node].failed = why->kind != FAILURE_STOPPED;
	all[node].retry_ns =
		aggregators->peers->self->now_ns + (FIRST_RETRY_NS << MIN(failures, MAX_DOUBLINGS));
}

/* The group's notes end with the newest change. Returns that sentence. */
static const char *
note_change(struct aggregators *aggregators, uint32_t node, const char *change, const char *reason)
{
	/* There must be room for it. */
	size_t kept =
		aggregators->planned_notes < IPC_ERROR_BYTES / 2 ? aggregators->planned_notes : 0;
	struct error notes;

	error_set(&notes, 0, "%.*s%sAggregator %s %s%s", (int)kept, aggregators->notes,
		  kept > 0 ? " " : "", aggregators->layout->node[node].name, change, reason);
	memcpy(aggregators->notes, notes.text, IPC_ERROR_BYTES);
	return aggregators->notes + kept + (kept > 0);
}

/* Each host passes it on, since the first to know may be cut off from some. */
static void
take_over(struct aggregators *aggregators, uint32_t node, const struct failure *why)
{
	const struct group_layout *layout = aggregators->layout;
	bool was_serving = aggregators_serving(aggregators) & group_aggregator_bit(layout, node);
	const char *note;

	aggregators->lost |= group_aggregator_bit(layout, node);
	if (!was_serving) {
		return;
	}
	note = note_change(aggregators, node, "no longer serves: ", why->error.text);
	log_at(why->kind == FAILURE_STOPPED ? LEVEL_INFO : LEVEL_WARNING,
	       "Group \"%s\" goes on. %s", aggregators->group_name, note);
	nodes_broadcast(aggregators->nodes, &(struct message){MESSAGE_AGGREGATOR_LOST, layout->id,
							      *why, .blamed = node});
	hold_off(aggregators, node, why);
	nodes_set_done(aggregators->nodes, node);
	group_lanes_tell(aggregators->lanes,
			 (struct lcore_message){.type = LANE_CLOSE_LINK, .subject = node});
}

bool
aggregators_add(struct aggregators *aggregators, uint32_t node, const struct daemon_info *info)
{
	struct group_layout *layout = aggregators->layout;
	struct failure failure = {0};
	const char *note;

	if (node != layout->nodes || node == layout->node_room ||
	    (layout->rails != NULL && info->rails.count == 0)) {
		return false;
	}
	node_from_info(layout, node, info);
	group_layout_add_aggregator(layout);
	nodes_add(aggregators->nodes, node, info, aggregators->peers);
	if (aggregators->lost & group_aggregator_bit(layout, node)) {
		nodes_set_done(aggregators->nodes, node);
		return true;
	}
	note = note_change(aggregators, node, "has been added.", "");
	log_info("Group \"%s\": %s", aggregators->group_name, note);
	if (!group_has_link(layout, node)) {
		return true;
	}
	if (routes_add(aggregators->peers->self, aggregators->lanes->handles, node, &failure) !=
	    0) {
		take_over(aggregators, node, &failure);
	} else {
		group_lanes_tell(aggregators->lanes,
				 (struct lcore_message){.type = LANE_ADD_LINK, .subject = node});
	}
	return true;
}

/* Until this host has reported that it is ready, the rendezvous can plan without the node. */
bool
aggregators_take_loss(struct aggregators *aggregators, enum aggregators_stage stage, uint32_t node,
		      struct failure *failure)
{
	const struct group_layout *layout = aggregators->layout;

	if (!layout->has_takeover || !group_is_aggregator(layout, node) || node == layout->self ||
	    stage == STAGE_STOPPED) {
		return false;
	}
	if (stage == STAGE_PROVING || (stage == STAGE_READY && is_needed(aggregators, node))) {
		failure->kind =
			failure_node(failure, layout) == node ? failure->kind : FAILURE_NODE_LOST;
		failure->node = node;
		return false;
	}
	if (stage == STAGE_RUNNING && is_needed(aggregators, node)) {
		error_set(&failure->error, failure->error.code,
			  "%s The group requires an aggregator, and %s was its last.",
			  failure->error.text, layout->node[node].name);
		return false;
	}
	take_over(aggregators, node, failure);
	return true;
}

/* A drain must not end a job, so the last aggregator of a group that requires one stays. */
bool
aggregators_take_news(struct aggregators *aggregators, enum aggregators_stage stage,
		      uint32_t sender, const struct message *message, struct failure *loss)
{
	const struct group_layout *layout = aggregators->layout;
	uint32_t node = message->blamed;

	if (!layout->has_takeover || node < layout->hosts || node >= layout->node_room) {
		return false;
	}
	if (group_is_aggregator(layout, layout->self) && node != layout->self) {
		aggregators->lost |= group_aggregator_bit(layout, node);
	} else if (message->type == MESSAGE_AGGREGATOR_ADDED) {
		return sender == 0 && (stage == STAGE_STOPPED ||
				       aggregators_add(aggregators, node, &message->daemon));
	} else if (message->type == MESSAGE_AGGREGATOR_LOST) {
		*loss = message->failure;
	} else if (node == sender && !is_needed(aggregators, node)) {
		*loss = (struct failure){FAILURE_STOPPED, .node = node};
		error_set(&loss->error, -ECONNRESET, "The daemon on %s is draining.",
			  layout->node[node].name);
	}
	return true;
}
