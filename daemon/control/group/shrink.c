/* SPDX-License-Identifier: Apache-2.0 */
#include "control/group/shrink.h"

#include "util/rank_list.h"
#include "util/util.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

static enum rank_state
state_for(const struct ranks *ranks, const struct member *member, uint32_t rank)
{
	return isset(member->excluded, rank) ? RANK_GONE : ranks->all[rank].state;
}

/* The survivors meet at the daemon of the lowest one. */
static void
answer_if_complete(const struct ranks *ranks, const struct nodes *nodes, struct member *member)
{
	const struct group_layout *layout = ranks->layout;
	uint8_t survivors[IPC_MAX_RANKS / 8] = {0};
	uint64_t digest[crypto_generichash_BYTES_MIN / sizeof(uint64_t)];
	struct ipc_reply reply;
	struct ipc_join *join = &reply.survivors;

	ipc_reply_init(&reply, 0);
	memcpy(join, &member->join, sizeof(*join));
	join->size = 0;
	for (uint32_t rank = 0; rank < layout->size; rank++) {
		if (state_for(ranks, member, rank) == RANK_PRESENT) {
			return;
		}
		if (state_for(ranks, member, rank) == RANK_GONE) {
			continue;
		}
		if (join->size == 0) {
			memcpy(join->rendezvous, nodes->all[layout->host_of_rank[rank]].address,
			       sizeof(join->rendezvous));
		}
		if (rank == member->join.rank) {
			join->rank = join->size;
		}
		setbit(survivors, rank);
		join->size++;
	}
	crypto_generichash((uint8_t *)digest, sizeof(digest), survivors, sizeof(survivors), NULL,
			   0);
	snprintf(join->name, SHRUNK_NAME_BYTES, "survivors of %016" PRIx64 "-%016" PRIx64,
		 layout->id, digest[0]);
	member_handle(member, &(struct member_event){MEMBER_ON_SURVIVORS, .reply = &reply});
}

void
shrink_review(struct ranks *ranks, const struct nodes *nodes)
{
	for (uint32_t i = 0; i < ranks->local_count; i++) {
		struct member *member = ranks->local[i].member;

		if (member != NULL && member->state == MEMBER_SHRINKING) {
			answer_if_complete(ranks, nodes, member);
		}
	}
}

void
shrink_time_out(const struct ranks *ranks, struct member *member)
{
	struct rank_list silent = {0};
	struct error error;

	for (uint32_t rank = 0; rank < ranks->layout->size; rank++) {
		if (state_for(ranks, member, rank) == RANK_PRESENT) {
			rank_list_add(&silent, rank, group_host_name(ranks->layout, rank));
		}
	}
	error_set(&error, -ETIMEDOUT,
		  "The group could not shrink: %s neither asked to nor left. Exclude such ranks.",
		  silent.text);
	member_handle(member, &(struct member_event){MEMBER_ON_SURVIVORS, .error = &error});
}
