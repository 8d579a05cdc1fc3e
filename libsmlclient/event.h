/* SPDX-License-Identifier: Apache-2.0 */
/* A condition variable on the monotonic clock, and the measure of a daemon's silence. */
#pragma once

#include "libsmlclient/failure.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

/* How long any wait goes without checking that the daemon lives. */
#define CHECK_INTERVAL_NS (50 * NS_PER_MS)

/* Guarded by the mutex that its waiters pass. glibc 2.28 lacks pthread_cond_clockwait(). */
struct event {
	uint32_t signals;
	uint32_t waiters;
};

static inline void
event_signal(struct event *event)
{
	if (event->waiters > 0) {
		__atomic_add_fetch(&event->signals, 1, __ATOMIC_SEQ_CST);
		syscall(SYS_futex, &event->signals, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
	}
}

/* timeout_ns may be NEVER. May return early. */
static inline void
event_wait(struct event *event, pthread_mutex_t *mutex, uint64_t timeout_ns)
{
	struct timespec timeout = clock_timespec(timeout_ns);
	uint32_t seen = event->signals;

	event->waiters++;
	pthread_mutex_unlock(mutex);
	syscall(SYS_futex, &event->signals, FUTEX_WAIT_PRIVATE, seen,
		timeout_ns == NEVER ? NULL : &timeout, NULL, 0);
	pthread_mutex_lock(mutex);
	event->waiters--;
}

static inline uint64_t
deadline_after_ms(int timeout_ms)
{
	return timeout_ms < 0 ? NEVER : clock_now_ns() + (uint64_t)timeout_ms * NS_PER_MS;
}

struct silence {
	uint64_t checked_ns;
	uint64_t lasted_ns;
};

/*
 * Notes that nothing was heard until now. One gap between checks counts for a quarter of the limit
 * at most, because the whole machine may have been paused in it.
 */
static inline bool
silence_exceeds(struct silence *silence, uint64_t now_ns, uint64_t limit_ns)
{
	silence->lasted_ns += MIN(now_ns - silence->checked_ns, limit_ns / 4);
	silence->checked_ns = now_ns;
	return silence->lasted_ns >= limit_ns;
}
