/* SPDX-License-Identifier: Apache-2.0 */
/* A group's lanes: the buffers and routes that they hold, and the messages to and from their
 * lcores. */
#include "control/group.h"

#include "control/stats.h"
#include "core/util.h"
#include "core/window.h"

#include <errno.h>
#include <stdlib.h>

/* A quarter of the buffers stays out of any one user's reach. */
static uint64_t
user_budget(const struct group *group, uint32_t lendable)
{
	uint64_t budget = (uint64_t)lendable * 3 / 4;
	const struct group *other;

	LIST_FOREACH (other, &group->control->groups, entry) {
		if (other->local_count > 0 && other->local[0].user == group->local[0].user) {
			budget -= other->buffers;
		}
	}
	return budget;
}

static int
reserve_buffers(struct group *group, struct error *error)
{
	struct control *control = group->control;
	const struct settings *settings = control->settings;
	const struct group_layout *layout = group->layout;
	uint32_t lanes = howmany(layout->lanes, control->lcores->count); /* on one lcore */
	uint32_t wanted = window_wanted(layout, settings->memory.window_kib * KIB, lanes);
	bool aggregates = group_is_aggregator(layout, layout->self);
	struct port_info port;
	uint64_t budget;

	port_get_info(control->port, &port);
	budget = port.buffers_to_lend - control->buffers_lent;
	if (!aggregates) {
		budget = MIN(budget, user_budget(group, port.buffers_to_lend));
	} else if (settings->aggregator.budget_mib > 0) {
		uint64_t allowed = settings->aggregator.budget_mib * MIB / port.buffer_bytes /
				   control->lcores->count;

		budget = MIN(budget, allowed - control->buffers_aggregating);
	}
	group->window = window_choose(layout, wanted, lanes, (uint32_t)budget);
	if (group->window == 0) {
		return error_set(error, -ENOMEM,
				 "The daemon on %s is full: it has no packet buffers for another "
				 "group of %u "
				 "hosts. End other groups there, or raise memory.buffers_mib%s.",
				 control->self.name, layout->hosts,
				 aggregates ? " and aggregator.budget_mib" : "");
	}
	group->lends_input = port.sends_borrowed;
	group->buffers = lanes * window_buffers(layout, group->window);
	control->buffers_lent += group->buffers;
	control->buffers_aggregating += aggregates ? group->buffers : 0;
	return 0;
}

static int
find_neighbours(struct group *group, uint32_t *blamed, struct error *error)
{
	const struct group_layout *layout = group->layout;

	for (uint32_t node = 0; node < layout->nodes; node++) {
		if (group_has_link(layout, node) &&
		    port_neighbour_get(group->control->port, layout->node[node].ip, NULL,
				       &group->neighbours[node], error) != 0) {
			*blamed = node;
			return error_set(error, error->code, "Host %s cannot reach %s: %s.",
					 group->control->self.name, layout->node[node].name,
					 error->text);
		}
	}
	return 0;
}

static void
release_port(struct group *group)
{
	struct control *control = group->control;

	for (uint32_t node = 0; node < group->layout->nodes; node++) {
		if (group->neighbours[node] != NULL) {
			port_neighbour_put(control->port, group->neighbours[node]);
			group->neighbours[node] = NULL;
		}
	}
	switchml_group_release(group);
	control->buffers_lent -= group->buffers;
	control->buffers_aggregating -= group->local_count == 0 ? group->buffers : 0;
	group->buffers = 0;
}

static void
prepare_lane(struct group *group, uint32_t index)
{
	struct lane_stats *stats = &group->lane_stats[index];

	stats->links = control_alloc(group->layout->nodes, sizeof(*stats->links));
	stats->waited_ns = control_alloc(group->local_count, sizeof(*stats->waited_ns));
	group->lanes[index].group = group;
	group->lanes[index].neighbours = group->neighbours;
	group->lanes[index].setup = (struct lane_setup){
		.layout = group->layout,
		.ranks = group->memories,
		.stats = stats,
		.switchml = switchml_group_setup(group),
		.index = index,
		.window = group->window,
		.lends_input = group->lends_input,
		/* A little after the control connection's, which tells better if a whole host has
		   died. */
		.path_timeout_ns = control_silence_ms(group->control) * NS_PER_MS * 9 / 8,
	};
}

int
group_start_lanes(struct group *group, uint32_t *blamed, struct error *error)
{
	const struct group_layout *layout = group->layout;

	group->neighbours =
		(struct neighbour **)control_alloc(layout->nodes, sizeof(struct neighbour *));
	if (layout->nodes > 1 &&
	    (reserve_buffers(group, error) != 0 || find_neighbours(group, blamed, error) != 0)) {
		release_port(group);
		return error->code;
	}
	group->memories = control_alloc(group->local_count, sizeof(*group->memories));
	for (uint32_t i = 0; i < group->local_count; i++) {
		const struct local_rank *local = &group->local[i];
		int32_t timeout_ms = local->member->join.timeout_ms;

		group->memories[i] = (struct rank_memory){
			.rings = local->rings,
			.heap = local->client->heap.base,
			.heap_limit = &local->client->heap.limit,
			.timeout_ns = timeout_ms < 0 ? NEVER : (uint64_t)timeout_ms * NS_PER_MS,
		};
	}
	group->lanes = control_alloc(layout->lanes, sizeof(*group->lanes));
	group->lane_stats = control_alloc(layout->lanes, sizeof(*group->lane_stats));
	for (uint32_t index = 0; index < layout->lanes; index++) {
		prepare_lane(group, index);
	}
	group->lanes_state = LANES_RUNNING;
	group_tell_lanes(group, (struct lcore_message){.type = LANE_START});
	return 0;
}

void
group_tell_lanes(struct group *group, struct lcore_message message)
{
	struct lcores *lcores = group->control->lcores;

	if (group->lanes_state == LANES_STOPPED || group->lanes_state == LANES_STOPPING) {
		return;
	}
	for (uint32_t index = 0; index < group->layout->lanes; index++) {
		struct lcore_message *copy = control_alloc(1, sizeof(*copy));

		*copy = message;
		copy->lane = &group->lanes[index];
		mailbox_post(&lcores->lcore[index % lcores->count].inbox, &copy->letter);
	}
}

void
group_stop_lanes(struct group *group)
{
	if (group->lanes_state == LANES_STOPPED) {
		group_on_stopped(group);
		return;
	}
	group_tell_lanes(group, (struct lcore_message){.type = LANE_STOP});
	group->lanes_state = LANES_STOPPING;
}

void
group_add_totals(const struct group *group, struct group_totals *totals)
{
	switchml_group_add_totals(group, totals);
	for (uint32_t index = 0; group->lane_stats != NULL && index < group->layout->lanes;
	     index++) {
		const struct lane_stats *stats = &group->lane_stats[index];

		totals->operations += counter_get(&stats->operations);
		totals->bytes += counter_get(&stats->bytes);
		totals->transfers += counter_get(&stats->transfers);
		totals->transfer_bytes += counter_get(&stats->transfer_bytes);
		totals->zero_blocks += counter_get(&stats->zero_blocks);
		for (uint32_t node = 0; node < group->layout->nodes; node++) {
			totals->retransmits += counter_get(&stats->links[node].retransmits);
			totals->timeouts += counter_get(&stats->links[node].timeouts);
			totals->rx_repeated += counter_get(&stats->links[node].rx_repeated);
			totals->rx_rejected += counter_get(&stats->links[node].rx_rejected);
		}
	}
}

static void
take_message(const struct lcore_message *message)
{
	struct group *group = message->lane->group;
	uint32_t lanes = group->layout->lanes;

	if (message->type == LANE_PROVED) {
		group->lanes_proved++;
		group_review_proof(group);
	} else if (message->type == LANE_FAULT) {
		group_on_fault(group, &message->lane->fault);
	} else if (message->type == LANE_DETACH) {
		group_on_detached(group, message->subject, &message->departure);
	} else if (message->type == LANE_DRAINED && ++group->lanes_drained == lanes) {
		group_on_drained(group);
	} else if (message->type == LANE_STOP && ++group->lanes_stopped == lanes) {
		group->lanes_state = LANES_STOPPED;
		release_port(group);
		group_on_stopped(group);
	}
}

void
groups_take_lcore_messages(struct control *control)
{
	struct letter *letter = mailbox_take(&control->lcores->to_control);

	while (letter != NULL) {
		struct lcore_message *message = CONTAINER_OF(letter, struct lcore_message, letter);

		letter = letter->next;
		if (message->type == LCORE_ECHO) {
			ping_on_lcore_done(message);
			continue;
		}
		take_message(message);
		if (message->type <= LANE_STOP) {
			free(message);
		}
	}
}
