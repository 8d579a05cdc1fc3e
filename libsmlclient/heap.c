/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/heap.h"

#include "libsmlclient/headroom.h"

#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14 */
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif

#define SMALLEST_PAGE (4 * KIB)
#define PIECE_GRANULES (IPC_MAX_COMMIT_BYTES / HEAP_GRANULE)
#define MAX_IDLE_GRANULES 32   /* kept, so that a loop of alloc and free stays cheap */
#define SPARE_BYTES (64 * MIB) /* of free memory, left to the rest of the process */

struct granule {
	uint32_t blocks;
	bool resident;
	bool detached; /* mapped privately: a hung daemon may yet use the shared pages */
};

int
heap_init(struct heap *heap, struct connection *connection, int fd, const struct ipc_reply *hello)
{
	uint64_t bytes = hello->hello.heap_bytes / HEAP_GRANULE * HEAP_GRANULE;

	*heap = (struct heap){.connection = connection,
			      .fd = fd,
			      .can_release = (hello->hello.features & IPC_CAN_RELEASE) != 0,
			      .lock = PTHREAD_MUTEX_INITIALIZER,
			      .index_lock = PTHREAD_MUTEX_INITIALIZER,
			      .granules = calloc(bytes / HEAP_GRANULE + 1, sizeof(struct granule))};
	if (heap->granules == NULL || extents_init(&heap->space, (struct extent){0, bytes}) != 0) {
		return fail_no_memory();
	}
	if (!mapping_open(&heap->mapping, fd, bytes, true)) {
		return fail(-ENOMEM,
			    "Cannot map the sml heap of %" PRIu64
			    " MiB (%m); raise 'ulimit -v', or change the daemon's heap limit.",
			    bytes / MIB);
	}
	heap->base = (char *)heap->mapping.base;
	return 0;
}

static void
release_granule(struct heap *heap, uint64_t index)
{
	heap->granules[index].resident = false;
	/* A hung daemon that wakes must not read zeros and send them as input. */
	madvise(heap->base + index * HEAP_GRANULE, HEAP_GRANULE,
		heap->granules[index].detached ? MADV_DONTNEED : MADV_REMOVE);
}

void
heap_destroy(struct heap *heap)
{
	/* A hung daemon would keep the pages, at this process's expense. */
	for (uint64_t i = 0; i < heap->committed / HEAP_GRANULE && heap->connection->hung; i++) {
		release_granule(heap, i);
	}
	mapping_close(&heap->mapping);
	if (heap->fd >= 0) {
		close(heap->fd);
	}
	tdestroy(heap->index, free);
	extents_destroy(&heap->space);
	free(heap->granules);
}

/* Faults pages in for writing without changing them, even while other threads write. */
static void
touch(char *start, uint64_t bytes)
{
	if (madvise(start, bytes, MADV_POPULATE_WRITE) != 0) {
		for (uint64_t at = 0; at < bytes; at += SMALLEST_PAGE) {
			atomic_fetch_or((_Atomic char *)(start + at), 0);
		}
	}
}

static int
tell_daemon(struct heap *heap, enum ipc_request_type type, uint64_t offset, uint64_t bytes)
{
	struct exchange exchange = {.request = {.type = type, .range = {offset, bytes}}};

	return connection_call(heap->connection, &exchange);
}

/* Unlike a page fault, fallocate() can report that memory has run out. */
static int
allocate_pages(struct heap *heap, uint64_t offset, uint64_t bytes)
{
	while (fallocate(heap->fd, 0, (off_t)offset, (off_t)bytes) != 0) {
		if (errno != EINTR) {
			return fail(-ENOMEM,
				    "The kernel has no memory left for the sml heap (%m).");
		}
	}
	touch(heap->base + offset, bytes);
	return 0;
}

static int
populate_piece(struct heap *heap, uint64_t first, uint64_t end)
{
	int rc = 0;

	for (uint64_t i = first; i < end && rc == 0; i++) {
		uint64_t offset = i * HEAP_GRANULE;

		heap->granules[i].resident = true;
		/*
		 * MADV_COLLAPSE turns one small page into a huge one, even where shmem_enabled is
		 * "never".
		 */
		rc = allocate_pages(heap, offset, SMALLEST_PAGE);
		if (rc == 0) {
			madvise(heap->base + offset, HEAP_GRANULE, MADV_COLLAPSE);
			rc = allocate_pages(heap, offset, HEAP_GRANULE);
		}
	}
	return rc != 0 ? rc
		       : tell_daemon(heap, IPC_COMMIT, first * HEAP_GRANULE,
				     (end - first) * HEAP_GRANULE);
}

static int
check_headroom(uint64_t bytes)
{
	uint64_t headroom = memory_headroom("");

	if (headroom < bytes + SPARE_BYTES) {
		return fail(-ENOMEM,
			    "The sml heap needs %" PRIu64
			    " MiB more, but this machine or container has only %" PRIu64
			    " MiB of memory available.",
			    bytes / MIB, headroom / MIB);
	}
	return 0;
}

static int
populate(struct heap *heap, uint64_t first, uint64_t end)
{
	uint64_t missing = 0;
	int rc = 0;

	for (uint64_t i = first; i < end; i++) {
		missing += !heap->granules[i].resident;
	}
	/* An empty commit claims the quota, so a refusal comes before the slow part. */
	if (end * HEAP_GRANULE > heap->committed) {
		if (!mapping_resize(&heap->mapping, end * HEAP_GRANULE)) {
			return fail(-ENOMEM,
				    "This process has no addresses left for an sml heap of %" PRIu64
				    " MiB; free some memory, or raise 'ulimit -v'.",
				    end * HEAP_GRANULE / MIB);
		}
		rc = tell_daemon(heap, IPC_COMMIT, end * HEAP_GRANULE, 0);
		if (rc == 0) {
			heap->committed = end * HEAP_GRANULE;
		}
	}
	while (missing > 0 && rc == 0) {
		uint64_t stop;

		while (heap->granules[first].resident) {
			first++;
		}
		for (stop = first; stop < MIN(end, first + PIECE_GRANULES); stop++) {
			if (heap->granules[stop].resident) {
				break;
			}
		}
		/* Checked for every piece, because the other ranks on this host allocate too. */
		rc = check_headroom(missing * HEAP_GRANULE);
		if (rc == 0) {
			rc = populate_piece(heap, first, stop);
		}
		missing -= stop - first;
	}
	return rc;
}

/* Returns the granules that hold no block to the kernel, and to the user's quota. */
static void
release_idle_granules(struct heap *heap)
{
	uint64_t top = 0;      /* the end of the last granule in use, in granules */
	bool released = false; /* any since then */

	for (uint64_t i = 0; i < heap->committed / HEAP_GRANULE; i++) {
		if (heap->granules[i].blocks > 0) {
			if (released && heap->can_release && !heap->connection->lost) {
				tell_daemon(heap, IPC_RELEASE, top * HEAP_GRANULE,
					    (i - top) * HEAP_GRANULE);
			}
			top = i + 1;
			released = false;
		} else if (heap->granules[i].resident) {
			release_granule(heap, i);
			released = true;
		}
	}
	heap->idle_granules = 0;
	if (top * HEAP_GRANULE < heap->committed && !heap->connection->lost) {
		heap->committed = top * HEAP_GRANULE;
		tell_daemon(heap, IPC_TRIM, heap->committed, 0);
	}
	mapping_resize(&heap->mapping, heap->committed);
}

static uint64_t
end_granule(struct extent extent)
{
	return howmany(extent.offset + extent.bytes, HEAP_GRANULE);
}

static void
give_back(struct heap *heap, struct extent extent)
{
	for (uint64_t i = extent.offset / HEAP_GRANULE; i < end_granule(extent); i++) {
		heap->idle_granules += --heap->granules[i].blocks == 0;
	}
	extents_give(&heap->space, extent);
}

/* Ranges that overlap compare equal. */
static int
compare_blocks(const void *left, const void *right)
{
	const struct extent *a = &((const struct heap_block *)left)->extent;
	const struct extent *b = &((const struct heap_block *)right)->extent;

	return (a->offset >= b->offset + b->bytes) - (b->offset >= a->offset + a->bytes);
}

/* Lock held. */
static int
place_block(struct heap *heap, uint64_t bytes, struct heap_block *block)
{
	struct extent *extent = &block->extent;
	int rc = -ENOSPC;

	if (bytes <= heap->mapping.bytes) {
		rc = extents_take(&heap->space, roundup(MAX(bytes, 1), IPC_CACHE_LINE),
				  bytes >= HEAP_GRANULE ? HEAP_GRANULE : IPC_CACHE_LINE, extent);
	}
	if (rc != 0) {
		return rc == -ENOMEM
			       ? fail_no_memory()
			       : fail(-ENOMEM,
				      "The sml heap of %" PRIu64 " MiB is too full for %" PRIu64
				      " more bytes; free some buffers, or raise the daemon's "
				      "limits.heap_mib_per_client and 'ulimit -f'.",
				      heap->mapping.bytes / MIB, bytes);
	}
	for (uint64_t i = extent->offset / HEAP_GRANULE; i < end_granule(*extent); i++) {
		heap->idle_granules -=
			heap->granules[i].blocks++ == 0 && heap->granules[i].resident;
	}
	rc = populate(heap, extent->offset / HEAP_GRANULE, end_granule(*extent));
	if (rc == 0) {
		pthread_mutex_lock(&heap->index_lock);
		rc = tsearch(block, &heap->index, compare_blocks) != NULL ? 0 : fail_no_memory();
		pthread_mutex_unlock(&heap->index_lock);
	}
	if (rc != 0) {
		give_back(heap, *extent);
		release_idle_granules(heap);
	} else {
		LIST_INSERT_HEAD(&heap->blocks, block, entry);
	}
	return rc;
}

int
heap_alloc(struct heap *heap, uint64_t bytes, bool is_public, struct heap_block **block)
{
	bool had_idle;
	int rc;

	*block = calloc(1, sizeof(**block));
	if (*block == NULL) {
		return fail_no_memory();
	}
	(*block)->is_public = is_public;
	pthread_mutex_lock(&heap->lock);
	had_idle = heap->idle_granules > 0;
	rc = heap->connection->lost ? failure_raise(&heap->connection->failure)
				    : place_block(heap, bytes, *block);
	/* A refusal has released the idle granules, which may have been all that was in the way. */
	if (rc == -ENOMEM && had_idle) {
		rc = place_block(heap, bytes, *block);
	}
	pthread_mutex_unlock(&heap->lock);
	if (rc != 0) {
		free(*block);
		*block = NULL;
	}
	return rc;
}

static void
free_unindexed(struct heap *heap, struct heap_block *block)
{
	pthread_mutex_lock(&heap->lock);
	LIST_REMOVE(block, entry);
	give_back(heap, block->extent);
	if (heap->idle_granules > MAX_IDLE_GRANULES) {
		release_idle_granules(heap);
	}
	pthread_mutex_unlock(&heap->lock);
	free(block);
}

void
heap_free(struct heap *heap, struct heap_block *block)
{
	if (block != NULL) {
		pthread_mutex_lock(&heap->index_lock);
		tdelete(block, &heap->index, compare_blocks);
		pthread_mutex_unlock(&heap->index_lock);
		free_unindexed(heap, block);
	}
}

/* Index lock held. */
static struct heap_block *
find_public(struct heap *heap, const void *pointer)
{
	struct heap_block key = {.extent = {(uintptr_t)pointer - (uintptr_t)heap->base, 1}};
	struct heap_block **node =
		heap_contains(heap, pointer) ? tfind(&key, &heap->index, compare_blocks) : NULL;

	return node != NULL && (*node)->is_public ? *node : NULL;
}

int
heap_free_public(struct heap *heap, const void *buffer)
{
	struct heap_block *block;
	int rc = 0;

	pthread_mutex_lock(&heap->index_lock);
	block = find_public(heap, buffer);
	if (block == NULL || heap->base + block->extent.offset != buffer) {
		rc = fail(
			-EINVAL,
			"The buffer %p did not come from sml_alloc() on this client, or is already "
			"freed.",
			buffer);
	} else if (block->operations > 0) {
		rc = fail(-EBUSY,
			  "An unfinished operation uses the buffer %p; wait for its request first.",
			  buffer);
	} else {
		tdelete(block, &heap->index, compare_blocks);
	}
	pthread_mutex_unlock(&heap->index_lock);
	if (rc == 0) {
		free_unindexed(heap, block);
	}
	return rc;
}

struct heap_block *
heap_hold(struct heap *heap, const void *start, uint64_t bytes)
{
	uint64_t offset = (uintptr_t)start - (uintptr_t)heap->base;
	struct heap_block *block;

	pthread_mutex_lock(&heap->index_lock);
	block = find_public(heap, start);
	if (block != NULL && bytes <= block->extent.offset + block->extent.bytes - offset) {
		block->operations++;
	} else {
		block = NULL;
	}
	pthread_mutex_unlock(&heap->index_lock);
	return block;
}

/*
 * The switch is atomic, so no write by another thread is lost. A page is copied only when it is
 * written. Granules that are private already keep their copies.
 */
static void
map_privately(struct heap *heap, uint64_t first, uint64_t end)
{
	for (uint64_t stop = first; first < end; first = ++stop) {
		while (stop < end && !heap->granules[stop].detached) {
			heap->granules[stop++].detached = true;
		}
		if (stop > first) {
			(void)mmap(heap->base + first * HEAP_GRANULE, (stop - first) * HEAP_GRANULE,
				   PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
				   heap->fd, (off_t)(first * HEAP_GRANULE));
		}
	}
}

/* Until a page is copied it shows the daemon's writes. That is better than being killed. */
static void
copy_if_room(struct heap *heap, struct extent extent)
{
	uint64_t end = end_granule(extent) * HEAP_GRANULE;

	for (uint64_t at = extent.offset / HEAP_GRANULE * HEAP_GRANULE;
	     at < end && memory_headroom("") >= end - at + SPARE_BYTES;
	     at += IPC_MAX_COMMIT_BYTES) {
		touch(heap->base + at, MIN(end - at, IPC_MAX_COMMIT_BYTES));
	}
}

/* The daemon touches only the library's own blocks, and those of unfinished operations. */
void
heap_detach(struct heap *heap)
{
	const struct heap_block *block;

	pthread_mutex_lock(&heap->lock);
	LIST_FOREACH (block, &heap->blocks, entry) {
		uint64_t first = block->extent.offset / HEAP_GRANULE,
			 end = end_granule(block->extent);

		if (!block->is_public || block->operations > 0) {
			map_privately(heap, first, end);
		}
		if (block->operations > 0) {
			copy_if_room(heap, block->extent);
		}
	}
	pthread_mutex_unlock(&heap->lock);
}

void
heap_disown(struct heap *heap)
{
	if (heap->fd >= 0) {
		map_privately(heap, 0, heap->committed / HEAP_GRANULE);
		close(heap->fd);
		heap->fd = -1;
	}
}
