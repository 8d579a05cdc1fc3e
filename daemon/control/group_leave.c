/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Ranks and nodes that go. A rank that goes between operations harms nobody until it is needed, so
 * the others can finish all that it finished. One that goes in the middle fails the group.
 */
#include "control/group.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void
note_departure(struct group *group, uint32_t rank, uint32_t finished_ops, const char *text)
{
	struct group_rank *entry = &group->ranks[rank];

	if (entry->departure != NULL) {
		return;
	}
	entry->state = RANK_GONE;
	entry->departure = control_alloc(strlen(text) + 1, 1);
	memcpy(entry->departure, text, strlen(text) + 1);
	group_tell_lanes(group, (struct lcore_message){.type = LANE_DEPARTED,
						       .subject = rank,
						       .departure.finished_ops = finished_ops});
	shrink_review(group);
}

/* No lcore can touch this rank any more. */
static void
release(struct group *group, uint32_t index)
{
	uint32_t rank = group_rank_at(group->layout, group->layout->self, index);
	struct local_rank *local = &group->local[index];
	struct member *member = local->member;

	local->member = NULL;
	if (!group->abandoned) {
		json_t *notice =
			with_error(message_about("departed", group->layout->id), &local->reason);

		with_number(notice, "finished_ops", local->departure.finished_ops);
		group_broadcast(group, with_number(notice, "rank", rank));
		note_departure(group, rank, local->departure.finished_ops, local->reason.text);
	}
	if (member != NULL) {
		member_free(member);
	}
	munmap(local->rings, sizeof(*local->rings));
	local->rings = NULL;
	if (local->rings_fd >= 0) {
		close(local->rings_fd);
	}
	client_put(local->client);
	local->client = NULL;
}

void
group_finish_leaves(struct group *group)
{
	for (uint32_t i = 0; i < group->local_count; i++) {
		if (group->local[i].leaving && group->local[i].client != NULL) {
			release(group, i);
		}
	}
}

void
group_leave(struct member *member, const struct error *reason)
{
	struct group *group = member->group;
	uint32_t index = member->index;
	struct local_rank *local = &group->local[index];

	if (local->leaving) {
		return;
	}
	if (!group->started) {
		group_fail(group, reason, NO_NODE);
	}
	local->leaving = true;
	local->reason = *reason;
	if (group->lanes_state == LANES_RUNNING) {
		local->detaches_due = group->layout->lanes;
		group_tell_lanes(group,
				 (struct lcore_message){.type = LANE_DETACH, .subject = index});
	} else if (group->lanes_state == LANES_STOPPED) {
		release(group, index);
		group_free_when_unused(group);
	}
}

void
group_on_detached(struct group *group, uint32_t index, const struct departure *departure)
{
	struct local_rank *local = &group->local[index];
	struct departure *merged = &local->departure;
	struct error error;

	if (local->detaches_due == group->layout->lanes ||
	    (int32_t)(departure->finished_ops - merged->finished_ops) < 0) {
		merged->finished_ops = departure->finished_ops;
	}
	merged->interrupted |= departure->interrupted;
	if (--local->detaches_due > 0 || group->lanes_state != LANES_RUNNING) {
		return;
	}
	if (merged->interrupted) {
		error_set(&error, local->reason.code, "%s in the middle of an operation.",
			  local->reason.text);
		group_fail(group, &error, NO_NODE);
		return;
	}
	release(group, index);
	for (uint32_t i = 0; i < group->local_count; i++) {
		if (group->local[i].client != NULL) {
			return;
		}
	}
	group_tell_lanes(group, (struct lcore_message){.type = LANE_DRAIN});
	group->lanes_state = LANES_DRAINING;
}

void
group_on_departed(struct group *group, uint32_t node, struct fields *fields)
{
	uint32_t rank = field_number(fields, "rank", 0, group->layout->size - 1);
	uint32_t finished_ops = field_number(fields, "finished_ops", 0, UINT32_MAX);
	struct error reason;

	field_error(fields, &reason);
	if (fields->valid && group->layout->host_of_rank[rank] == node) {
		note_departure(group, rank, finished_ops, reason.text);
	}
}

void
group_on_drained(struct group *group)
{
	if (group->lanes_state == LANES_DRAINING) {
		group_broadcast(group, message_about("done", group->layout->id));
		group_stop_lanes(group);
	}
}

void
group_on_done(struct group *group, uint32_t node, struct fields *fields)
{
	const struct group_layout *layout = group->layout;
	struct group_peer *remote = &group->peers[node];

	for (uint32_t i = 0; i < layout->ranks_of_host[node]; i++) {
		fields->valid &= group->ranks[group_rank_at(layout, node, i)].departure != NULL;
	}
	if (!fields->valid) {
		return;
	}
	remote->done = true;
	peer_put(remote->peer);
	remote->peer = NULL;
	group_tell_lanes(group, (struct lcore_message){.type = LANE_CLOSE_LINK, .subject = node});
	for (uint32_t host = 0; host < layout->hosts; host++) {
		if (!group->peers[host].done) {
			return;
		}
	}
	group_stop_lanes(group); /* an aggregator whose last host has gone */
}
