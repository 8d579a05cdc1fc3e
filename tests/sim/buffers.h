/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One rank's buffers for one operation. Whatever the lanes may not use at a given moment holds
 * POISON, so that a read or write that comes early, late or out of bounds shows.
 */
#pragma once

#include "ipc/units.h"
#include "workload.h"

#define ARENA_BYTES (128 * MIB)

/* A rank's part of its process's heap. Offsets count from the heap's base. */
struct arena {
	uint8_t *base;
	uint64_t start;
	uint64_t used;
};

struct buffers {
	const struct workload *workload;
	const struct op *op;
	struct arena *arena;
	uint32_t rank;
	struct ipc_descriptor descriptor;
	uint32_t in_rows;
	uint32_t out_rows;
	uint64_t start, end; /* in the heap */

	uint32_t marks;
	uint32_t window; /* marks that may be filled and not yet drained */
	uint32_t filled;
	uint32_t drained;
	char wrong[96]; /* the first difference from what was expected */
};

void arena_init(struct arena *arena, uint8_t *heap, uint64_t start);

/* Makes any further access a crash. False if anything but POISON was in it. */
bool arena_close(struct arena *arena);

/* Lays out the buffers of descriptor.call: direct or staged, in place or apart. */
void buffers_place(struct buffers *buffers, uint64_t *random);
void buffers_fill(struct buffers *buffers, uint32_t end_mark);
void buffers_drain(struct buffers *buffers, uint32_t end_mark);

/* Once the lanes have no more use for them. */
void buffers_release(struct buffers *buffers);
