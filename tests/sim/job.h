/* SPDX-License-Identifier: Apache-2.0 */
/* A group's ranks as client processes: they join, run a workload, check each result, and leave. */
#pragma once

#include "buffers.h"
#include "cluster.h"

#define MEMBERS_PER_PROCESS 2 /* of a group, and of its survivors */
#define NO_RANK UINT32_MAX

/* A client of one daemon. */
struct process {
	struct client client;
	struct daemon *daemon;
	uint8_t *heap;
	struct rank *members[MEMBERS_PER_PROCESS];
	uint32_t member_count;
};

enum phase {
	PHASE_UNSTARTED,
	PHASE_JOINING,
	PHASE_WORKING,
	PHASE_SHRINKING,
	/* From here on, the rank does nothing more by itself. */
	PHASE_FINISHED,
	PHASE_FAILED, /* see `error`; if it had joined, it is still a member */
	PHASE_SHRUNK, /* `join` now says how to rejoin */
	PHASE_GONE,   /* it exited or left early, or its daemon died */
};

struct rank {
	struct job *job;
	struct node *node;
	uint32_t number;
	struct ipc_join join;
	enum phase phase;
	struct error error;
	uint64_t settled_ns; /* when it reached its phase */

	struct process *process;
	uint32_t member;	 /* its number in the process */
	struct ipc_rings *rings; /* NULL before it has joined, and once no lane may touch it */
	uint32_t lanes;
	uint32_t features; /* the group's IPC_FEATURES */
	uint32_t first_lane;
	struct arena arena;

	struct task *tasks; /* in the order of posting */
	uint32_t task_count;
	uint32_t oldest; /* unfinished */
	uint32_t posted;
	uint64_t resume_ns; /* a late culprit posts nothing before this */
	bool slot_used[IPC_TRANSFERS];
	bool scheduled;
};

struct job {
	struct cluster *cluster;
	struct group_layout *layout; /* of the hosts alone */
	struct workload workload;
	struct rank *ranks;
	uint32_t size;
	uint32_t unsettled; /* ranks that have started, and still act by themselves */
	uint32_t newest_op; /* that any rank has posted, or NO_OP */
	uint64_t results;   /* checked */
};

/* ---- job.c. Jobs live until the process ends. ---- */

/* Rank r is on node placement[r], and all meet at rank 0's. The caller chooses the workload. */
struct job *job_create(struct cluster *cluster, const char *name, const uint16_t *placement,
		       uint32_t size);
void job_set_timeout(struct job *job, int32_t timeout_ms);

/* Starts the ranks that have not started. */
void job_start(struct job *job);

/* Until some rank has posted this op, or all have settled. */
void job_run_to(struct job *job, uint32_t op);

/* Until so many more packets have been sent, but for at most a second. */
void job_run_packets(struct job *job, uint64_t packets);

/* Until no rank acts any more, but for a stuck culprit and those of a frozen daemon. */
void job_run(struct job *job);

/* Starts and runs it, and breaks a rule unless every rank finishes. */
void job_complete(struct job *job);

/* Every failed rank asks to shrink, except the excluded one, which may be NO_RANK. */
void job_ask_to_shrink(struct job *job, uint32_t excluded_rank);

/* Asks to shrink. Returns the survivors' job, not yet started; NULL if no rank was answered. */
struct job *job_shrink(struct job *job, uint32_t excluded_rank);

/* Every process exits. */
void job_end(struct job *job);

void job_print(const struct job *job);

/* ---- process.c ---- */

void rank_start(struct rank *rank);
void rank_ask(struct rank *rank, struct ipc_request request);
void rank_exit(struct rank *rank);
void rank_set_phase(struct rank *rank, enum phase phase);

/* ---- rank.c ---- */

void rank_begin_work(struct rank *rank);
void rank_wake(struct rank *rank);

/* From now on no lane may touch its buffers. */
void rank_withdraw_memory(struct rank *rank);

void rank_print(const struct rank *rank);

static inline bool
rank_has_joined(const struct rank *rank)
{
	return rank->lanes > 0;
}
