/* SPDX-License-Identifier: Apache-2.0 */
/* A lane's insides, shared by the files that implement it. */
#pragma once

#include "proto/lane.h"
#include "proto/link.h"
#include "proto/member.h"
#include "proto/route.h"
#include "proto/switchml_lane.h"
#include "reduce/reduce.h"

#define LANE_OPS 64 /* collectives that a lane works on at once */

/* A collective that every local rank has posted. */
struct op {
	struct call call;
	enum pattern pattern;
	uint32_t number;
	uint32_t signature;
	uint32_t block_span; /* bytes of a row in one block */
	uint32_t end_column;
	bool in_place;	   /* an all-reduce, on every local rank */
	bool bypass_cache; /* for the output */
	bool on_switch;	   /* a switch sums it, so it has no data columns */
	uint64_t agreed_ns;
	struct posting *postings; /* by member */
};

/* A role's next step. */
struct cursor {
	uint32_t op;
	uint32_t column;
	uint32_t step;
};

struct transfers;

struct lane {
	struct lane_setup setup;
	const struct group_layout *layout;
	struct link_set set;
	struct link *links; /* by node */
	uint32_t proved_links;
	uint32_t poll_blocks; /* for each role in one poll */

	struct member *members;
	uint32_t member_count;

	/* Collectives from `finished` up to `admitted` are in ops[], by number % LANE_OPS. */
	struct op ops[LANE_OPS];
	uint32_t finished;
	uint32_t admitted;
	struct cursor cursors[ROLE_COUNT];
	struct loans loans;
	uint64_t position;    /* as the ranks last saw it */
	uint64_t progress_ns; /* when a collective last moved, or the wait for one began */
	uint64_t last_finish_ns;
	bool waiting; /* some local rank has an unfinished collective */

	struct transfers *transfers;
	struct switchml_lane *switchml; /* NULL unless the lane runs a SwitchML thread */

	bool *departed;	       /* by rank */
	uint32_t first_absent; /* the rank that departed at the earliest collective */
	uint32_t absent_from;  /* that collective */
	uint64_t departure_ns; /* when the first notice came; NEVER before */

	uint64_t watch_ns; /* when to look for timeouts */
	bool halted;
	struct fault fault;

	/* Working space for one block. */
	const void **partials; /* by host */
	uint8_t **inputs;      /* by member, like outputs */
	uint8_t **outputs;
	uint8_t *scratch;
};

static inline struct op *
lane_op(struct lane *lane, uint32_t number)
{
	return &lane->ops[number % LANE_OPS];
}

/* NULL if the rank is on another host. */
static inline struct member *
lane_member(struct lane *lane, uint32_t rank)
{
	const struct group_layout *layout = lane->layout;

	return layout->host_of_rank[rank] == layout->self
		       ? &lane->members[layout->index_of_rank[rank]]
		       : NULL;
}

static inline struct posting *
op_posting(const struct lane *lane, const struct op *op, const struct member *member)
{
	return &op->postings[member - lane->members];
}

/* collective.c: admits collectives, walks their steps and reports progress to the ranks. */
void collectives_init(struct lane *lane);
bool collectives_poll(struct lane *lane);

/* agreement.c and block.c: one step each. False if it must wait, or if the lane has halted. */
bool agreement_step(struct lane *lane, struct op *op, uint32_t column, enum role role,
		    const struct route *route);
bool block_step(struct lane *lane, struct op *op, uint32_t column, enum role role,
		const struct route *route);

/* block.c: on an aggregator, which learns what to do from the records themselves. */
bool block_aggregate(struct lane *lane);

/* transfer.c */
struct transfers *transfers_create(const struct lane *lane);
void transfers_destroy(struct transfers *transfers);
bool transfers_poll(struct lane *lane);
bool transfers_pending(const struct lane *lane);
bool transfers_involve(const struct lane *lane, const struct member *member);
void transfers_watch(struct lane *lane);

/* fault.c: each halts the lane. The first fault stands. */
void lane_fail(struct lane *lane, enum fault_kind kind, int code, const char *format, ...)
	__attribute__((format(printf, 4, 5)));
void lane_fail_mismatch(struct lane *lane, uint32_t op, uint32_t rank, const struct call *call,
			uint32_t other_rank, const struct call *other_call);
void lane_fail_path(struct lane *lane, const struct link *link);
void lane_fail_gone(struct lane *lane, uint32_t absent_rank, const struct call *call);
void lane_fail_offence(struct lane *lane, const struct member *member);
