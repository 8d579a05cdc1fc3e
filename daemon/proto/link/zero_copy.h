/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Blocks that went out straight from a rank's buffer. The daemon has no copy of them, so until each
 * is acknowledged it must be neither overwritten nor reported as finished.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_ZERO_COPY_BLOCKS 1024

struct zero_copy_block {
	uint32_t op;
	uint32_t column;  /* no later than its own, nor than that of any later block */
	uint32_t readers; /* packets */
};

/* In the order of the blocks. */
struct zero_copy_blocks {
	uint32_t oldest;
	uint32_t next;
	struct zero_copy_block ring[MAX_ZERO_COPY_BLOCKS];
};

/* NULL if the ring is full. */
static inline struct zero_copy_block *
zero_copy_add(struct zero_copy_blocks *blocks, uint32_t op, uint32_t column)
{
	struct zero_copy_block *block = &blocks->ring[blocks->next % MAX_ZERO_COPY_BLOCKS];

	if (blocks->next - blocks->oldest == MAX_ZERO_COPY_BLOCKS) {
		return NULL;
	}
	blocks->next++;
	*block = (struct zero_copy_block){op, column, 0};
	return block;
}

/* NULL if there is none. */
static inline const struct zero_copy_block *
zero_copy_oldest(const struct zero_copy_blocks *blocks)
{
	return blocks->oldest == blocks->next
		       ? NULL
		       : &blocks->ring[blocks->oldest % MAX_ZERO_COPY_BLOCKS];
}

/* Forgets the unread blocks at the ring's old end. Returns whether there were any. */
static inline bool
zero_copy_retire(struct zero_copy_blocks *blocks)
{
	uint32_t before = blocks->oldest;

	while (zero_copy_oldest(blocks) != NULL && zero_copy_oldest(blocks)->readers == 0) {
		blocks->oldest++;
	}
	return blocks->oldest != before;
}
