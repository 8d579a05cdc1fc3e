/* SPDX-License-Identifier: Apache-2.0 */
/* Where one rank's data lies in a call, and where its output comes from. Units are elements. */
#pragma once

#include "catalog.h"

struct layout {
	size_t in_first; /* where each buffer starts within the larger one, when in place */
	size_t out_first;
	size_t in_count; /* 0 if this rank has no input */

	/* The output is these pieces, end to end. The arrays are as long as the group. */
	int pieces;
	size_t *piece_counts;
	size_t *piece_origins; /* in the source's input */
	int *piece_sources;    /* a rank, or PATTERN_REDUCED */
	size_t *sent_counts;   /* to each rank, if the input is split */
};

void layout_init(struct layout *layout, const struct collective *collective, size_t count, int rank,
		 int size, int root);
void layout_free(struct layout *layout);
