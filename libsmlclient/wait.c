/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/wait.h"

#include "libsmlclient/abort.h"
#include "libsmlclient/device/watchdog.h"
#include "libsmlclient/progress.h"
#include "libsmlclient/staging.h"

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>

/* A small operation finishes within this time, so its wait needs no system call. */
#define SPIN_NS (100 * NS_PER_US)
#define DISTANT_OPS (UINT32_C(1) << 30)

/* A device cannot wake a thread. Polling for it delays an operation by a small part of its wait. */
#define DEVICE_POLL_FRACTION 64
#define MAX_DEVICE_POLL_NS (5 * NS_PER_MS)
#define DEVICE_CHECK_NS NS_PER_S
#define TIMER_SLACK_NS (10 * NS_PER_US)

/* Notices a dead or hung daemon, for progress_run() to act on. Cheap to call often. */
static void
check_daemon(struct sml_group *group, uint64_t now_ns)
{
	struct connection *connection = &group->client->connection;
	uint32_t heartbeat;

	if (now_ns < group->silence.checked_ns + CHECK_INTERVAL_NS / 2 ||
	    group->failure.code != 0) {
		return;
	}
	connection_check(connection);
	heartbeat = atomic_load_explicit(&group->rings->heartbeat, memory_order_relaxed);
	if (heartbeat != group->heartbeat || group->rings->error != 0) {
		group->heartbeat = heartbeat;
		group->silence = (struct silence){.checked_ns = now_ns};
	} else if (silence_exceeds(&group->silence, now_ns, connection->silence_limit_ns)) {
		connection_give_up(connection, connection->silence_limit_ns);
	}
}

void
wait_ask_for_wakeup(struct sml_group *group, bool wanted)
{
	const struct sml_request *oldest = TAILQ_FIRST(&group->queues[QUEUE_COLLECTIVES].active);
	uint64_t position = ipc_position(group->collectives_posted + DISTANT_OPS, 0);

	if (wanted && oldest != NULL) {
		const struct staging *staging = &oldest->staging;
		uint32_t mark =
			staging->marks > 0 ? staging_step_end(staging, staging->drained) : 0;

		position = mark < staging->marks ? ipc_position(oldest->number, mark)
						 : ipc_position(oldest->number + 1, 0);
	}
	atomic_store_explicit(&group->rings->wake_position, position, memory_order_relaxed);
	atomic_store_explicit(&group->rings->wake_on_transfer, wanted, memory_order_relaxed);
	atomic_thread_fence(memory_order_seq_cst);
}

static void
relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

/* Lets go of the lock for a moment. */
static void
take_turns(struct sml_group *group, bool idle)
{
	pthread_mutex_unlock(&group->lock);
	if (idle && group->client->shared_cores) {
		sched_yield();
	} else {
		relax();
	}
	while (group->contenders > 0) {
		sched_yield();
	}
	pthread_mutex_lock(&group->lock);
}

/* Sleeps unless there is work. Returns whether there was work or a wake-up. */
static bool
sleep_on_rings(struct sml_group *group, uint64_t timeout_ns)
{
	uint32_t seen = atomic_load(&group->rings->wakeups);
	bool moved;

	wait_ask_for_wakeup(group, true);
	moved = progress_run(group);
	if (!moved) {
		group->sleepers++;
		pthread_mutex_unlock(&group->lock);
		ipc_sleep(group->rings, seen, timeout_ns);
		pthread_mutex_lock(&group->lock);
		group->sleepers--;
	}
	if (group->sleepers == 0) {
		wait_ask_for_wakeup(group, false);
	}
	return moved || group->rings->wakeups != seen;
}

/* Passes the time between two calls of progress_run(). Returns false at the deadline. */
static bool
pause_between_runs(struct sml_group *group, bool moved, uint64_t *busy_ns, uint64_t deadline_ns)
{
	uint64_t now_ns = clock_now_ns(), sleep_ns = CHECK_INTERVAL_NS;

	if (now_ns >= deadline_ns) {
		return false;
	}
	if (moved) {
		*busy_ns = now_ns;
	}
	if (now_ns - *busy_ns < SPIN_NS) {
		take_turns(group, !moved);
		return true;
	}
	check_daemon(group, now_ns);
	if (group->unfinished_on_device > 0) {
		sleep_ns = MIN(SPIN_NS / 4 + (now_ns - *busy_ns) / DEVICE_POLL_FRACTION,
			       MAX_DEVICE_POLL_NS);
	}
	if (sleep_on_rings(group, MIN(deadline_ns - now_ns, sleep_ns))) {
		*busy_ns = now_ns;
	}
	return true;
}

/*
 * After a faulty kernel, streams stop for good. Asking the driver can block until other streams
 * have moved, so only callers do it, and the group's thread drives meanwhile.
 */
static void
check_device(struct sml_group *group)
{
	struct device device = group->device;
	int rc;

	if (group->unfinished_on_device == 0 ||
	    clock_now_ns() - group->device_checked_ns < DEVICE_CHECK_NS) {
		return;
	}
	group->waiters--;
	group_unlock(group);
	rc = device.driver->enter(device.context);
	if (rc == 0) {
		rc = device.driver->check_context();
		device.driver->leave();
	}
	if (rc != 0) {
		abort_group(group, sml_last_error());
	}
	group_lock(group);
	group->waiters++;
	group->device_checked_ns = clock_now_ns();
	if (rc != 0) {
		progress_abandon_streams(group);
	}
}

static bool
is_done(const struct sml_group *group, const struct sml_request *request)
{
	return request != NULL ? request->finished : group->unfinished == 0;
}

void
wait_for(struct sml_group *group, const struct sml_request *request, uint64_t deadline_ns)
{
	uint64_t busy_ns = clock_now_ns();

	group->waiters++;
	while (!is_done(group, request)) {
		bool moved = progress_run(group);

		check_device(group);
		if (!is_done(group, request) &&
		    !pause_between_runs(group, moved, &busy_ns, deadline_ns)) {
			check_daemon(group, clock_now_ns());
			break;
		}
	}
	group->waiters--;
}

static void
wait_for_join(struct sml_group *group, const struct sml_request *request, uint64_t deadline_ns)
{
	for (uint64_t now_ns = clock_now_ns(); !request->finished && now_ns < deadline_ns;
	     now_ns = clock_now_ns()) {
		event_wait(&group->changed, &group->lock, MIN(deadline_ns - now_ns, NS_PER_S));
	}
}

int
wait_and_release(struct sml_request *request, uint64_t deadline_ns)
{
	struct sml_group *group = request->group;
	int rc;

	if (request == group->join_request) {
		wait_for_join(group, request, deadline_ns);
	} else if (!request->finished) {
		wait_for(group, request, deadline_ns);
	}
	if (!request->finished) {
		group_unlock(group);
		return fail(-EAGAIN, "The operation has not finished yet.");
	}
	rc = request->result != 0 ? failure_raise(&group->failure) : 0;
	group_release_request(group, request);
	return rc;
}

int
sml_wait(sml_request *request, int timeout_ms)
{
	int rc = request != NULL ? group_check(request->group) : fail_null("request");
	bool yields;

	if (rc != 0) {
		return rc;
	}
	yields = timeout_ms == 0 && request->group->client->shared_cores;
	group_lock(request->group);
	rc = wait_and_release(request, deadline_after_ms(timeout_ms));
	if (rc == -EAGAIN && yields) {
		sched_yield();
	}
	return rc;
}

int
sml_test(sml_request *request)
{
	return sml_wait(request, 0);
}

int
sml_set_timeout(sml_request *request, int timeout_ms)
{
	int rc = request != NULL ? group_check(request->group) : fail_null("request");

	if (rc != 0) {
		return rc;
	}
	if (timeout_ms < -1) {
		return fail(-EINVAL, "timeout_ms is %d; use -1 for no limit.", timeout_ms);
	}
	group_lock(request->group);
	if (request == request->group->join_request) {
		rc = fail(-EINVAL, "A join's timeout is set in its options.");
	}
	request->timeout_ms = timeout_ms;
	if (request->op != NULL) {
		atomic_store_explicit(&request->op->timeout_ms, timeout_ms, memory_order_relaxed);
	}
	group_unlock(request->group);
	return rc;
}

int
sml_group_status(sml_group *group)
{
	int rc = group_check_joined(group);

	if (rc != 0) {
		return rc;
	}
	group_lock(group);
	check_daemon(group, clock_now_ns());
	progress_run(group);
	rc = group->failure.code != 0 ? failure_raise(&group->failure) : 0;
	group_unlock(group);
	return rc;
}

void *
wait_in_background(void *argument)
{
	struct sml_group *group = argument;
	uint64_t busy_ns = 0;

	prctl(PR_SET_NAME, "sml-progress");
	prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
	group_lock(group);
	while (!group->stopping) {
		uint64_t idle_ns = watchdog_run(group);

		if (group_thread_has_work(group)) {
			bool moved = progress_run(group);

			if (group_thread_has_work(group)) {
				pause_between_runs(group, moved, &busy_ns, NEVER);
			}
		} else {
			event_wait(&group->changed, &group->lock, idle_ns);
			busy_ns = clock_now_ns();
		}
	}
	group_unlock(group);
	return NULL;
}

int
wait_start_thread(struct sml_group *group, void *(*run)(void *group))
{
	sigset_t all, before;

	if (group->has_thread) {
		return 0;
	}
	/* The program's signals are for the program's threads. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	errno = pthread_create(&group->thread, NULL, run, group);
	group->has_thread = errno == 0;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return group->has_thread ? 0 : fail_errno("start the group's thread");
}
