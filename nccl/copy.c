/* SPDX-License-Identifier: Apache-2.0 */
#include "nccl/copy.h"

#include "libsmlclient/environment.h"
#include "libsmlclient/failure.h"
#include "libsmlclient/number.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#define PIECE_BYTES (128 * KIB) /* about 15 us, for which the proxy serves nothing else */
#define SPIN_NS (100 * NS_PER_US)
#define MAX_DEFAULT_THREADS 4
#define PREFETCH_BYTES 2048
#define MAX_THREADS 16

static pthread_mutex_t g_lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static pthread_cond_t g_queued = PTHREAD_COND_INITIALIZER;
static STAILQ_HEAD(, copy) g_queue = STAILQ_HEAD_INITIALIZER(g_queue);
static _Atomic unsigned g_queue_length; /* lets pollers go without the lock */
static _Atomic unsigned g_threads_wanted = 1;
static _Atomic bool g_threads_are_set; /* by the user */
static unsigned g_threads;

int
copy_configure(void)
{
	const char *text = environment("SML_NCCL_COPY_THREADS");
	uint64_t threads;

	if (text == NULL) {
		return 0;
	}
	if (!parse_between(text, 0, MAX_THREADS, &threads)) {
		return fail(-EINVAL, "SML_NCCL_COPY_THREADS is '%s', not a number from 0 to %d.",
			    text, MAX_THREADS);
	}
	g_threads_wanted = (unsigned)threads;
	g_threads_are_set = true;
	return 0;
}

/* A thread, the proxy among them, copies about 4/3 as much as one of the daemon's lanes moves. */
void
copy_keep_up_with(uint32_t lanes)
{
	if (!g_threads_are_set && lanes * 3 / 4 > g_threads_wanted + 1) {
		g_threads_wanted = MIN(lanes * 3 / 4 - 1, MAX_DEFAULT_THREADS);
	}
}

/* In NCCL's LL protocol each word holds its own flag, and memcpy() may write a byte at a time. */
static void
copy_words(char *to, const char *from, size_t bytes)
{
	size_t at = MIN(-(uintptr_t)to % sizeof(uint64_t), bytes);

	memcpy(to, from, at);
#if defined(__x86_64__)
	if ((uintptr_t)to % sizeof(__m128i) == 0) {
		for (; at + sizeof(__m128i) <= bytes; at += sizeof(__m128i)) {
			if (at % IPC_CACHE_LINE == 0) {
				__builtin_prefetch(from + at + PREFETCH_BYTES, 0, 2);
			}
			_mm_stream_si128((void *)(to + at),
					 _mm_loadu_si128((const void *)(from + at)));
		}
		_mm_sfence();
	}
#endif
	for (uint64_t word; at + sizeof(word) <= bytes; at += sizeof(word)) {
		memcpy(&word, from + at, sizeof(word));
		*(volatile uint64_t *)(to + at) = word;
	}
	memcpy(to + at, from + at, bytes - at);
}

static void
copy_piece(struct copy *copy, size_t offset, size_t bytes)
{
	_Atomic size_t *backlog = copy->backlog;

	if (copy->is_watched) {
		copy_words(copy->to + offset, copy->from + offset, bytes);
	} else {
		memcpy(copy->to + offset, copy->from + offset, bytes);
	}
	if (copy->clears_source) {
		memset(copy->from + offset, 0, bytes);
	}
	copy->left -= bytes; /* from here on the copy may be freed */
	*backlog -= bytes;
}

bool
copy_help(void)
{
	size_t offset = 0, bytes = 0;
	struct copy *copy;

	if (g_queue_length == 0) {
		return false;
	}
	pthread_mutex_lock(&g_lock);
	copy = STAILQ_FIRST(&g_queue);
	if (copy != NULL) {
		offset = copy->taken;
		bytes = MIN(copy->bytes - offset, PIECE_BYTES);
		copy->taken += bytes;
		if (copy->taken == copy->bytes) {
			STAILQ_REMOVE_HEAD(&g_queue, entry);
			g_queue_length--;
		}
	}
	pthread_mutex_unlock(&g_lock);
	if (copy != NULL) {
		copy_piece(copy, offset, bytes);
	}
	return copy != NULL;
}

static void *
run_helper(void *unused)
{
	prctl(PR_SET_NAME, "sml-copy");
	for (;;) {
		uint64_t busy_ns = clock_now_ns();

		while (clock_now_ns() - busy_ns < SPIN_NS) {
			if (copy_help()) {
				busy_ns = clock_now_ns();
			} else {
				sched_yield();
			}
		}
		pthread_mutex_lock(&g_lock);
		while (g_queue_length == 0) {
			pthread_cond_wait(&g_queued, &g_lock);
		}
		pthread_mutex_unlock(&g_lock);
	}
	return NULL;
}

/* If a thread cannot start, the proxy does its share. Lock held. */
static void
start_helpers(void)
{
	for (; g_threads < g_threads_wanted; g_threads++) {
		sigset_t all, before;
		pthread_t thread;

		sigfillset(&all);
		pthread_sigmask(SIG_SETMASK, &all, &before);
		pthread_create(&thread, NULL, run_helper, NULL);
		pthread_sigmask(SIG_SETMASK, &before, NULL);
	}
}

void
copy_start(struct copy *copy)
{
	copy->left = copy->bytes;
	*copy->backlog += copy->bytes;
	if (copy->bytes <= PIECE_BYTES / 2) {
		if (copy->bytes > 0) {
			copy_piece(copy, 0, copy->bytes);
		}
		return;
	}
	pthread_mutex_lock(&g_lock);
	start_helpers();
	STAILQ_INSERT_TAIL(&g_queue, copy, entry);
	g_queue_length++;
	pthread_mutex_unlock(&g_lock);
	pthread_cond_broadcast(&g_queued);
}

void
copy_finish(const _Atomic size_t *backlog)
{
	while (*backlog > 0) {
		if (!copy_help()) {
			sched_yield();
		}
	}
}
