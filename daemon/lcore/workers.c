/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/compat.h" /* first: it settles the names that DPDK also defines */

#include "lcore/workers.h"

#include "ipc/clock.h"
#include "lcore/worker.h"
#include "reduce/reduce.h"
#include "util/alloc.h"
#include "util/util.h"

#include <errno.h>
#include <poll.h>
#include <rte_cycles.h>
#include <rte_launch.h>
#include <rte_pause.h>
#include <rte_timer.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Without receive interrupts, a sleep adds at most an eighth to the wait that came before it. */
#define SLEEP_DIVISOR 8
#define MIN_SLEEP_NS (50 * NS_PER_US)
#define MAX_POLLED_SLEEP_NS (5 * NS_PER_MS)
#define MAX_SLEEP_NS (100 * NS_PER_MS)
#define SHARED_TURN_NS (150 * NS_PER_US)
#define ANSWER_NS (3 * NS_PER_US) /* about what it costs to yield and come back */
#define WAKE_EVENTS 64
/* How often an lcore that is awake looks for doorbells, which the ranks of parked lanes ring. */
#define BUSY_DOORBELL_NS (200 * NS_PER_US)
#define IDLE_DOORBELL_NS (20 * NS_PER_US)
#define NOT_A_DOORBELL 1 /* as an event's data */

struct lcore_loop {
	const struct settings *settings;
	struct lcores *lcores;
	struct worker worker;
	uint64_t now_ns;
	uint64_t active_ns;	/* when there last was work */
	struct rte_timer timer; /* the only one, set to the earliest of the lanes' deadlines */
	uint64_t timer_ns;
	uint64_t doorbell_ns; /* when it last looked */
};

static void
on_timer(struct rte_timer *timer, void *argument)
{
	struct lcore_loop *loop = argument;

	loop->timer_ns = NEVER;
	worker_expire(&loop->worker, loop->now_ns);
}

/* Arming costs a lock and a list insertion, so a timer that is merely too early is left to fire. */
static void
arm_timer(struct lcore_loop *loop, uint64_t deadline_ns)
{
	if (deadline_ns < loop->timer_ns) {
		uint64_t wait_ns = MAX(deadline_ns, loop->now_ns) - loop->now_ns;

		loop->timer_ns = deadline_ns;
		rte_timer_reset_sync(&loop->timer,
				     wait_ns * (rte_get_timer_hz() / 1000) / NS_PER_MS, SINGLE,
				     rte_lcore_id(), on_timer, loop);
	}
}

/* Returns whether to go round again at once. Other hosts' chatter does not keep an lcore awake. */
static bool
step(struct lcore_loop *loop)
{
	struct worker *worker = &loop->worker;
	struct lcore_stats *stats = &worker->shared->stats;
	bool worked, saw_frames = false;
	uint64_t start_ns = clock_now_ns(), deadline_ns;

	loop->now_ns = start_ns;
	worked = worker_receive(worker, &loop->now_ns, &saw_frames);
	rte_timer_manage();
	worked |= worker_poll(worker, loop->now_ns, &deadline_ns);
	arm_timer(loop, deadline_ns);
	counter_add(&stats->loops, 1);
	if (worked) {
		loop->active_ns = clock_now_ns();
		counter_add(&stats->busy_ns, loop->active_ns - start_ns);
		worker_set_asleep(worker, false);
	} else if (echoes_keep_awake(&worker->echoes)) {
		loop->active_ns = loop->now_ns;
	}
	return worked || saw_frames;
}

/* Doorbells are edge-triggered and never read, so no client can make an lcore block. */
static void
take_events(struct lcore_loop *loop)
{
	struct epoll_event events[WAKE_EVENTS];
	int count = epoll_wait(loop->worker.shared->epoll_fd, events, WAKE_EVENTS, 0);

	loop->doorbell_ns = loop->now_ns;
	for (int i = 0; i < count; i++) {
		if (events[i].data.u32 != NOT_A_DOORBELL) {
			worker_ring(&loop->worker);
		}
	}
}

static void
wait_for_event(struct lcore_loop *loop, bool wakes_on_packets)
{
	struct lcore *shared = loop->worker.shared;
	struct pollfd descriptor = {.fd = shared->epoll_fd, .events = POLLIN};
	uint64_t sleep_ns = wakes_on_packets
				    ? MAX_SLEEP_NS
				    : CLAMP((loop->now_ns - loop->active_ns) / SLEEP_DIVISOR,
					    MIN_SLEEP_NS, MAX_POLLED_SLEEP_NS);
	struct timespec timeout =
		clock_timespec(MIN(sleep_ns, MAX(loop->timer_ns, loop->now_ns) - loop->now_ns));

	counter_add(&shared->stats.sleeps, 1);
	if (ppoll(&descriptor, 1, &timeout, NULL) > 0) {
		take_events(loop);
	}
}

static void
sleep_until_woken(struct lcore_loop *loop)
{
	struct worker *worker = &loop->worker;
	uint32_t queues = worker->rails[0].queue != NULL ? worker->rail_count : 0;
	bool wakes_on_packets = true;

	for (uint32_t i = 0; i < queues; i++) {
		wakes_on_packets &= worker->rails[i].queue->ops->arm(worker->rails[i].queue);
	}
	worker_set_asleep(worker, true);
	if (!step(loop)) {
		wait_for_event(loop, wakes_on_packets);
	}
	for (uint32_t i = 0; i < queues; i++) {
		worker->rails[i].queue->ops->disarm(worker->rails[i].queue);
	}
}

/*
 * Whether an lcore that shares its CPU should yield. A rank has nothing to do until its collective
 * ends, and a near peer answers soon.
 */
static bool
is_turn_over(const struct lcore_loop *loop, bool busy, uint64_t yielded_ns)
{
	enum collectives_state state = loop->worker.collectives;

	if (state == COLLECTIVES_JUST_FINISHED || loop->now_ns - yielded_ns >= SHARED_TURN_NS) {
		return true;
	}
	return !busy && (state == COLLECTIVES_IDLE || loop->now_ns - loop->active_ns >= ANSWER_NS);
}

static int
run(void *argument)
{
	struct lcore_loop *loop = argument;
	uint64_t spin_ns = loop->settings->lcores.spin_us * NS_PER_US, yielded_ns = 0;
	bool shares_core = loop->settings->lcores.shared;

	while (!atomic_load_explicit(&loop->lcores->stopping, memory_order_relaxed)) {
		bool busy = step(loop);

		if (!busy && loop->now_ns - loop->active_ns >= spin_ns) {
			sleep_until_woken(loop);
		} else if (loop->worker.parked_count > 0 &&
			   loop->now_ns - loop->doorbell_ns >=
				   (busy ? BUSY_DOORBELL_NS : IDLE_DOORBELL_NS)) {
			take_events(loop);
		} else if (shares_core && is_turn_over(loop, busy, yielded_ns)) {
			/* Otherwise a rank that is ready waits milliseconds for the next tick. */
			sched_yield();
			yielded_ns = clock_now_ns();
		} else if (!busy) {
			rte_pause();
		}
	}
	rte_timer_stop_sync(&loop->timer);
	worker_destroy(&loop->worker);
	free(loop);
	return 0;
}

static bool
watch(const struct lcore *lcore, int fd, uint32_t events)
{
	struct epoll_event event = {.events = events, .data.u32 = NOT_A_DOORBELL};

	return epoll_ctl(lcore->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

static bool
watch_queues(const struct worker *worker)
{
	for (uint32_t i = 0; i < worker->rail_count; i++) {
		struct transport_queue *queue = worker->rails[i].queue;

		if (queue != NULL && !watch(worker->shared, queue->ops->wake_fd(queue), EPOLLIN)) {
			return false;
		}
	}
	return true;
}

/* Runs the next worker, on the DPDK lcore after its own number. Returns 0 or a negative errno. */
static int
launch(const struct settings *settings, struct lcores *lcores)
{
	struct lcore_loop *loop = must_alloc(1, sizeof(*loop));
	struct lcore *lcore = &lcores->lcore[lcores->count];
	int status;

	*loop = (struct lcore_loop){settings, lcores, .timer_ns = NEVER};
	worker_init(&loop->worker, lcores, lcores->count);
	rte_timer_init(&loop->timer);
	if (mailbox_open(&lcore->inbox) == 0 &&
	    (lcore->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
	    watch(lcore, lcore->inbox.event_fd, EPOLLIN | EPOLLET) && watch_queues(&loop->worker)) {
		status = rte_eal_remote_launch(run, loop, lcores->count + 1);
	} else {
		status = -errno;
	}
	if (status != 0) {
		worker_destroy(&loop->worker);
		free(loop);
	}
	return status;
}

int
workers_start(const struct settings *settings, struct lcores *lcores, struct error *error)
{
	int status;

	lcores->kernels = reduce_init();
	lcores->tsc_hz = rte_get_tsc_hz();
	status = rte_timer_subsystem_init();
	if (status == 0 || status == -EALREADY) {
		status = mailbox_open(&lcores->to_control);
	}
	while (status == 0 && lcores->count < settings->lcores.count) {
		status = launch(settings, lcores);
		lcores->count += status == 0;
	}
	if (status != 0) {
		workers_stop(lcores);
		return error_set(error, status, "Cannot start the worker lcores: %s.",
				 strerror(-status));
	}
	return 0;
}

/* DPDK's timers stay, since a driver may still stop one of its own. */
void
workers_stop(struct lcores *lcores)
{
	lcores->stopping = true;
	for (uint32_t index = 0; index < lcores->count; index++) {
		struct lcore *lcore = &lcores->lcore[index];

		eventfd_write(lcore->inbox.event_fd, 1);
		rte_eal_wait_lcore(index + 1);
		mailbox_close(&lcore->inbox);
		close(lcore->epoll_fd);
	}
	if (lcores->to_control.event_fd > 0) {
		mailbox_close(&lcores->to_control);
	}
}
