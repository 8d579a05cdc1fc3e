/* SPDX-License-Identifier: Apache-2.0 */
/* A lane's state, shared by the engine's modules. */
#pragma once

#include "proto/engine/backlog.h"
#include "proto/engine/lane_rank.h"
#include "proto/engine/switch.h"
#include "proto/engine/tree_route.h"
#include "proto/link/link_state.h"
#include "reduce/reduce.h"

#define LANE_OPS 64 /* collectives that a lane works on at once */

/* A collective that every local rank has posted. */
struct op {
	struct call call;
	enum pattern pattern;
	uint32_t number;
	uint32_t signature;
	uint32_t block_span; /* bytes of a row in one block */
	uint32_t run;	     /* blocks */
	uint32_t end_column;
	bool in_place;	   /* an all-reduce, on every local rank */
	bool bypass_cache; /* for the output */
	bool on_switch;	   /* a switch sums it, so it has no data columns */
	uint64_t balance;  /* of an alltoallv; see agreement.h */
	uint64_t agreed_ns;
	struct posting *postings; /* by local rank */
};

/* A role's next step. */
struct cursor {
	uint32_t op;
	uint32_t column; /* the first with an unfinished step */
	uint32_t step;
	uint32_t moved; /* blocks from that column on, by this step; 0 if it is the run's last */
};

/* A column's place among all collectives. Positions wrap as the collectives' numbers do. */
static inline uint64_t
position_of(uint32_t op, uint32_t column)
{
	return (uint64_t)op << 32 | column;
}

static inline uint64_t
cursor_position(const struct cursor *cursor)
{
	return position_of(cursor->op, cursor->column);
}

static inline bool
position_before(uint64_t position, uint64_t other)
{
	return (int64_t)(position - other) < 0;
}

static inline uint64_t
position_earlier(uint64_t position, uint64_t other)
{
	return position_before(position, other) ? position : other;
}

static inline uint64_t
position_later(uint64_t position, uint64_t other)
{
	return position_before(position, other) ? other : position;
}

struct repairs;
struct takeover;
struct transfers;

struct lane {
	struct lane_setup setup;
	const struct group_layout *layout;
	struct link_set set;
	struct link *links; /* by node */
	uint32_t proved_links;
	uint32_t poll_blocks; /* of sends, or of an aggregator's sums, in one poll */

	struct lane_rank *locals;
	uint32_t local_count;

	/* Collectives from `finished` up to `admitted` are in ops[], by number % LANE_OPS. */
	struct op ops[LANE_OPS];
	uint32_t finished;
	uint32_t admitted;
	struct cursor cursors[ROLE_COUNT];
	enum role roles;				    /* how many of them this group has */
	struct zero_copy_blocks zero_copy[ROLE_REDUCE + 1]; /* by role: inputs, and results */
	uint64_t position;				    /* as the ranks last saw it */
	uint64_t progress_ns; /* when a collective last moved, or the wait for one began */
	uint64_t last_finish_ns;
	bool waiting; /* some local rank has an unfinished collective */

	struct record_pool pool;
	struct backlog
		own_queue[STREAM_TRANSFER]; /* by stream: from one of its roles to the next */
	uint32_t deepest_credit;	    /* that it has given for such records */

	struct takeover *takeover; /* NULL on an aggregator */
	struct repairs *repairs;   /* also NULL without FEATURE_TAKEOVER */
	uint64_t added;		   /* aggregators, as are the next two */
	uint64_t lost;
	uint64_t unreported; /* lost because their paths are dead */

	struct transfers *transfers;
	struct switch_thread *switch_thread; /* NULL unless the lane works with a switch */

	bool *departed;	       /* by rank */
	uint32_t first_absent; /* the rank that departed at the earliest collective */
	uint32_t absent_from;  /* that collective */
	uint64_t departure_ns; /* when the first notice came; NEVER before */

	uint64_t watch_ns; /* when to look for timeouts */
	bool halted;
	bool links_closed;
	struct fault fault;

	/* Working space for one block. */
	const void **partials; /* by host */
	uint8_t **inputs;      /* by local rank, like outputs */
	uint8_t **outputs;
	uint8_t *scratch;
	struct hop hop;
};

static inline struct op *
lane_op(struct lane *lane, uint32_t number)
{
	return &lane->ops[number % LANE_OPS];
}

/* Picks a block's owner, where owners take turns. */
static inline uint32_t
lane_turn(const struct lane *lane, uint32_t op, uint32_t column, uint32_t run)
{
	uint32_t block = column < COLUMN_DATA ? 0 : column - COLUMN_DATA;

	return op + block / (run * lane->layout->lanes) + lane->setup.index;
}

static inline bool
lane_has_lost(const struct lane *lane, uint32_t node)
{
	return lane->lost != 0 && group_is_aggregator(lane->layout, node) &&
	       (lane->lost & group_aggregator_bit(lane->layout, node)) != 0;
}

static inline const struct switch_ops *
lane_switch(const struct lane *lane)
{
	return lane->setup.with_switch->ops;
}

/* NULL if the rank is on another host. */
static inline struct lane_rank *
lane_local_rank(struct lane *lane, uint32_t rank)
{
	const struct group_layout *layout = lane->layout;

	return layout->host_of_rank[rank] == layout->self
		       ? &lane->locals[layout->index_of_rank[rank]]
		       : NULL;
}

static inline struct posting *
op_posting(const struct lane *lane, const struct op *op, const struct lane_rank *local)
{
	return &op->postings[local - lane->locals];
}
