/* SPDX-License-Identifier: Apache-2.0 */
#include "control/group/lanes.h"

#include "control/group/routes.h"
#include "plan/lane_end.h"
#include "proto/link/wire.h"
#include "util/alloc.h"

#include <stdlib.h>

#define PATH_SILENCE_PERCENT 92 /* of control.peer_timeout_ms */

void
group_lanes_destroy(struct group_lanes *lanes)
{
	for (uint32_t index = 0; lanes->stats != NULL && index < lanes->layout->lanes; index++) {
		free(lanes->stats[index].links);
		free(lanes->stats[index].waited_ns);
	}
	for (uint32_t index = 0; lanes->handles != NULL && index < lanes->layout->lanes; index++) {
		free(lanes->handles[index].routes);
	}
	free(lanes->stats);
	free(lanes->handles);
	free(lanes->memories);
}

/* The lanes of a group that sends nothing are spread over all lcores. */
static void
place(struct group_lanes *lanes, uint32_t index, bool sends)
{
	const struct group_layout *layout = lanes->layout;
	const struct lcores *lcores = lanes->self->lcores;
	struct lane_handle *handle = &lanes->handles[index];
	struct lane_end end = group_lane_end(layout, layout->self, index);
	struct lcore_range range = lcores->rails[end.rail].lcores;

	handle->setup = (struct lane_setup){.layout = layout, .index = index};
	handle->lcore = index % lcores->count;
	if (sends) {
		handle->routes = must_alloc(layout->node_room, sizeof(*handle->routes));
		handle->rail = end.rail;
		handle->lcore = range.first + end.slot % range.count;
	}
}

static void
lend_buffers(const struct group_lanes *lanes, struct lane_handle *handle)
{
	const struct self *self = lanes->self;
	uint32_t queue = handle->lcore - self->lcores->rails[handle->rail].lcores.first;

	handle->setup.share = &lanes->reservation.account->queue[handle->rail][queue];
	handle->setup.window = budget_window(self, lanes->layout, handle->setup.index);
	handle->setup.zero_copy = self_rail_info(self, handle->rail).zero_copy;
}

static void
release(struct group_lanes *lanes)
{
	routes_close(lanes->self, lanes->handles);
	budget_release(&lanes->reservation);
}

static void
describe_memories(struct group_lanes *lanes, const struct ranks *ranks)
{
	lanes->memories = must_alloc(ranks->local_count, sizeof(*lanes->memories));
	for (uint32_t i = 0; i < ranks->local_count; i++) {
		const struct local_rank *local = &ranks->local[i];
		int32_t timeout_ms = local->member->join.timeout_ms;

		lanes->memories[i] = (struct rank_memory){
			.rings = local->rings,
			.heap = local->client->heap.base,
			.heap_limit = &local->client->heap.limit,
			.heap_holes = local->client->heap.holes,
			.timeout_ns = timeout_ms < 0 ? NEVER : (uint64_t)timeout_ms * NS_PER_MS,
		};
	}
}

static enum packing_policy
choose_packing(const struct group_lanes *lanes)
{
	enum choice choice = lanes->self->settings->port.packing;

	/* A packed packet's length tells something about its values, even when it is sealed. */
	if (choice == CHOICE_NO || (choice == CHOICE_AUTO && lanes->layout->sealed) ||
	    !(lanes->layout->features & FEATURE_PACKING)) {
		return PACKING_NEVER;
	}
	return choice == CHOICE_YES ? PACKING_ALWAYS : PACKING_AUTO;
}

int
group_lanes_start(struct group_lanes *lanes, const struct ranks *ranks,
		  struct switch_setup *with_switch, struct group *group, struct failure *failure)
{
	const struct group_layout *layout = lanes->layout;
	uint32_t timeout_ms = lanes->self->settings->control.peer_timeout_ms;

	lanes->handles = must_alloc(layout->lanes, sizeof(*lanes->handles));
	for (uint32_t index = 0; index < layout->lanes; index++) {
		place(lanes, index, layout->nodes > 1 || with_switch != NULL);
	}
	lanes->reservation.user = ranks->local_count > 0 ? ranks->local[0].user : 0;
	if (layout->nodes > 1 && (budget_reserve(lanes->budget, lanes->self, layout,
						 &lanes->reservation, &failure->error) != 0 ||
				  routes_open(lanes->self, lanes->handles, failure) != 0)) {
		release(lanes);
		return failure->error.code;
	}
	describe_memories(lanes, ranks);
	lanes->stats = must_alloc(layout->lanes, sizeof(*lanes->stats));
	for (uint32_t index = 0; index < layout->lanes; index++) {
		struct lane_stats *stats = &lanes->stats[index];
		struct lane_setup *setup = &lanes->handles[index].setup;

		stats->links = must_alloc(layout->node_room, sizeof(*stats->links));
		stats->waited_ns = must_alloc(ranks->local_count, sizeof(*stats->waited_ns));
		lanes->handles[index].group = group;
		setup->ranks = lanes->memories;
		setup->stats = stats;
		setup->with_switch = with_switch;
		setup->packing = choose_packing(lanes);
		setup->path_timeout_ns = timeout_ms * NS_PER_MS * PATH_SILENCE_PERCENT / 100;
		if (layout->nodes > 1) {
			lend_buffers(lanes, &lanes->handles[index]);
		}
	}
	lanes->running = layout->lanes;
	group_lanes_tell(lanes, (struct lcore_message){.type = LANE_START});
	return 0;
}

void
group_lanes_tell(struct group_lanes *lanes, struct lcore_message message)
{
	struct lcores *lcores = lanes->self->lcores;

	for (uint32_t index = 0; !lanes->stopping && index < lanes->running; index++) {
		struct lcore_message *copy = must_alloc(1, sizeof(*copy));

		*copy = message;
		copy->lane = &lanes->handles[index];
		mailbox_post(&lcores->lcore[copy->lane->lcore].inbox, &copy->entry);
	}
}

void
group_lanes_stop(struct group_lanes *lanes)
{
	group_lanes_tell(lanes, (struct lcore_message){.type = LANE_STOP});
	lanes->stopping = true;
}

void
group_lanes_count(struct group_lanes *lanes, enum lcore_message_type answer)
{
	lanes->proved += answer == LANE_PROVED;
	lanes->drained += answer == LANE_DRAINED;
	if (answer == LANE_STOP && --lanes->running == 0) {
		release(lanes);
	}
}

static void
warn_of_rail(const struct group_lanes *lanes, const struct lane_handle *lane, const char *name)
{
	const struct group_layout *layout = lanes->layout;
	uint32_t node = (uint32_t)counter_get(&lane->setup.stats->moved_node);
	char own[ENDPOINT_TEXT_BYTES], other[ENDPOINT_TEXT_BYTES];
	struct error error;
	const char *complaint = routes_complaint(lanes->self, lane, node, &error);

	endpoint_address(group_lane_end(layout, layout->self, lane->setup.index).endpoint, own);
	endpoint_address(group_lane_end(layout, node, lane->setup.index).endpoint, other);
	log_warning("Group \"%s\": rail %u at %s does not reach %s at %s, so its lanes have moved "
		    "to other rails. %s%s.",
		    name, lane->rail, own, layout->node[node].name, other,
		    complaint != NULL ? "The port reports that " : "Check the links between them",
		    complaint != NULL ? complaint : "");
}

void
group_lanes_watch_rails(struct group_lanes *lanes, const char *name)
{
	uint32_t left = 0;

	if (lanes->layout->rails == NULL || lanes->running == 0 || lanes->stopping) {
		return;
	}
	for (const struct lane_handle *lane = lanes->handles;
	     lane < lanes->handles + lanes->layout->lanes; lane++) {
		if (lane_stats_moved_links(lane->setup.stats) > 0) {
			if (((lanes->left_rails | left) >> lane->rail & 1) == 0) {
				warn_of_rail(lanes, lane, name);
			}
			left |= 1U << lane->rail;
		}
	}
	for (uint32_t back = lanes->left_rails & ~left; back != 0; back &= back - 1) {
		log_info("Group \"%s\": rail %d works again, and its lanes are back.", name,
			 __builtin_ctz(back));
	}
	lanes->left_rails = left;
}

struct failure
group_lanes_explain(const struct group_lanes *lanes, const struct lane_handle *lane,
		    const struct fault *fault)
{
	struct failure failure = {FAILURE_PATH, fault->node, .error = fault->error};
	struct error reason;

	failure_describe(&failure, lanes->layout, fault->error.text,
			 routes_complaint(lanes->self, lane, fault->node, &reason));
	return failure;
}
