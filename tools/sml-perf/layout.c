/* SPDX-License-Identifier: Apache-2.0 */
#include "layout.h"

#include "fatal.h"
#include "pattern.h"

#include <stdlib.h>

/* Uneven runs are a half and three halves of count in turn, and add up alike on every rank. */
static size_t
run_length(const struct collective *collective, size_t count, int from, int to, int size)
{
	int distance = (to - from + size) % size;

	if (collective->id != SML_ALLTOALLV || (size % 2 == 1 && distance == size - 1))
		return count;
	return distance % 2 == 0 ? count - count / 2 : count + count / 2;
}

static size_t
run_start(const struct collective *collective, size_t count, int from, int to, int size)
{
	size_t start = 0;

	for (int earlier = 0; collective->split_input && earlier < to; earlier++)
		start += run_length(collective, count, from, earlier, size);
	return start;
}

static int
piece_source(const struct collective *collective, int piece, int rank, int size, int root)
{
	switch (collective->source) {
	case SOURCE_ROOT:
		return root;
	case SOURCE_EACH_RANK:
		return piece;
	case SOURCE_PREVIOUS_RANK:
		return (rank + size - 1) % size;
	default:
		return PATTERN_REDUCED;
	}
}

void
layout_init(struct layout *layout, const struct collective *collective, size_t count, int rank,
	    int size, int root)
{
	bool split_output = collective->source == SOURCE_EACH_RANK;
	size_t own_run = (size_t)rank * count;

	*layout = (struct layout){
		.in_first = split_output && !collective->split_input ? own_run : 0,
		.out_first = collective->split_input && !split_output ? own_run : 0,
		.in_count = collective->split_input ? (size_t)size * count : count,
		.pieces = split_output ? size : 1,
		.piece_counts = must_allocate(size, sizeof(size_t)),
		.piece_origins = must_allocate(size, sizeof(size_t)),
		.piece_sources = must_allocate(size, sizeof(int)),
		.sent_counts = must_allocate(size, sizeof(size_t)),
	};
	if (rank != root && collective->source == SOURCE_ROOT)
		layout->in_count = 0;
	if (rank != root && collective->to_root)
		layout->pieces = 0;
	for (int piece = 0; piece < layout->pieces; piece++) {
		int source = piece_source(collective, piece, rank, size, root);

		layout->piece_sources[piece] = source;
		layout->piece_counts[piece] = run_length(collective, count, source, rank, size);
		layout->piece_origins[piece] = run_start(collective, count, source, rank, size);
	}
	for (int to = 0; to < size; to++)
		layout->sent_counts[to] = run_length(collective, count, rank, to, size);
}

void
layout_free(struct layout *layout)
{
	free(layout->piece_counts);
	free(layout->piece_origins);
	free(layout->piece_sources);
	free(layout->sent_counts);
}
