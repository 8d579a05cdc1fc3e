/* SPDX-License-Identifier: Apache-2.0 */
#include "control/group/late.h"

#include "util/rank_list.h"

#define ANSWER_NS (1500 * NS_PER_MS)

/* Late: it has not posted the operation, or has stopped staging its data. */
static bool
is_late(const struct ipc_rings *rings, uint32_t lanes, uint32_t op)
{
	uint32_t ready = rings->ops[op % IPC_RING_OPS].ready;
	bool is_current = false;

	if ((int32_t)(rings->ops_posted - op) <= 0) {
		return true;
	}
	for (uint32_t lane = 0; ready != IPC_ALL_MARKS && lane < lanes; lane++) {
		uint64_t position = IPC_LANE(rings, lane)->position;

		if (!ipc_position_reached(position, ipc_position(op, ready))) {
			return false;
		}
		is_current |= position >> 32 == op;
	}
	return is_current;
}

struct list
late_find(const struct ranks *ranks, uint32_t op, uint32_t numbers[GROUP_MAX_LOCAL_RANKS])
{
	struct list late = {0, numbers};

	for (uint32_t i = 0; i < ranks->local_count; i++) {
		const struct ipc_rings *rings = ranks->local[i].rings;

		if (rings != NULL && is_late(rings, ranks->layout->lanes, op)) {
			numbers[late.count++] = ranks_number_of(ranks, i);
		}
	}
	return late;
}

void
late_ask(struct late_query *query, struct ranks *ranks, const struct nodes *nodes,
	 const struct fault *timeout, uint64_t now_ns)
{
	const struct group_layout *layout = ranks->layout;
	struct message question = {MESSAGE_WHO_IS_LATE, layout->id, .op = timeout->op};
	uint32_t numbers[GROUP_MAX_LOCAL_RANKS];
	struct list own;

	if (query->timeout.error.code != 0) {
		return;
	}
	*query = (struct late_query){*timeout, 1, now_ns + ANSWER_NS};
	for (uint32_t host = 0; host < layout->hosts; host++) {
		peer_send(nodes->all[host].peer, &question);
		query->answers_due += nodes->all[host].peer != NULL;
	}
	own = late_find(ranks, timeout->op, numbers);
	late_take_answer(query, ranks, layout->self, &own);
}

void
late_take_answer(struct late_query *query, struct ranks *ranks, uint32_t node,
		 const struct list *late)
{
	const uint32_t *numbers = late->items;

	if (query->answers_due == 0) {
		return;
	}
	query->answers_due--;
	for (uint32_t i = 0; i < late->count; i++) {
		if (group_has_rank_on(ranks->layout, numbers[i], node)) {
			ranks->all[numbers[i]].late = true;
		}
	}
}

bool
late_conclude(const struct late_query *query, const struct ranks *ranks, uint64_t now_ns,
	      struct failure *failure)
{
	const struct group_layout *layout = ranks->layout;
	const char *why_none = query->answers_due > 0 ? "and some hosts did not say who is late"
						      : "although every rank has posted it by now";
	struct rank_list late;

	if (query->timeout.error.code == 0 ||
	    (query->answers_due > 0 && now_ns < query->deadline_ns)) {
		return false;
	}
	late = (struct rank_list){0};
	*failure = (struct failure){FAILURE_TIMEOUT, layout->self, 0, query->timeout.op,
				    query->timeout.error};
	for (uint32_t rank = 0; rank < layout->size; rank++) {
		if (ranks->all[rank].late) {
			failure->kind = FAILURE_LATE;
			failure->rank = late.count == 0 ? rank : failure->rank;
			rank_list_add(&late, rank, group_host_name(layout, rank));
		}
	}
	failure_describe(failure, layout, failure->error.text,
			 late.count > 0 ? late.text : why_none);
	return true;
}
