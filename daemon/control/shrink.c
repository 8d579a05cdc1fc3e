/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Finds a group's survivors. There is no leader: each host waits until every rank has spoken up or
 * is gone. The list goes into the new group's name, so hosts that see different lists never form
 * one.
 */
#include "control/group.h"

#include "control/rank_list.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

static enum rank_state
state_for(const struct group *group, const struct local_rank *local, uint32_t rank)
{
	return local->excluded[rank / 8] >> rank % 8 & 1 ? RANK_GONE : group->ranks[rank].state;
}

static void
answer_if_settled(struct group *group, struct local_rank *local)
{
	const struct group_layout *layout = group->layout;
	struct member *member = local->member;
	uint8_t survivors[IPC_MAX_RANKS / 8] = {0};
	uint64_t digest[crypto_generichash_BYTES_MIN / sizeof(uint64_t)];
	struct ipc_reply reply;
	struct ipc_join *join = &reply.survivors;

	ipc_reply_init(&reply, member->surviving.id);
	memcpy(join, &member->join, sizeof(*join));
	join->size = 0;
	for (uint32_t rank = 0; rank < layout->size; rank++) {
		if (state_for(group, local, rank) == RANK_PRESENT) {
			return;
		}
		if (state_for(group, local, rank) == RANK_GONE) {
			continue;
		}
		if (join->size == 0) {
			memcpy(join->rendezvous, group->peers[layout->host_of_rank[rank]].address,
			       sizeof(join->rendezvous));
		}
		if (rank == member->join.rank) {
			join->rank = join->size;
		}
		survivors[rank / 8] |= (uint8_t)(1U << rank % 8);
		join->size++;
	}
	crypto_generichash((uint8_t *)digest, sizeof(digest), survivors, sizeof(survivors), NULL,
			   0);
	snprintf(join->name, sizeof(join->name), SHRUNK_NAME_PREFIX "%016" PRIx64 "-%016" PRIx64,
		 layout->id, digest[0]);
	member->surviving.waiting = false;
	client_reply(member->client, &reply, NULL, 0);
}

void
shrink_review(struct group *group)
{
	for (uint32_t i = 0; i < group->local_count; i++) {
		struct local_rank *local = &group->local[i];

		if (local->member != NULL && local->member->surviving.waiting && !local->leaving) {
			answer_if_settled(group, local);
		}
	}
}

static void
note_survivor(struct group *group, uint32_t rank)
{
	if (group->ranks[rank].state == RANK_PRESENT) {
		group->ranks[rank].state = RANK_SURVIVOR;
	}
	shrink_review(group);
}

void
shrink_ask(struct member *member, const uint8_t *excluded)
{
	struct group *group = member->group;
	struct local_rank *local = &group->local[member->index];
	uint32_t rank = member->join.rank;
	struct error error;

	memcpy(local->excluded, excluded, sizeof(local->excluded));
	if (state_for(group, local, rank) == RANK_GONE) {
		error_set(&error, -EINVAL,
			  "Rank %u cannot exclude itself: it should leave instead.", rank);
		member_answer(member, &member->surviving, &error);
		return;
	}
	group_broadcast(group,
			with_number(message_about("survivor", group->layout->id), "rank", rank));
	note_survivor(group, rank);
}

void
shrink_on_survivor(struct group *group, uint32_t node, struct fields *fields)
{
	uint32_t rank = field_number(fields, "rank", 0, group->layout->size - 1);

	if (fields->valid && group->layout->host_of_rank[rank] == node) {
		note_survivor(group, rank);
	}
}

void
shrink_time_out(struct member *member)
{
	const struct group *group = member->group;
	struct rank_list silent = {0};
	struct error error;

	for (uint32_t rank = 0; rank < group->layout->size; rank++) {
		if (state_for(group, &group->local[member->index], rank) == RANK_PRESENT) {
			rank_list_add(&silent, rank, group_host_name(group->layout, rank));
		}
	}
	error_set(&error, -ETIMEDOUT,
		  "The group could not shrink: %s neither asked to nor left. Exclude such ranks.",
		  rank_list_text(&silent));
	member_answer(member, &member->surviving, &error);
}
