/* SPDX-License-Identifier: Apache-2.0 */
/* The window of heap through which an operation's other memory reaches the daemon. */
#pragma once

#include "libsmlclient/request.h"

/* In bytes over all rows. The daemon's least window overrides them. */
struct staging_sizes {
	uint64_t window;
	uint64_t step;
};

/* The part of one row that lies in a range of marks. */
struct piece {
	char *memory;
	char *staged;
	uint64_t bytes;
};

/* Decides which sides are staged, and lays out their space. */
void staging_plan(struct sml_request *request, struct staging_sizes sizes);

void staging_place(struct sml_request *request, struct extent space);

/* Writes the descriptor, and alltoallv's table. The request has its space. */
void staging_describe(const struct sml_request *request, struct ipc_descriptor *descriptor);

/* Where the step that holds this mark ends. */
uint32_t staging_step_end(const struct staging *staging, uint32_t mark);

/* The marks lie within one step. */
struct piece staging_piece(const struct sml_request *request, const struct side *side, uint32_t row,
			   uint32_t first_mark, uint32_t end_mark);

/* Each copies one step of host memory at most, and returns whether it got any further. */
bool staging_fill(struct sml_request *request);
bool staging_drain(struct sml_request *request, uint32_t finished_marks);
