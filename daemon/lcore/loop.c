/* SPDX-License-Identifier: Apache-2.0 */
/* An lcore's loop: poll while work flows and briefly after, then sleep. */
#include "lcore/worker.h"

#include "core/util.h"
#include "ipc/clock.h"

#include <poll.h>
#include <rte_cycles.h>
#include <rte_lcore.h>
#include <rte_pause.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>

/* Without receive interrupts, a sleep adds at most an eighth to the wait that came before it. */
#define SLEEP_DIVISOR 8
#define MIN_SLEEP_NS (50 * NS_PER_US)
#define MAX_POLLED_SLEEP_NS (5 * NS_PER_MS)
#define MAX_SLEEP_NS (100 * NS_PER_MS)
#define SHARED_TURN_NS (150 * NS_PER_US)
#define WAKE_EVENTS 64

static void
on_timer(struct rte_timer *timer, void *argument)
{
	struct worker *worker = argument;
	struct running_lane *running;

	worker->timer_ns = NEVER;
	LIST_FOREACH (running, &worker->lanes, all) {
		if (lane_deadline(running->lane) <= worker->now_ns) {
			lane_expire(running->lane, worker->now_ns);
		}
	}
}

/* Arming costs a lock and a list insertion, so a timer that is merely too early is left to fire. */
static void
arm_timer(struct worker *worker, uint64_t deadline_ns)
{
	if (deadline_ns < worker->timer_ns) {
		uint64_t wait_ns = MAX(deadline_ns, worker->now_ns) - worker->now_ns;

		worker->timer_ns = deadline_ns;
		rte_timer_reset_sync(&worker->timer,
				     wait_ns * (rte_get_timer_hz() / 1000) / NS_PER_MS, SINGLE,
				     rte_lcore_id(), on_timer, worker);
	}
}

static bool
receive(struct worker *worker, bool *saw_frames)
{
	struct packet *packets[PORT_BURST];
	uint32_t count = port_receive(worker->port, packets, worker->now_ns, saw_frames);

	for (uint32_t i = 0; i < count; i++) {
		worker_deliver(worker, packets[i]);
	}
	return count > 0;
}

static bool
poll_lanes(struct worker *worker)
{
	struct running_lane *running;
	uint64_t deadline_ns = echoes_poll(worker);
	bool worked = false;

	LIST_FOREACH (running, &worker->lanes, all) {
		worked |= lane_poll(running->lane, worker->now_ns);
		worker_report(running);
		deadline_ns = MIN(deadline_ns, lane_deadline(running->lane));
	}
	arm_timer(worker, deadline_ns);
	return worked;
}

static void
set_asleep(struct worker *worker, bool asleep)
{
	struct running_lane *running;

	if (worker->asleep != asleep) {
		worker->asleep = asleep;
		LIST_FOREACH (running, &worker->lanes, all) {
			lane_set_asleep(running->lane, asleep);
		}
	}
}

/* Returns whether to go round again at once. Other hosts' chatter does not keep an lcore awake. */
static bool
step(struct worker *worker)
{
	struct lcore_stats *stats = &worker->shared->stats;
	bool worked, saw_frames = false;

	worker->now_ns = clock_now_ns();
	worked = worker_take_messages(worker);
	worked |= worker->port != NULL && receive(worker, &saw_frames);
	rte_timer_manage();
	worked |= poll_lanes(worker);
	if (worker->port != NULL) {
		port_flush(worker->port);
	}
	counter_add(&stats->loops, 1);
	if (worked) {
		worker->active_ns = clock_now_ns();
		counter_add(&stats->busy_ns, worker->active_ns - worker->now_ns);
		set_asleep(worker, false);
	}
	return worked || saw_frames;
}

static void
wait_for_event(struct worker *worker, bool wakes_on_packets)
{
	struct pollfd descriptor = {.fd = worker->shared->epoll_fd, .events = POLLIN};
	struct epoll_event events[WAKE_EVENTS];
	uint64_t sleep_ns = wakes_on_packets
				    ? MAX_SLEEP_NS
				    : CLAMP((worker->now_ns - worker->active_ns) / SLEEP_DIVISOR,
					    MIN_SLEEP_NS, MAX_POLLED_SLEEP_NS);
	struct timespec timeout = clock_timespec(
		MIN(sleep_ns, MAX(worker->timer_ns, worker->now_ns) - worker->now_ns));

	counter_add(&worker->shared->stats.sleeps, 1);
	/* Doorbells are edge-triggered and never read, so no client can make an lcore block. */
	if (ppoll(&descriptor, 1, &timeout, NULL) > 0) {
		epoll_wait(descriptor.fd, events, WAKE_EVENTS, 0);
	}
}

static void
doze(struct worker *worker)
{
	bool wakes_on_packets = worker->port == NULL || port_sleep_begin(worker->port);

	set_asleep(worker, true);
	if (!step(worker)) {
		wait_for_event(worker, wakes_on_packets);
	}
	if (worker->port != NULL) {
		port_sleep_end(worker->port);
	}
}

/* A rank that is ready to run would otherwise wait for the scheduler's tick, which takes
 * milliseconds. */
static void
share_core(struct worker *worker)
{
	if (worker->settings->lcores.shared &&
	    worker->now_ns - worker->yielded_ns >= SHARED_TURN_NS) {
		sched_yield();
		worker->yielded_ns = clock_now_ns();
	}
}

int
worker_run(void *argument)
{
	struct worker *worker = argument;
	uint64_t spin_ns = worker->settings->lcores.spin_us * NS_PER_US;

	rte_timer_init(&worker->timer);
	worker->timer_ns = NEVER;
	while (!atomic_load_explicit(&worker->lcores->stopping, memory_order_relaxed)) {
		if (step(worker)) {
			share_core(worker);
			continue;
		}
		if (worker->now_ns - worker->active_ns >= spin_ns) {
			doze(worker);
		} else if (worker->settings->lcores.shared) {
			sched_yield();
			worker->yielded_ns = clock_now_ns();
		} else {
			rte_pause();
		}
	}
	rte_timer_stop_sync(&worker->timer);
	free(worker);
	return 0;
}
