/* SPDX-License-Identifier: Apache-2.0 */
/* An lcore that sleeps the moment it may, and accounts for its lane's packets. */
#include "sim.h"

#include "core/window.h"
#include "tests/unit/random.h"

#include <stdlib.h>

#define BURST 32

static void
check_reservation(const struct worker *worker)
{
	if (worker->held > worker->reserved) {
		sim_broken(worker->node->sim, "node %u holds %u packets, but reserved %u",
			   worker->node->layout->self, worker->held, worker->reserved);
	}
}

static void
on_timer(void *subject, uint64_t due_ns)
{
	struct worker *worker = subject;

	if (worker->timer_ns == due_ns) {
		worker->timer_ns = NEVER;
		worker_wake(worker);
	}
}

static void
arm_timer(struct worker *worker)
{
	struct events *events = &worker->node->sim->events;
	uint64_t due_ns = lane_deadline(worker->lane);

	if (due_ns < worker->timer_ns) {
		worker->timer_ns = due_ns;
		events_add(events, due_ns > events->now_ns ? due_ns - events->now_ns : 0, on_timer,
			   worker, due_ns);
	}
}

static struct frame *
next_frame(struct worker *worker)
{
	struct frame *frame = STAILQ_FIRST(&worker->inbox);

	if (frame != NULL) {
		STAILQ_REMOVE_HEAD(&worker->inbox, entry);
	}
	return frame;
}

/* Returns whether the lane worked; if not, it has been put to sleep. */
static bool
drive_lane(struct worker *worker, uint64_t now_ns)
{
	struct frame *frame;

	lane_set_asleep(worker->lane, false);
	for (uint32_t i = 0; i < BURST && (frame = next_frame(worker)) != NULL; i++) {
		worker->held++;
		lane_receive(worker->lane, &frame->packet, now_ns);
		check_reservation(worker);
	}
	if (now_ns >= lane_deadline(worker->lane)) {
		lane_expire(worker->lane, now_ns);
	}
	if (lane_poll(worker->lane, now_ns)) {
		return true;
	}
	lane_set_asleep(worker->lane, true);
	return lane_poll(worker->lane, now_ns);
}

static void
run(void *subject, uint64_t unused)
{
	struct worker *worker = subject;
	struct sim *sim = worker->node->sim;
	bool worked;

	worker->scheduled = false;
	if (worker->lane == NULL) {
		return;
	}
	worker->pool_left = random_chance(&sim->random, sim->scenario.empty_pool_percent)
				    ? random_below(&sim->random, 4)
				    : UINT32_MAX;
	worked = drive_lane(worker, sim->events.now_ns);
	check_reservation(worker);
	if (worked) {
		sim->last_work_ns = sim->events.now_ns;
	}
	if (worked || !STAILQ_EMPTY(&worker->inbox)) {
		worker_wake(worker);
	}
	arm_timer(worker);
	if (lane_fault(worker->lane) != NULL) {
		control_note_fault(worker->node, lane_fault(worker->lane));
	} else if (!worker->proved && lane_proved(worker->lane)) {
		worker->proved = true;
		control_note_proved(sim);
	} else if (!worked) {
		control_note_idle(worker->node);
	}
}

void
worker_wake(struct worker *worker)
{
	struct sim *sim = worker->node->sim;

	if (!worker->scheduled) {
		worker->scheduled = true;
		events_add(&sim->events, sim_pause_ns(sim), run, worker, 0);
	}
}

void
worker_start(struct worker *worker)
{
	const struct group_layout *layout = worker->node->layout;
	struct lane_io io = network_io(worker);

	STAILQ_INIT(&worker->inbox);
	worker->stats.links = calloc(layout->nodes, sizeof(*worker->stats.links));
	worker->stats.waited_ns = calloc(GROUP_MAX_LOCAL_RANKS, sizeof(*worker->stats.waited_ns));
	worker->setup.stats = &worker->stats;
	worker->reserved = window_buffers(layout, worker->setup.window);
	worker->timer_ns = NEVER;
	worker->lane = lane_create(&worker->setup, &io, worker->node->sim->events.now_ns);
	worker_wake(worker);
}

void
worker_stop(struct worker *worker)
{
	const struct group_layout *layout = worker->node->layout;
	struct sim *sim = worker->node->sim;

	if (worker->lane == NULL) {
		return;
	}
	lane_destroy(worker->lane);
	worker->lane = NULL;
	if (worker->held != 0) {
		sim_broken(sim, "node %u leaked %d packets", layout->self, (int)worker->held);
	}
	while (!STAILQ_EMPTY(&worker->inbox)) {
		free(next_frame(worker));
	}
	for (uint32_t node = 0; node < layout->nodes; node++) {
		sim->totals->retransmits += counter_get(&worker->stats.links[node].retransmits);
	}
}
