/* SPDX-License-Identifier: Apache-2.0 */
#include "control/group/group.h"

#include "control/group/routes.h"
#include "control/group/shrink.h"
#include "util/alloc.h"
#include "util/util.h"

#include <assert.h>
#include <errno.h>

#define CONFLICT_WAIT_NS (2 * NS_PER_S)
#define TO(state) (1U << GROUP_##state)

static const unsigned successors[GROUP_STATES] = {
	[GROUP_PROVING] = TO(READY) | TO(REJECTED) | TO(ABANDONED),
	[GROUP_READY] = TO(REGISTERING) | TO(RUNNING) | TO(REJECTED) | TO(ABANDONED),
	[GROUP_REGISTERING] = TO(READY) | TO(REJECTED) | TO(ABANDONED),
	[GROUP_REJECTED] = TO(FAILED) | TO(ABANDONED),
	[GROUP_RUNNING] = TO(DRAINING) | TO(FAILED) | TO(FINISHED),
	[GROUP_DRAINING] = TO(FAILED) | TO(FINISHED),
	[GROUP_FAILED] = TO(ENDED),
	[GROUP_FINISHED] = TO(ENDED),
	[GROUP_ABANDONED] = TO(ENDED),
};

static bool
is_forming(const struct group *group)
{
	return group->state < GROUP_RUNNING;
}

/* Whether its lanes have not been told to stop. */
static bool
is_healthy(const struct group *group)
{
	return group->state < GROUP_FAILED && group->state != GROUP_REJECTED;
}

/* An aggregator's own failure is the end of its part, and not of the group. */
static struct message
failure_news(const struct group *group, const struct failure *failure)
{
	const struct group_layout *layout = group->layout;
	bool steps_down = layout->has_takeover && group_is_aggregator(layout, layout->self) &&
			  !group->failed_elsewhere;

	return (struct message){steps_down ? MESSAGE_AGGREGATOR_LOST : MESSAGE_FAILED, layout->id,
				*failure, .blamed = layout->self};
}

/* What a group does on entering each state. */
static void
set_state(struct group *group, enum group_state state)
{
	struct message message = {.id = group->layout->id,
				  .failure = group->failure,
				  .blamed = failure_node(&group->failure, group->layout)};

	assert(successors[group->state] & 1U << state);
	group->state = state;
	switch (state) {
	case GROUP_READY:
	case GROUP_REJECTED:
		message.type = state == GROUP_READY ? MESSAGE_PLAN_READY : MESSAGE_PLAN_FAILED;
		peer_send(group->rendezvous, &message);
		break;
	case GROUP_DRAINING:
		group_lanes_tell(&group->lanes, (struct lcore_message){.type = LANE_DRAIN});
		break;
	case GROUP_FAILED:
		/* Each node passes it on, since the first to know may be cut off from some. */
		message = failure_news(group, &group->failure);
		group->self->counters.groups_failed += message.type == MESSAGE_FAILED;
		log_warning("Group \"%s\" %s: %s", group->name,
			    message.type == MESSAGE_FAILED ? "failed" : "has lost this aggregator",
			    group->failure.error.text);
		nodes_broadcast(&group->nodes, &message);
		break;
	case GROUP_FINISHED:
		message.type = MESSAGE_DONE;
		nodes_broadcast(&group->nodes, &message);
		break;
	case GROUP_ABANDONED:
		ranks_abandon(&group->ranks);
		break;
	case GROUP_ENDED: /* it will not hear when a connection is freed */
		group->self->has_garbage = true;
		for (uint32_t node = 0; node < group->layout->nodes; node++) {
			nodes_set_done(&group->nodes, node);
		}
		break;
	default:
		break;
	}
	if (!is_forming(group)) {
		group->rendezvous = NULL;
	}
	if (!is_healthy(group)) {
		group_lanes_stop(&group->lanes);
		recruiter_drop(&group->recruiter);
	}
}

void
group_fail(struct group *group, const struct failure *failure)
{
	if (is_healthy(group)) {
		group->failure = *failure;
		set_state(group, is_forming(group) ? GROUP_REJECTED : GROUP_FAILED);
	}
}

static void
describe_and_fail(struct group *group, struct failure failure, const char *subject)
{
	failure_describe(&failure, group->layout, subject, NULL);
	group_fail(group, &failure);
}

static enum aggregators_stage
stage_of(const struct group *group)
{
	return group->state == GROUP_PROVING   ? STAGE_PROVING
	       : !is_healthy(group)	       ? STAGE_STOPPED
	       : is_forming(group)	       ? STAGE_READY
	       : group->state == GROUP_RUNNING ? STAGE_RUNNING
					       : STAGE_DRAINING;
}

static void
lose_node(struct group *group, uint32_t node, struct failure failure)
{
	if (!aggregators_take_loss(&group->aggregators, stage_of(group), node, &failure)) {
		group_fail(group, &failure);
	}
}

static void
blame_node(struct group *group, uint32_t node, const char *cause)
{
	struct failure failure = {FAILURE_NODE_LOST, node, .error.code = -EHOSTUNREACH};

	failure_describe(&failure, group->layout, group->nodes.all[node].address, cause);
	lose_node(group, node, failure);
}

/* ---- Events ---- */

static void
on_switch_ready(void *group, const struct error *error, uint64_t now_ns)
{
	((struct group *)group)->self->now_ns = now_ns;
	group_handle(group, &(struct group_event){GROUP_ON_SWITCH, .error = error});
}

static void
start(struct group *group)
{
	const struct group_layout *layout = group->layout;

	group->started_ns = group->self->now_ns;
	group->self->counters.groups_started++;
	log_info("Group \"%s\" started: ranks %u, hosts %u, aggregators %u, lanes %u.", group->name,
		 layout->size, layout->hosts,
		 (uint32_t)__builtin_popcountll(aggregators_serving(&group->aggregators)),
		 layout->lanes);
	if (group->notes[0] != '\0') {
		log_warning("Group \"%s\": %s", group->name, group->notes);
	}
	group_lanes_watch_rails(&group->lanes, group->name);
	ranks_start(&group->ranks, switchml_window_bytes(group->with_switch),
		    nodes_bytes_in_flight(&group->nodes));
	set_state(group, group->state == GROUP_READY ? GROUP_RUNNING : GROUP_FAILED);
}

static bool
take_verdict(struct group *group, enum message_type type)
{
	struct failure failure = {.kind = FAILURE_SWITCH};

	if (type == MESSAGE_ABANDON) {
		set_state(group, GROUP_ABANDONED);
	} else if (group->state != GROUP_READY && group->state != GROUP_REJECTED) {
		return false;
	} else if (type == MESSAGE_START) {
		start(group);
	} else if (group->state == GROUP_READY && group->with_switch != NULL) {
		set_state(group, GROUP_REGISTERING);
		if (switchml_register(group->with_switch, on_switch_ready, group, &failure.error) !=
		    0) {
			group_fail(group, &failure);
		}
	}
	return true;
}

/* MESSAGE_DEPARTED or MESSAGE_SURVIVOR, about a rank here or elsewhere. */
static void
note_rank(struct group *group, const struct message *news)
{
	struct group_rank *rank = &group->ranks.all[news->rank];

	rank->state = MAX(rank->state, news->type == MESSAGE_DEPARTED ? RANK_GONE : RANK_SURVIVOR);
	if (news->type == MESSAGE_DEPARTED && rank->departure == NULL) {
		rank->departure = must_have(strdup(news->failure.error.text));
		group_lanes_tell(&group->lanes,
				 (struct lcore_message){.type = LANE_DEPARTED,
							.subject = news->rank,
							.departure.finished_ops = news->op});
	}
}

static void
announce_rank(struct group *group, struct message news)
{
	news.id = group->layout->id;
	nodes_broadcast(&group->nodes, &news);
	note_rank(group, &news);
}

static bool
take_done(struct group *group, uint32_t node)
{
	for (uint32_t i = 0; i < group->layout->ranks_of_host[node]; i++) {
		if (group->ranks.all[group_rank_at(group->layout, node, i)].departure == NULL) {
			return false;
		}
	}
	nodes_set_done(&group->nodes, node);
	group_lanes_tell(&group->lanes,
			 (struct lcore_message){.type = LANE_CLOSE_LINK, .subject = node});
	return true;
}

static bool
take_aggregator_news(struct group *group, uint32_t sender, const struct message *message)
{
	struct failure failure = {0};
	bool valid = aggregators_take_news(&group->aggregators, stage_of(group), sender, message,
					   &failure);

	if (failure.error.code != 0) {
		lose_node(group, message->blamed, failure);
	}
	return valid;
}

/* Another node may have started before this one, so these can come in any state. */
static bool
take_news(struct group *group, const struct peer *peer, const struct message *message)
{
	uint32_t node = nodes_find(&group->nodes, peer);
	uint32_t late[GROUP_MAX_LOCAL_RANKS];
	bool is_its_rank = group_has_rank_on(group->layout, message->rank, node);

	if (message->type == MESSAGE_AGGREGATOR_SERVING) {
		recruiter_take_answer(&group->recruiter, peer, &message->failure.error);
		return true;
	}
	if (node == NO_NODE) {
		return true;
	}
	switch (message->type) {
	case MESSAGE_AGGREGATOR_LOST:
	case MESSAGE_AGGREGATOR_DRAINING:
	case MESSAGE_AGGREGATOR_ADDED:
		return take_aggregator_news(group, node, message);
	case MESSAGE_FAILED:
		group->failed_elsewhere |= is_healthy(group);
		group_fail(group, &message->failure);
		return true;
	case MESSAGE_DEPARTED:
	case MESSAGE_SURVIVOR:
		if (is_its_rank) {
			note_rank(group, message);
		}
		return is_its_rank;
	case MESSAGE_DONE:
		return take_done(group, node);
	case MESSAGE_WHO_IS_LATE:
		peer_send(group->nodes.all[node].peer,
			  &(struct message){MESSAGE_LATE, message->id,
					    .ranks = late_find(&group->ranks, message->op, late)});
		return true;
	default:
		late_take_answer(&group->late, &group->ranks, node, &message->ranks);
		return true;
	}
}

static void
take_fault(struct group *group, const struct lane_handle *lane, const struct fault *fault)
{
	struct failure failure = {.rank = fault->rank, .op = fault->op, .error = fault->error};

	if (fault->kind == FAULT_LATE) {
		late_ask(&group->late, &group->ranks, &group->nodes, fault, group->self->now_ns);
		return;
	}
	if (fault->kind == FAULT_PATH && group->nodes.all[fault->node].peer != NULL &&
	    peer_is_overdue(group->nodes.all[fault->node].peer)) {
		blame_node(group, fault->node, "it is silent there and on its data path");
		return;
	}
	if (fault->kind == FAULT_PATH) {
		lose_node(group, fault->node, group_lanes_explain(&group->lanes, lane, fault));
		return;
	}
	if (fault->kind == FAULT_GONE) {
		failure.kind = FAILURE_RANK_GONE;
		failure_describe(&failure, group->layout, group->ranks.all[fault->rank].departure,
				 fault->error.text);
	}
	group_fail(group, &failure);
}

static void
take_from_lcore(struct group *group, const struct lcore_message *message)
{
	group_lanes_count(&group->lanes, message->type);
	if (message->type == LANE_FAULT && is_healthy(group)) {
		take_fault(group, message->lane, &message->lane->fault);
	} else if (message->type == LANE_DEAD_PATH && is_healthy(group)) {
		take_fault(group, message->lane, &((const struct dead_path *)message)->fault);
	} else if (message->type == LANE_DETACH) {
		ranks_note_detach(&group->ranks, message->subject, &message->departure);
	}
}

static void
serve_member(struct group *group, struct member *member, enum member_need need)
{
	struct failure failure = {.rank = member->join.rank, .error = member->reason};

	if (need == MEMBER_NEEDS_DETACH && !is_forming(group)) {
		group_lanes_tell(&group->lanes, (struct lcore_message){.type = LANE_DETACH,
								       .subject = member->index});
	} else if (need == MEMBER_NEEDS_DETACH || need == MEMBER_NEEDS_ABORT) {
		failure.kind = need == MEMBER_NEEDS_ABORT ? FAILURE_ABORTED : FAILURE_OTHER;
		group_fail(group, &failure);
	} else if (need == MEMBER_NEEDS_SURVIVORS) {
		announce_rank(group, (struct message){MESSAGE_SURVIVOR, .rank = member->join.rank});
	} else {
		shrink_time_out(&group->ranks, member);
	}
}

/* The others may have been told to start, and would then wait for this node for ever. */
static void
lose_rendezvous(struct group *group, const struct peer *peer)
{
	struct message message =
		failure_news(group, &(struct failure){FAILURE_RENDEZVOUS_LOST, group->layout->self,
						      .error.code = -EHOSTUNREACH});

	failure_describe(&message.failure, group->layout, peer->address, peer->reason.text);
	nodes_broadcast(&group->nodes, &message);
	set_state(group, GROUP_ABANDONED);
}

static void
act_on_losses(struct group *group)
{
	for (uint32_t node = 0; node < group->layout->nodes; node++) {
		const struct remote_node *remote = &group->nodes.all[node];

		if (remote->loss == NULL || group->self->now_ns < remote->certain_ns) {
			continue;
		}
		for (uint32_t i = 0; i < group->layout->ranks_of_host[node]; i++) {
			group->ranks.all[group_rank_at(group->layout, node, i)].state = RANK_GONE;
		}
		blame_node(group, node, remote->loss);
		nodes_set_done(&group->nodes, node);
	}
}

static void
tend_aggregators(struct group *group)
{
	const struct group_layout *layout = group->layout;

	if (layout->self == 0 && group->nodes.hosts_done == 0) {
		recruiter_poll(&group->recruiter);
	} else if (group_is_aggregator(layout, layout->self) && group->self->draining) {
		peer_send(group->nodes.all[group_team_host(layout, 0)].peer,
			  &(struct message){MESSAGE_AGGREGATOR_DRAINING, layout->id,
					    .blamed = layout->self});
	}
}

bool
group_has_timers(const struct group *group)
{
	return group->state != GROUP_RUNNING || group->with_switch != NULL ||
	       group->layout->rails != NULL || group->layout->nodes > group->layout->hosts ||
	       group->late.timeout.error.code != 0 || nodes_have_losses(&group->nodes);
}

static void
tick(struct group *group)
{
	ranks_beat(&group->ranks);
	switchml_tick(group->with_switch);
	group_lanes_watch_rails(&group->lanes, group->name);
	act_on_losses(group);
	if (group->state == GROUP_RUNNING && group->layout->has_takeover) {
		tend_aggregators(group);
	}
}

/* ---- What follows from any event ---- */

/*
 * Another host that claims our address may answer the others' ARP later than the probes take. A
 * plan has the port forget a conflict and ask anew, so the group remembers it.
 */
static bool
waits_for_conflict(struct group *group)
{
	group->saw_conflict |= self_has_address_conflict(group->self);
	return group->saw_conflict && group->layout->nodes > 1 &&
	       group->self->now_ns < group->planned_ns + CONFLICT_WAIT_NS;
}

static void
review_proof(struct group *group)
{
	struct failure failure = {0};

	if (group->lanes.proved < group->layout->lanes || !nodes_are_connected(&group->nodes)) {
		return;
	}
	if (routes_check(group->self, group->lanes.handles, &failure) != 0) {
		group_fail(group, &failure);
	} else if (group->state == GROUP_PROVING && !waits_for_conflict(group)) {
		set_state(group, GROUP_READY);
	}
}

static void
review_leaving(struct group *group, uint32_t index)
{
	const struct local_rank *local = &group->ranks.local[index];
	bool is_detached =
		group->state == GROUP_RUNNING && local->lanes_detached == group->layout->lanes;

	if (is_detached && local->departure.interrupted) {
		describe_and_fail(group,
				  (struct failure){FAILURE_INTERRUPTED,
						   .rank = local->member->join.rank,
						   .error.code = local->member->reason.code},
				  local->member->reason.text);
	} else if (is_detached || group->lanes.running == 0) {
		if (group->state != GROUP_ABANDONED) {
			announce_rank(group,
				      (struct message){MESSAGE_DEPARTED,
						       .failure.error = local->member->reason,
						       .rank = local->member->join.rank,
						       .op = local->departure.finished_ops});
		}
		ranks_release(&group->ranks, index);
	}
}

static void
review(struct group *group)
{
	struct failure failure;
	bool has_ranks = false;

	if (is_forming(group) && is_healthy(group)) {
		review_proof(group);
	}
	if (is_healthy(group) &&
	    late_conclude(&group->late, &group->ranks, group->self->now_ns, &failure)) {
		group_fail(group, &failure);
	}
	if (group->state == GROUP_FAILED && group->lanes.running == 0) {
		ranks_report_failure(&group->ranks, &group->failure.error);
	}
	for (uint32_t i = 0; i < group->ranks.local_count; i++) {
		if (ranks_is_leaving(&group->ranks, i)) {
			review_leaving(group, i);
		} else {
			has_ranks |= group->ranks.local[i].client != NULL;
		}
	}
	shrink_review(&group->ranks, &group->nodes);
	/* Lanes hear of this before they hear of a later group, so the ports are free for it. */
	if (!is_healthy(group) || !has_ranks) {
		switchml_release_ports(group->with_switch);
	}
	if (group->lanes.running == 0) {
		switchml_stop(group->with_switch);
	}
	if (group->state == GROUP_RUNNING && group->ranks.local_count > 0 &&
	    group->ranks.unreleased == 0) {
		set_state(group, GROUP_DRAINING);
	}
	if (group->state == GROUP_DRAINING
		    ? group->lanes.drained == group->layout->lanes
		    : group->state == GROUP_RUNNING &&
			      group->nodes.hosts_done == group->layout->hosts) {
		set_state(group, GROUP_FINISHED);
	}
	if (group->state >= GROUP_FAILED && group->lanes.running == 0 &&
	    group->ranks.unreleased == 0) {
		set_state(group, GROUP_ENDED);
	}
}

bool
group_handle(struct group *group, const struct group_event *event)
{
	bool valid = true;

	if (group->state == GROUP_ENDED) {
		return true;
	}
	group->self->is_quiet = false;
	switch (event->type) {
	case GROUP_ON_TICK:
		tick(group);
		break;
	case GROUP_ON_ADDED: /* the hosts use it only once they have proved their paths */
		set_state(group, is_healthy(group) ? GROUP_READY : GROUP_ABANDONED);
		if (is_healthy(group)) {
			start(group);
		}
		break;
	case GROUP_ON_MESSAGE:
		valid = event->message->type >= MESSAGE_FAILED
				? take_news(group, event->peer, event->message)
				: event->peer != group->rendezvous ||
					  take_verdict(group, event->message->type);
		break;
	case GROUP_ON_PEER:
		/* A host that is still forming hears of a dead node from the rendezvous. */
		nodes_review(&group->nodes, event->peer,
			     event->silenced &&
				     (!is_forming(group) || group->ranks.local_count == 0));
		if (event->peer == group->rendezvous && event->peer->state == PEER_CLOSING) {
			lose_rendezvous(group, event->peer);
		}
		if (event->peer == group->recruiter.peer && event->peer->state == PEER_CLOSING) {
			recruiter_drop(&group->recruiter);
		}
		act_on_losses(group);
		break;
	case GROUP_ON_LCORE:
		take_from_lcore(group, event->from_lcore);
		break;
	case GROUP_ON_MEMBER:
		serve_member(group, event->member, event->need);
		break;
	case GROUP_ON_SWITCH:
		if (event->error != NULL) {
			group_fail(group,
				   &(struct failure){FAILURE_SWITCH, .error = *event->error});
		} else if (group->state == GROUP_REGISTERING) {
			set_state(group, GROUP_READY);
		}
		break;
	case GROUP_ON_EXIT:
		if (is_forming(group)) {
			set_state(group, GROUP_ABANDONED);
		} else if (group->state == GROUP_RUNNING || event->at_once) {
			describe_and_fail(group,
					  (struct failure){FAILURE_STOPPED, group->layout->self,
							   .error.code = -ECONNRESET},
					  NULL);
		}
		break;
	}
	review(group);
	return valid;
}
