/* SPDX-License-Identifier: Apache-2.0 */
#include "control/group/ranks.h"

#include "proto/link/wire.h"
#include "util/alloc.h"
#include "util/util.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MIN_WINDOW_MARKS 4

void
ranks_init(struct ranks *ranks, const struct group_layout *layout)
{
	*ranks = (struct ranks){
		.layout = layout,
		.all = must_alloc(layout->size, sizeof(*ranks->all)),
		.local = must_alloc(group_local_ranks(layout), sizeof(*ranks->local)),
		.local_count = group_local_ranks(layout),
	};
}

void
ranks_destroy(struct ranks *ranks)
{
	for (uint32_t rank = 0; rank < ranks->layout->size; rank++) {
		free(ranks->all[rank].departure);
	}
	free(ranks->all);
	free(ranks->local);
}

int
ranks_claim(struct ranks *ranks, uint32_t index, struct member *member, struct group *group,
	    struct error *error)
{
	const char *host = ranks->layout->node[ranks->layout->self].name;
	struct local_rank *local = &ranks->local[index];
	uint32_t rank = ranks_number_of(ranks, index);

	if (member == NULL || member->group != NULL || member->join.rank != rank ||
	    member->join.size != ranks->layout->size) {
		return error_set(error, -ECONNRESET, "Rank %u on host %s is no longer joining.",
				 rank, host);
	}
	if (member->join.features & IPC_JOIN_RACKS && !ranks->layout->has_tree) {
		return error_set(
			error, -EOPNOTSUPP,
			"SML_RACKS is 1, but a host or the rendezvous has a daemon of release "
			"0.1.0, which knows no racks. Upgrade it, or unset SML_RACKS.");
	}
	local->rings = member->client->clients->io->create_rings(member->client, &local->rings_fd);
	if (local->rings == NULL) {
		return error_set(error, -ENOMEM,
				 "The daemon on %s cannot create a rank's rings: %s.", host,
				 strerror(errno));
	}
	local->member = member;
	local->client = member->client;
	local->user = member->client->uid;
	local->client->references++;
	ranks->unreleased++;
	member_handle(member,
		      &(struct member_event){MEMBER_ON_PLAN, .group = group, .index = index});
	return 0;
}

void
ranks_abandon(struct ranks *ranks)
{
	for (uint32_t i = 0; i < ranks->local_count; i++) {
		struct local_rank *local = &ranks->local[i];

		if (local->member != NULL && member_is_joining(local->member)) {
			member_handle(local->member,
				      &(struct member_event){.type = MEMBER_ON_PLAN});
			local->member = NULL;
		}
	}
}

/* A lane may need a whole run to move at all, and every lane should have one to work on. */
static uint32_t
least_window_marks(const struct group_layout *layout)
{
	return MAX(MAX(MIN_WINDOW_MARKS, layout->longest_run),
		   layout->lanes * howmany(layout->longest_run, 2));
}

void
ranks_start(struct ranks *ranks, uint32_t min_window_bytes, uint64_t bytes_in_flight)
{
	const struct group_layout *layout = ranks->layout;
	uint32_t mark_bytes = group_mark_bytes(layout);
	struct ipc_reply reply;

	ipc_reply_init(&reply, 0);
	reply.joined.lanes = layout->lanes;
	reply.joined.features = layout->features & FEATURE_ANY_SOURCE ? IPC_FEATURE_ANY_SOURCE : 0;
	reply.joined.features |= layout->features & FEATURE_PACKING ? IPC_FEATURE_INT8 : 0;
	reply.joined.first_lane = (uint32_t)(layout->id % layout->lanes);
	reply.joined.hosts = layout->hosts;
	reply.joined.mark_bytes = mark_bytes;
	reply.joined.min_window_bytes =
		MAX(least_window_marks(layout) * mark_bytes, min_window_bytes);
	reply.joined.bytes_in_flight = (uint32_t)MIN(bytes_in_flight, UINT32_MAX);
	for (uint32_t i = 0; i < ranks->local_count; i++) {
		struct local_rank *local = &ranks->local[i];

		if (local->member != NULL && member_is_joining(local->member)) {
			member_handle(local->member,
				      &(struct member_event){MEMBER_ON_START, .reply = &reply,
							     .rings_fd = local->rings_fd});
			local->rings_fd = -1;
		}
	}
}

void
ranks_report_failure(struct ranks *ranks, const struct error *error)
{
	for (uint32_t i = 0; i < ranks->local_count; i++) {
		struct local_rank *local = &ranks->local[i];

		if (local->member == NULL) {
			continue;
		}
		if (local->rings->error == 0) {
			snprintf(local->rings->error_text, IPC_ERROR_BYTES, "%s", error->text);
			local->rings->error = error->code;
			local->client->clients->io->wake(local->rings);
		}
		member_handle(local->member,
			      &(struct member_event){MEMBER_ON_FAILURE, .error = error});
	}
}

bool
ranks_is_leaving(const struct ranks *ranks, uint32_t index)
{
	const struct local_rank *local = &ranks->local[index];

	return local->client != NULL &&
	       (local->member == NULL || local->member->state == MEMBER_LEAVING);
}

void
ranks_note_detach(struct ranks *ranks, uint32_t index, const struct departure *departure)
{
	struct local_rank *local = &ranks->local[index];

	if (local->lanes_detached++ == 0 ||
	    (int32_t)(departure->finished_ops - local->departure.finished_ops) < 0) {
		local->departure.finished_ops = departure->finished_ops;
	}
	local->departure.interrupted |= departure->interrupted;
}

void
ranks_release(struct ranks *ranks, uint32_t index)
{
	struct local_rank *local = &ranks->local[index];

	if (local->member != NULL) {
		member_handle(local->member, &(struct member_event){.type = MEMBER_ON_RELEASE});
	}
	local->client->clients->io->free_rings(local->client, local->rings, local->rings_fd);
	client_put(local->client);
	local->member = NULL;
	local->client = NULL;
	local->rings = NULL;
	ranks->unreleased--;
}

void
ranks_beat(struct ranks *ranks)
{
	for (uint32_t i = 0; i < ranks->local_count; i++) {
		struct ipc_rings *rings = ranks->local[i].rings;

		/* A plain store, which does not wait for a line that has left the cache. */
		if (rings != NULL) {
			atomic_store_explicit(&rings->heartbeat, ++ranks->local[i].beats,
					      memory_order_relaxed);
		}
	}
}
