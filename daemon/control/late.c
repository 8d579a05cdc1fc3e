/* SPDX-License-Identifier: Apache-2.0 */
/* When a collective times out, asks every host which of its ranks the group was waiting for. */
#include "control/group.h"

#include "control/rank_list.h"

#define ANSWER_NS (500 * NS_PER_MS)

/* Late: it has not posted the operation, or has stopped staging its data. */
static bool
is_late(const struct group *group, const struct ipc_rings *rings, uint32_t op)
{
	uint32_t ready = rings->ops[op % IPC_RING_OPS].ready;
	uint64_t supplied = ipc_position(op, ready);

	if ((int32_t)(rings->ops_posted - op) <= 0) {
		return true;
	}
	for (uint32_t lane = 0; ready != IPC_ALL_MARKS && lane < group->layout->lanes; lane++) {
		if (!ipc_position_reached(rings->lanes[lane].position, supplied)) {
			return false;
		}
	}
	for (uint32_t lane = 0; ready != IPC_ALL_MARKS && lane < group->layout->lanes; lane++) {
		if (rings->lanes[lane].position >> 32 == op) {
			return true;
		}
	}
	return false;
}

static json_t *
late_local_ranks(const struct group *group, uint32_t op)
{
	json_t *ranks = json_array();

	for (uint32_t i = 0; i < group->local_count; i++) {
		if (group->local[i].rings != NULL && is_late(group, group->local[i].rings, op)) {
			json_array_append_new(
				ranks,
				json_integer(group_rank_at(group->layout, group->layout->self, i)));
		}
	}
	return ranks;
}

static void
conclude(struct group *group)
{
	struct rank_list late = {0};
	struct error error = group->timeout.error;

	for (uint32_t rank = 0; rank < group->layout->size; rank++) {
		if (group->ranks[rank].late) {
			rank_list_add(&late, rank, group_host_name(group->layout, rank));
		}
	}
	if (late.count > 0) {
		error_set(&error, error.code,
			  "%s, waiting for %s. Check %s, or raise the group's timeout.", error.text,
			  rank_list_text(&late), late.count > 1 ? "those ranks" : "that rank");
	} else {
		error_set(&error, error.code, "%s on host %s, %s. Raise the group's timeout.",
			  error.text, group->control->self.name,
			  group->answers_due > 0 ? "and some hosts did not say who is late"
						 : "although every rank has posted it by now");
	}
	group->answers_due = 0;
	group_fail(group, &error, NO_NODE);
}

static void
take_answer(struct group *group, uint32_t node, json_t *ranks)
{
	json_t *entry;
	size_t index;

	json_array_foreach (ranks, index, entry) {
		json_int_t rank = json_integer_value(entry);

		if (rank >= 0 && rank < group->layout->size &&
		    group->layout->host_of_rank[rank] == node) {
			group->ranks[rank].late = true;
		}
	}
	if (--group->answers_due == 0) {
		conclude(group);
	}
}

void
late_ask(struct group *group, const struct fault *fault)
{
	json_t *own;

	if (group->timeout.error.code != 0) {
		return;
	}
	group->timeout = *fault;
	group->answers_due = 1;
	group->answers_deadline_ns = clock_now_ns() + ANSWER_NS;
	for (uint32_t host = 0; host < group->layout->hosts; host++) {
		if (group->peers[host].peer != NULL) {
			group->answers_due++;
			peer_send(group->peers[host].peer,
				  with_number(message_about("who_is_late", group->layout->id), "op",
					      fault->op));
		}
	}
	own = late_local_ranks(group, fault->op);
	take_answer(group, group->layout->self, own);
	json_decref(own);
}

void
late_on_question(struct group *group, uint32_t node, struct fields *fields)
{
	json_t *answer = message_about("late", group->layout->id);

	json_object_set_new(answer, "ranks",
			    late_local_ranks(group, field_number(fields, "op", 0, UINT32_MAX)));
	peer_send(group->peers[node].peer, answer);
}

void
late_on_answer(struct group *group, uint32_t node, struct fields *fields)
{
	json_t *ranks = field_array(fields, "ranks", 0, GROUP_MAX_LOCAL_RANKS);

	if (group->answers_due > 0) {
		take_answer(group, node, ranks);
	}
}

void
late_tick(struct group *group)
{
	if (group->answers_due > 0 && clock_now_ns() >= group->answers_deadline_ns) {
		conclude(group);
	}
}
