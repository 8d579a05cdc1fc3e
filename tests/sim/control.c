/* SPDX-License-Identifier: Apache-2.0 */
/* The control threads: they start and end the group, and here also cause trouble and judge faults.
 */
#include "sim.h"

#include "core/util.h"
#include "tests/unit/random.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define STUCK_TIMEOUT_NS (10 * NS_PER_S)
#define CRASH_NOTICED_NS (5 * NS_PER_S)

static uint64_t
message_delay_ns(struct sim *sim)
{
	return random_below(&sim->random, RANDOM_PICK(&sim->random, 10000, 1000000, 20000000));
}

static void
tell_every_node(struct sim *sim, event_handler *handler, uint64_t argument)
{
	for (uint32_t node = 0; node < sim->scenario.nodes; node++) {
		events_add(&sim->events, message_delay_ns(sim), handler, &sim->nodes[node],
			   argument);
	}
}

static struct rank *
local_rank(const struct node *node, uint32_t index)
{
	return &node->sim->ranks[group_rank_at(node->layout, node->layout->self, index)];
}

static void
stop_node(void *subject, uint64_t unused)
{
	struct node *node = subject;

	if (node->stopped) {
		return;
	}
	sim_trace(node->sim, "node %u stops", node->layout->self);
	node->stopped = true;
	node->sim->nodes_stopped++;
	for (uint32_t lane = 0; lane < node->layout->lanes; lane++) {
		worker_stop(&node->workers[lane]);
	}
	for (uint32_t i = 0; i < group_local_ranks(node->layout); i++) {
		rank_destroy(local_rank(node, i));
	}
}

static void
fail_group(void *subject, uint64_t unused)
{
	struct sim *sim = subject;

	if (!sim->failed) {
		sim->failed = true;
		tell_every_node(sim, stop_node, 0);
	}
}

static void
start_node(void *subject, uint64_t unused)
{
	struct node *node = subject;

	for (uint32_t lane = 0; !node->stopped && lane < node->layout->lanes; lane++) {
		worker_start(&node->workers[lane]);
	}
}

static void
prepare_node(struct node *node)
{
	const struct scenario *scenario = &node->sim->scenario;
	struct rank_memory *memory = calloc(node->layout->most_ranks, sizeof(*memory));

	node->ranks_left = group_local_ranks(node->layout);
	for (uint32_t i = 0; i < node->ranks_left; i++) {
		struct rank *rank = local_rank(node, i);

		memory[i] = (struct rank_memory){
			rank->rings, rank->heap.base, &rank->heap.used,
			scenario->trouble == TROUBLE_STUCK_RANK ? STUCK_TIMEOUT_NS : NEVER};
	}
	node->memory = memory;
	node->workers = calloc(scenario->lanes, sizeof(*node->workers));
	for (uint32_t lane = 0; lane < scenario->lanes; lane++) {
		node->workers[lane].node = node;
		node->workers[lane].setup = (struct lane_setup){
			.layout = node->layout,
			.ranks = memory,
			.index = lane,
			.window = scenario->window[node->layout->self],
			.first_op = scenario->first_op,
			.lends_input = (node->layout->id >> 32) % 2 == 0,
			.path_timeout_ns = PATH_TIMEOUT_NS,
		};
	}
}

void
control_start(struct sim *sim)
{
	for (uint32_t node = 0; node < sim->scenario.nodes; node++) {
		prepare_node(&sim->nodes[node]);
	}
	sim->strike_op = random_below(&sim->random, sim->workload.count);
	sim->cut = sim->scenario.trouble == TROUBLE_PARTITION && random_chance(&sim->random, 15);
	tell_every_node(sim, start_node, 0);
}

static void
start_ranks(void *subject, uint64_t unused)
{
	struct node *node = subject;

	for (uint32_t i = 0; i < group_local_ranks(node->layout); i++) {
		rank_wake(local_rank(node, i));
	}
}

void
control_note_proved(struct sim *sim)
{
	if (++sim->lanes_proved == sim->scenario.nodes * sim->scenario.lanes) {
		sim_trace(sim, "every path is proved");
		sim->last_work_ns = sim->events.now_ns;
		tell_every_node(sim, start_ranks, 0);
	}
}

static void
end_outage(void *subject, uint64_t unused)
{
	((struct sim *)subject)->cut = false;
}

static void
strike(void *subject, uint64_t unused)
{
	struct sim *sim = subject;
	const struct scenario *scenario = &sim->scenario;

	switch (scenario->trouble) {
	case TROUBLE_OUTAGE:
		events_add(&sim->events, random_below(&sim->random, PATH_TIMEOUT_NS / 3),
			   end_outage, sim, 0);
		sim->cut = true;
		break;
	case TROUBLE_PARTITION:
		sim->cut = true;
		break;
	case TROUBLE_CRASH:
		stop_node(&sim->nodes[scenario->node], 0);
		events_add(&sim->events, CRASH_NOTICED_NS, fail_group, sim, 0);
		break;
	case TROUBLE_KILLED_RANK:
		control_leave(&sim->ranks[scenario->rank]);
		break;
	default:
		return;
	}
	sim_trace(sim, "%s", trouble_names[scenario->trouble]);
}

void
control_note_posted(struct sim *sim, uint32_t op)
{
	if (op == sim->strike_op) {
		sim->strike_op = NO_OP;
		events_add(&sim->events, message_delay_ns(sim), strike, sim, 0);
	}
}

static bool
shows_both_calls(const struct op *op, const char *text)
{
	char one[CALL_TEXT_BYTES], other[CALL_TEXT_BYTES];

	return op->variant == NULL ||
	       memcmp(&op->call, &op->variant->call, sizeof(op->call)) == 0 ||
	       (strstr(text, call_describe(&op->call, one)) != NULL &&
		strstr(text, call_describe(&op->variant->call, other)) != NULL);
}

/* Whether the group's first fault blames the right thing. */
static bool
is_deserved(const struct sim *sim, uint32_t node, const struct fault *fault)
{
	const struct scenario *scenario = &sim->scenario;
	bool on_cut_path = fault->kind == FAULT_PATH &&
			   MIN(node, fault->node) == MIN(scenario->node, scenario->other_node) &&
			   MAX(node, fault->node) == MAX(scenario->node, scenario->other_node);
	char passed[32];

	switch (scenario->trouble) {
	case TROUBLE_CRASH:
		return fault->kind == FAULT_PATH && fault->node == scenario->node;
	case TROUBLE_PARTITION:
		return on_cut_path &&
		       sim->events.now_ns - sim->last_work_ns < PATH_TIMEOUT_NS + NS_PER_S;
	case TROUBLE_NARROW_PATH:
		snprintf(passed, sizeof(passed), "MTU of %u ",
			 scenario->narrow_bytes + IP_UDP_HEADER_BYTES);
		return on_cut_path && strstr(fault->error.text, passed) != NULL;
	case TROUBLE_KILLED_RANK:
	case TROUBLE_EARLY_LEAVE:
		return fault->kind == FAULT_GONE && fault->rank == scenario->rank;
	case TROUBLE_STUCK_RANK:
		return fault->error.code == -ETIMEDOUT && sim->events.now_ns >= STUCK_TIMEOUT_NS;
	case TROUBLE_MISMATCH:
		return fault->error.code == -EPROTO &&
		       strstr(fault->error.text, "disagree") != NULL &&
		       shows_both_calls(&sim->workload.ops[sim->workload.troubled],
					fault->error.text);
	default:
		return false;
	}
}

void
control_note_fault(struct node *node, const struct fault *fault)
{
	struct sim *sim = node->sim;

	if (sim->failed) {
		return;
	}
	if (!is_deserved(sim, node->layout->self, fault)) {
		sim_broken(sim, "node %u has an undeserved fault (kind %d, node %u, rank %u): %s",
			   node->layout->self, fault->kind, fault->node, fault->rank,
			   fault->error.text);
	}
	sim_trace(sim, "node %u: %s", node->layout->self, fault->error.text);
	fail_group(sim, 0);
}

static void
close_link(void *subject, uint64_t host)
{
	struct node *node = subject;

	for (uint32_t lane = 0; !node->stopped && lane < node->layout->lanes; lane++) {
		lane_close_link(node->workers[lane].lane, (uint32_t)host);
		worker_wake(&node->workers[lane]);
	}
	if (++node->hosts_closed == node->layout->hosts) {
		stop_node(node, 0);
	}
}

/* A host goes once its ranks have left and its peers have everything. */
void
control_note_idle(struct node *node)
{
	if (node->ranks_left > 0 || node->sim->failed ||
	    group_is_aggregator(node->layout, node->layout->self)) {
		return;
	}
	for (uint32_t lane = 0; lane < node->layout->lanes; lane++) {
		if (!lane_drained(node->workers[lane].lane)) {
			return;
		}
	}
	stop_node(node, 0);
	tell_every_node(node->sim, close_link, node->layout->self);
}

static void
note_departure(void *subject, uint64_t rank_and_ops)
{
	struct node *node = subject;

	for (uint32_t lane = 0; !node->stopped && lane < node->layout->lanes; lane++) {
		lane_note_departure(node->workers[lane].lane, (uint32_t)(rank_and_ops >> 32),
				    (uint32_t)rank_and_ops, node->sim->events.now_ns);
		worker_wake(&node->workers[lane]);
	}
}

void
control_leave(struct rank *rank)
{
	struct node *node = rank->node;
	struct sim *sim = rank->sim;
	bool killed =
		sim->scenario.trouble == TROUBLE_KILLED_RANK && sim->scenario.rank == rank->number;
	struct departure whole = {0};

	if (rank->gone) {
		return;
	}
	for (uint32_t lane = 0; lane < node->layout->lanes; lane++) {
		struct departure part = lane_detach(node->workers[lane].lane,
						    node->layout->index_of_rank[rank->number]);

		if (lane == 0 || (int32_t)(part.finished_ops - whole.finished_ops) < 0) {
			whole.finished_ops = part.finished_ops;
		}
		whole.interrupted |= part.interrupted;
		worker_wake(&node->workers[lane]);
	}
	sim_trace(sim, "rank %u leaves", rank->number);
	rank_destroy(rank);
	node->ranks_left--;
	if (!whole.interrupted) {
		tell_every_node(sim, note_departure,
				(uint64_t)rank->number << 32 | whole.finished_ops);
	} else if (killed) {
		fail_group(sim, 0);
	} else {
		sim_broken(sim, "rank %u left with nothing unfinished, but halted a lane",
			   rank->number);
	}
}
