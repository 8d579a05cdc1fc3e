/* SPDX-License-Identifier: Apache-2.0 */
#include "control/client/memory.h"

#include "util/alloc.h"
#include "util/util.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define GRANULE IPC_HEAP_GRANULE
#define STEP_BYTES (4 * MIB) /* the kernel locks the whole address space for each call */
#define STACK_BYTES (256 * KIB)

/* madvise() over part of a heap. Its thread touches nothing else. */
struct chore {
	struct mapping mapping;
	uint64_t start, end;
	int advice;
	int done_fd; /* -1: nobody waits, and the thread then unmaps the heap and frees this */

	/* For the control thread. */
	struct heap_memory *memory;
	uint32_t request_id;
	uint64_t freed_bytes;
};

int
shared_memory_create(const char *name, uint64_t bytes, bool may_grow, struct mapping *mapping)
{
	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd >= 0 && (ftruncate(fd, (off_t)bytes) != 0 ||
			fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0 ||
			!mapping_open(mapping, fd, bytes, may_grow))) {
		close(fd);
		return -1;
	}
	return fd;
}

static void
advise(const struct chore *chore)
{
	uint64_t at = chore->start - chore->start % (uint64_t)getpagesize();

	for (; chore->start < chore->end && at < chore->end; at += STEP_BYTES) {
		madvise(chore->mapping.base + at, MIN(chore->end - at, STEP_BYTES), chore->advice);
	}
}

static void *
run_chore(void *argument)
{
	struct chore *chore = argument;

	advise(chore);
	if (chore->done_fd >= 0) {
		eventfd_write(chore->done_fd, 1);
	} else {
		mapping_close(&chore->mapping);
		free(chore);
	}
	return NULL;
}

/* A daemon that can have no more threads does the work itself. */
static void
start_chore(struct chore *chore)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	if (pthread_create(&thread, &attributes, run_chore, chore) != 0) {
		run_chore(chore);
	}
	pthread_attr_destroy(&attributes);
}

static void
on_chore_done(evutil_socket_t fd, short events, void *argument)
{
	struct chore *chore = argument;
	struct client *client = chore->memory->client;

	if (fd >= 0) {
		close(fd);
	}
	chore->memory->is_busy = false;
	client->heap.charged_bytes -= chore->freed_bytes;
	client_answer(client, chore->request_id, NULL);
	client_put(client);
	free(chore);
}

/* Answers the request afterwards. One granule is not worth a thread. */
static void
change_pages(struct heap_memory *memory, struct chore wanted)
{
	struct chore *chore = must_alloc(1, sizeof(*chore));

	*chore = wanted;
	chore->memory = memory;
	chore->mapping = memory->mapping;
	chore->done_fd = chore->start + GRANULE < chore->end ? eventfd(0, EFD_CLOEXEC) : -1;
	memory->is_busy = true;
	memory->client->references++;
	if (chore->done_fd >= 0) {
		event_base_once(memory->base, chore->done_fd, EV_READ, on_chore_done, chore, NULL);
		start_chore(chore);
	} else {
		advise(chore);
		on_chore_done(-1, 0, chore);
	}
}

uint64_t
heap_size(const struct settings *settings)
{
	struct rlimit file_size = {RLIM_INFINITY, RLIM_INFINITY};

	getrlimit(RLIMIT_FSIZE, &file_size);
	return MIN(settings->limits.heap_mib_per_client, file_size.rlim_cur / MIB) * MIB;
}

int
heap_open(struct heap_memory *memory)
{
	uint64_t bytes = heap_size(memory->client->clients->self->settings);
	int fd = shared_memory_create("sml-heap", bytes, true, &memory->mapping);

	if (fd >= 0) {
		memory->client->heap.base = memory->mapping.base;
		memory->client->heap.holes = must_alloc(howmany(bytes, GRANULE), sizeof(bool));
	}
	return fd;
}

void
heap_close(struct heap_memory *memory)
{
	struct chore *chore = must_alloc(1, sizeof(*chore));

	/* The pages stay in the file, which a forked child of the client may still read. */
	*chore = (struct chore){memory->mapping, 0, memory->highest_limit, MADV_DONTNEED,
				.done_fd = -1};
	if (memory->mapping.base != NULL) {
		start_chore(chore);
	} else {
		free(chore);
	}
	free(memory->client->heap.holes);
}

/* These two cover the granules that the range touches below the limit. */
static uint64_t
count_hole_bytes(const struct heap *heap, uint64_t start, uint64_t end)
{
	uint64_t bytes = 0;

	for (uint64_t i = start / GRANULE; start < end && i * GRANULE < MIN(end, heap->limit);
	     i++) {
		bytes += heap->holes[i] ? GRANULE : 0;
	}
	return bytes;
}

static void
set_holes(struct heap *heap, uint64_t start, uint64_t end, bool is_hole)
{
	for (uint64_t i = start / GRANULE; start < end && i * GRANULE < MIN(end, heap->limit);
	     i++) {
		atomic_store_explicit(&heap->holes[i], is_hole, memory_order_relaxed);
	}
}

static int
commit(struct heap_memory *memory, uint32_t id, uint64_t start, uint64_t end, struct error *error)
{
	struct client *client = memory->client;
	uint64_t quota = client->clients->self->settings->limits.heap_mib_per_user * MIB;
	struct heap *heap = &client->heap;
	uint64_t more = count_hole_bytes(heap, start, end) + MAX(end, heap->limit) - heap->limit;

	if (more > 0 && client_user_usage(client).heap_bytes + more > quota) {
		return error_set(error, -ENOMEM,
				 "The heaps of user %u are full at %" PRIu64
				 " MiB. Free some memory, or raise limits.heap_mib_per_user.",
				 client->uid, quota / MIB);
	}
	if (!mapping_resize(&memory->mapping, MAX(end, memory->highest_limit))) {
		return error_set(error, -ENOMEM,
				 "The daemon has no addresses left for this heap. Free some "
				 "memory, or raise the daemon's 'ulimit -v'.");
	}
	set_holes(heap, start, end, false);
	heap->charged_bytes += more;
	heap->limit = MAX(end, heap->limit);
	memory->highest_limit = MAX(end, memory->highest_limit);
	/* Spares the lcores the page faults. */
	change_pages(memory, (struct chore){.start = start,
					    .end = end,
					    .advice = MADV_POPULATE_READ,
					    .request_id = id});
	return 0;
}

/* The user pays for the pages until they are gone. */
static void
give_back(struct heap_memory *memory, const struct ipc_request *request)
{
	struct heap *heap = &memory->client->heap;
	uint64_t start = MIN(request->range.offset, heap->limit), end = heap->limit, freed;
	bool makes_holes = request->type == IPC_RELEASE;

	if (makes_holes) {
		end = (start + MIN(request->range.bytes, end - start)) / GRANULE * GRANULE;
		start = MIN(roundup(start, GRANULE), end);
	} else if (start < end) {
		start -= start % GRANULE;
	}
	freed = end - start - count_hole_bytes(heap, start, end);
	set_holes(heap, start, end, makes_holes);
	if (!makes_holes) {
		heap->limit = start;
		/* An lcore that raced an earlier trim may have touched pages above the limit. */
		end = start < end ? memory->highest_limit : end;
	}
	change_pages(memory, (struct chore){.start = start,
					    .end = end,
					    .advice = MADV_REMOVE,
					    .request_id = request->id,
					    .freed_bytes = freed});
}

int
heap_request(struct heap_memory *memory, const struct ipc_request *request, struct error *error)
{
	uint64_t offset = request->range.offset, bytes = request->range.bytes;
	uint64_t size = memory->mapping.bytes;

	if (request->type == IPC_COMMIT && offset == 0 && bytes == 0) {
		client_answer(memory->client, request->id, NULL); /* the library's ping */
	} else if (memory->is_busy) {
		return error_set(error, -EBUSY, "A heap takes one request at a time.");
	} else if (request->type != IPC_COMMIT) {
		give_back(memory, request);
	} else if (bytes > IPC_MAX_COMMIT_BYTES || offset > size || bytes > size - offset) {
		return error_set(error, -ENOMEM,
				 "The heap is full at %" PRIu64
				 " MiB. Free some memory, or raise limits.heap_mib_per_client.",
				 size / MIB);
	} else {
		return commit(memory, request->id, offset, offset + bytes, error);
	}
	return 0;
}
