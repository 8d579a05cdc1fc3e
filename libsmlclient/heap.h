/* SPDX-License-Identifier: Apache-2.0 */
/* The memory that a client shares with its daemon. The allocator's own state lies outside it. */
#pragma once

#include "ipc/mapping.h"
#include "libsmlclient/connection.h"
#include "libsmlclient/extents.h"

#define HEAP_GRANULE IPC_HEAP_GRANULE

struct heap_block {
	LIST_ENTRY(heap_block) entry;
	struct extent extent;
	bool is_public;		     /* from sml_alloc() */
	_Atomic uint32_t operations; /* unfinished ones that use it */
};

struct heap {
	struct connection *connection;
	int fd;
	char *base;
	struct mapping mapping;
	bool can_release; /* the daemon knows IPC_RELEASE */

	pthread_mutex_t lock; /* held while memory is faulted in, which can take seconds */
	struct extents space;
	struct granule *granules;
	_Atomic uint64_t committed; /* the daemon accepts offsets below this */
	uint64_t idle_granules;
	LIST_HEAD(, heap_block) blocks;

	pthread_mutex_t index_lock; /* taken after `lock`, and held briefly */
	void *index;		    /* a tsearch() tree of every block */
};

/* Takes over fd, also on failure. heap_destroy() follows either way. */
int heap_init(struct heap *heap, struct connection *connection, int fd,
	      const struct ipc_reply *hello);
void heap_destroy(struct heap *heap);

int heap_alloc(struct heap *heap, uint64_t bytes, bool is_public, struct heap_block **block);

/* Accepts NULL. */
void heap_free(struct heap *heap, struct heap_block *block);

/* sml_free(). */
int heap_free_public(struct heap *heap, const void *buffer);

static inline bool
heap_contains(const struct heap *heap, const void *pointer)
{
	return (uintptr_t)pointer - (uintptr_t)heap->base < heap->mapping.mapped_bytes;
}

/* Counts an operation on the sml_alloc() block that holds the whole range. NULL if none does. */
struct heap_block *heap_hold(struct heap *heap, const void *start, uint64_t bytes);

/* Before operations fail on a hung daemon: keeps it from the caller's buffers, should it wake. */
void heap_detach(struct heap *heap);

/* In a forked child: keeps the heap readable, and the child's writes away from the parent. */
void heap_disown(struct heap *heap);
