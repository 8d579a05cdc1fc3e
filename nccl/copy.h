/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Copies between NCCL's buffers, which the daemon cannot map, and staging buffers. One thread
 * cannot keep up with both directions, so NCCL's proxy shares long copies with helper threads.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

struct copy {
	char *to;
	char *from;
	size_t bytes;
	bool is_watched;	 /* the GPU polls `to`, so aligned 8-byte words are written whole */
	bool clears_source;	 /* `from` is zeroed afterwards */
	_Atomic size_t *backlog; /* the owner's count of bytes not yet copied */

	_Atomic size_t left;
	size_t taken; /* by threads; guarded by the queue's lock */
	STAILQ_ENTRY(copy) entry;
};

/* Reads $SML_NCCL_COPY_THREADS. The threads start with the first long copy. */
int copy_configure(void);

/* Unless that variable is set, allows enough threads for a group of so many lanes. */
void copy_keep_up_with(uint32_t lanes);

/* The struct stays in place until copy_is_done(). */
void copy_start(struct copy *copy);

static inline bool
copy_is_done(const struct copy *copy)
{
	return copy->left == 0;
}

/* Copies one piece of the oldest copy. Returns whether there was one. */
bool copy_help(void);

/* Until the backlog is 0. */
void copy_finish(const _Atomic size_t *backlog);
