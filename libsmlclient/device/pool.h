/* SPDX-License-Identifier: Apache-2.0 */
/* A client's pinned memory: parts of its heap that a device can copy to and from. */
#pragma once

#include "libsmlclient/device/driver.h"
#include "libsmlclient/heap.h"

#define CHANNEL_HEADER_BYTES 256

struct device {
	const struct device_driver *driver; /* NULL: host memory */
	void *context;
};

/* Counts of steps. A stream and the library signal each other through them. */
struct channel_counters {
	/* Written by the device. */
	alignas(IPC_CACHE_LINE) _Atomic uint32_t loaded; /* the daemon may work on these */
	_Atomic uint32_t stored; /* the stream is done with these; rises once an operation */

	/* Written by the library. */
	alignas(IPC_CACHE_LINE) _Atomic uint32_t finished; /* the daemon is done with these */
};

/* Staging space that operations on streams use one after another. */
struct channel {
	struct device device;
	struct extent space; /* in the heap */
	char *memory;	     /* the pinned view of `space` */
	struct channel_counters *counters;
	uint64_t counters_address; /* as the device sees them */
	uint32_t member;	   /* the group that it serves */
	_Atomic uint32_t steps;	   /* handed out to operations */
	_Atomic uint32_t users;	   /* at 0, it is reclaimed once its streams are done with it */
	struct slab *slab;
	LIST_ENTRY(channel) entry;
};

struct pool {
	struct heap *heap;
	pthread_mutex_t grow_lock; /* guards `bytes`; held while the driver pins, which may block */
	uint64_t bytes;
	pthread_mutex_t lock; /* guards the lists and the slabs' space */
	LIST_HEAD(, slab) slabs;
	LIST_HEAD(, channel) channels;
};

static inline bool
step_reached(uint32_t counter, uint32_t step)
{
	return (int32_t)(counter - step) >= 0;
}

void pool_init(struct pool *pool, struct heap *heap);

/* Waits for streams that still have commands on a channel. */
void pool_destroy(struct pool *pool);

/* The channel starts with one user. The device's context has been entered. */
int pool_take(struct pool *pool, struct device device, uint32_t member, uint64_t bytes,
	      struct channel **channel);

/* Accepts NULL. Never blocks. */
void channel_release(struct channel *channel);

/* Whether a stream still has commands on one of a group's channels. */
bool pool_is_busy(struct pool *pool, uint32_t member);

/* Lets the streams run all their commands on a failed group's channels. */
void pool_release_streams(struct pool *pool, uint32_t member);
