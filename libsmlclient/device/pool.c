/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/device/pool.h"

#include <stdlib.h>
#include <sys/mman.h>

#define SLAB_BYTES (64 * MIB)
#define MAX_POOL_BYTES (2048 * MIB)

_Static_assert(sizeof(struct channel_counters) <= CHANNEL_HEADER_BYTES, "they lead the space");

/* Pinning is slow and unpinning waits for the device, so a slab lasts as long as its client. */
struct slab {
	struct device device;
	struct heap_block *block;
	char *memory; /* a mapping of its own, which stays shared if the heap is detached */
	uint64_t address;
	struct extents space; /* from the slab's start */
	LIST_ENTRY(slab) entry;
};

void
pool_init(struct pool *pool, struct heap *heap)
{
	*pool = (struct pool){.heap = heap,
			      .grow_lock = PTHREAD_MUTEX_INITIALIZER,
			      .lock = PTHREAD_MUTEX_INITIALIZER};
}

static void
free_slab(struct pool *pool, struct slab *slab)
{
	if (slab->memory != NULL) {
		munmap(slab->memory, slab->block->extent.bytes);
	}
	heap_free(pool->heap, slab->block);
	extents_destroy(&slab->space);
	free(slab);
}

static int
fill_slab(struct pool *pool, struct slab *slab, uint64_t bytes)
{
	int rc = heap_alloc(pool->heap, bytes, false, &slab->block);
	void *memory;

	if (rc != 0) {
		return rc;
	}
	if (extents_init(&slab->space, (struct extent){0, bytes}) != 0) {
		return fail_no_memory();
	}
	memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
		      pool->heap->fd, (off_t)slab->block->extent.offset);
	if (memory == MAP_FAILED) {
		return fail_errno("map memory for device copies");
	}
	madvise(memory, bytes, MADV_DONTFORK);
	slab->memory = memory;
	return slab->device.driver->pin(memory, bytes, &slab->address);
}

static int
grow(struct pool *pool, struct device device, uint64_t least_bytes)
{
	uint64_t bytes = roundup(MAX(least_bytes, SLAB_BYTES), HEAP_GRANULE);
	struct slab *slab;
	int rc;

	if (pool->bytes + bytes > MAX_POOL_BYTES) {
		return fail(-ENOMEM,
			    "Device operations already use %" PRIu64
			    " MiB of pinned memory, and %" PRIu64
			    " more would pass the limit of %" PRIu64
			    "; wait for some sends and receives, or leave some groups.",
			    pool->bytes / MIB, bytes / MIB, MAX_POOL_BYTES / MIB);
	}
	slab = calloc(1, sizeof(*slab));
	if (slab == NULL) {
		return fail_no_memory();
	}
	slab->device = device;
	rc = fill_slab(pool, slab, bytes);
	if (rc != 0) {
		free_slab(pool, slab);
		return rc;
	}
	pool->bytes += bytes;
	pthread_mutex_lock(&pool->lock);
	LIST_INSERT_HEAD(&pool->slabs, slab, entry);
	pthread_mutex_unlock(&pool->lock);
	return 0;
}

static bool
is_busy(const struct channel *channel)
{
	return channel->counters->stored != channel->steps;
}

static void
free_channel(struct channel *channel)
{
	uint64_t offset = (uint64_t)((char *)channel->counters - channel->slab->memory);

	extents_give(&channel->slab->space,
		     (struct extent){offset, CHANNEL_HEADER_BYTES + channel->space.bytes});
	LIST_REMOVE(channel, entry);
	free(channel);
}

static void
reclaim(struct pool *pool)
{
	struct channel *channel, *next;

	for (channel = LIST_FIRST(&pool->channels); channel != NULL; channel = next) {
		next = LIST_NEXT(channel, entry);
		if (channel->users == 0 && !is_busy(channel)) {
			free_channel(channel);
		}
	}
}

static bool
place(struct pool *pool, struct channel *channel)
{
	struct extent taken;
	struct slab *slab;

	pthread_mutex_lock(&pool->lock);
	reclaim(pool);
	LIST_FOREACH (slab, &pool->slabs, entry) {
		if (slab->device.context == channel->device.context &&
		    extents_take(&slab->space, CHANNEL_HEADER_BYTES + channel->space.bytes,
				 CHANNEL_HEADER_BYTES, &taken) == 0) {
			channel->slab = slab;
			channel->counters =
				memset(slab->memory + taken.offset, 0, CHANNEL_HEADER_BYTES);
			channel->counters_address = slab->address + taken.offset;
			channel->memory = slab->memory + taken.offset + CHANNEL_HEADER_BYTES;
			channel->space.offset =
				slab->block->extent.offset + taken.offset + CHANNEL_HEADER_BYTES;
			LIST_INSERT_HEAD(&pool->channels, channel, entry);
			break;
		}
	}
	pthread_mutex_unlock(&pool->lock);
	return slab != NULL;
}

int
pool_take(struct pool *pool, struct device device, uint32_t member, uint64_t bytes,
	  struct channel **channel)
{
	struct channel *made = malloc(sizeof(*made));
	int rc = 0;

	if (made == NULL) {
		return fail_no_memory();
	}
	*made = (struct channel){.device = device,
				 .space.bytes = roundup(bytes, CHANNEL_HEADER_BYTES),
				 .member = member,
				 .users = 1};
	if (!place(pool, made)) {
		pthread_mutex_lock(&pool->grow_lock);
		while (rc == 0 && !place(pool, made)) {
			rc = grow(pool, device, CHANNEL_HEADER_BYTES + made->space.bytes);
		}
		pthread_mutex_unlock(&pool->grow_lock);
	}
	if (rc != 0) {
		free(made);
		return rc;
	}
	*channel = made;
	return 0;
}

void
channel_release(struct channel *channel)
{
	if (channel != NULL) {
		channel->users--;
	}
}

bool
pool_is_busy(struct pool *pool, uint32_t member)
{
	const struct channel *channel;
	bool busy = false;

	pthread_mutex_lock(&pool->lock);
	LIST_FOREACH (channel, &pool->channels, entry) {
		busy |= channel->member == member && is_busy(channel);
	}
	pthread_mutex_unlock(&pool->lock);
	return busy;
}

void
pool_release_streams(struct pool *pool, uint32_t member)
{
	struct channel *channel;

	pthread_mutex_lock(&pool->lock);
	LIST_FOREACH (channel, &pool->channels, entry) {
		if (channel->member == member) {
			channel->counters->finished = channel->steps;
		}
	}
	pthread_mutex_unlock(&pool->lock);
}

void
pool_destroy(struct pool *pool)
{
	struct channel *channel, *next_channel;
	struct slab *slab, *next_slab;

	for (channel = LIST_FIRST(&pool->channels); channel != NULL; channel = next_channel) {
		const struct device_driver *driver = channel->device.driver;

		next_channel = LIST_NEXT(channel, entry);
		if (is_busy(channel) && driver->enter(channel->device.context) == 0) {
			driver->synchronize();
			driver->leave();
		}
		free_channel(channel);
	}
	for (slab = LIST_FIRST(&pool->slabs); slab != NULL; slab = next_slab) {
		const struct device_driver *driver = slab->device.driver;

		next_slab = LIST_NEXT(slab, entry);
		if (driver->enter(slab->device.context) == 0) {
			driver->unpin(slab->memory);
			driver->leave();
		}
		free_slab(pool, slab);
	}
}
