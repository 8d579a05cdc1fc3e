/* SPDX-License-Identifier: Apache-2.0 */
/* One operation, from its arguments to its result. */
#pragma once

#include "libsmlclient/client.h"

struct row {
	uint64_t offset; /* from the caller's pointer */
	uint64_t bytes;
	uint64_t staged_offset; /* from the side's place in the staging space */
};

/* An operation's input or its output. */
struct side {
	char *memory;
	uint32_t rows;	    /* 0 if this rank does not use it */
	uint64_t row_bytes; /* of the longest */
	struct row *uneven; /* alltoallv's rows */
	struct extent span; /* from `memory`, over every row */

	struct heap_block *block; /* held, if the memory came from sml_alloc() */
	bool staged;
	uint64_t staged_offset; /* from the start of the staging space */
	uint64_t staged_stride;
};

/* How far an operation is cut up, in the marks of ipc/rings.h. */
struct staging {
	uint64_t bytes;	      /* the space it needs; alltoallv's table comes first */
	struct extent space;  /* in the heap, once it has one */
	char *memory;	      /* where `space` is mapped */
	uint32_t marks;	      /* 0 if nothing is staged */
	uint32_t window;      /* at least `marks` if the space holds everything */
	uint32_t step;	      /* copied at a time; divides a window that is reused */
	uint32_t filled;      /* copied in, or clear to be written */
	uint32_t drained;     /* copied out, or clear to be reused */
	bool output_is_input; /* so it needs no copy back */
};

struct sml_request {
	struct sml_group *group;
	struct heap *heap; /* outlives the group */
	struct call call;
	int32_t tag;
	size_t *received;
	int *source;
	struct side in, out;
	struct staging staging;
	struct heap_block *block; /* freed with the request */
	struct heap_block *arena; /* replaces the group's when this collective's turn comes */
	bool is_async;

	struct device device;
	struct channel *channel; /* NULL on host memory */
	uint32_t first_step;	 /* on the channel */

	/* Guarded by the group's lock. */
	TAILQ_ENTRY(sml_request) entry;
	struct ipc_op *op;	/* NULL unless the daemon can see it */
	uint32_t number;	/* a collective's place in the order, or a transfer's slot */
	uint64_t message_bytes; /* of a receive, once known; else its buffer's */
	int timeout_ms;		/* as sml_set_timeout() takes it */
	int sender;		/* of a receive, once known */
	bool finished;
	int result; /* 0, or the code of the group's failure */

	struct row uneven_rows[];
};

TAILQ_HEAD(request_list, sml_request);

void request_drop_buffers(struct sml_request *request);

/* The request is on no list. May wait for the heap, so the group's lock is not held. */
void request_free(struct sml_request *request);

static inline struct row
side_row(const struct side *side, uint32_t row)
{
	if (side->uneven != NULL) {
		return side->uneven[row];
	}
	return (struct row){row * side->row_bytes, side->row_bytes, row * side->staged_stride};
}
