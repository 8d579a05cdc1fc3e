/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Runs one job on real lanes in virtual time; the network, the lcores, the control threads and the
 * ranks are models. Nobody polls without having been woken, so a lost wake-up is a hang.
 */
#pragma once

#include "buffers.h"
#include "events.h"
#include "ipc/clock.h"
#include "proto/lane.h"

#include <sys/queue.h>

#define PATH_TIMEOUT_NS (3 * NS_PER_S)

struct frame {
	struct packet packet;
	STAILQ_ENTRY(frame) entry;
	uint8_t data[];
};

/* An lcore with one lane. */
struct worker {
	struct node *node;
	struct lane *lane; /* NULL before the node starts and after it stops */
	struct lane_setup setup;
	struct lane_stats stats;
	STAILQ_HEAD(, frame) inbox;
	uint32_t held; /* packets that the lane owns */
	uint32_t reserved;
	uint32_t pool_left; /* in this turn */
	uint64_t timer_ns;
	bool scheduled;
	bool proved;
};

struct node {
	struct sim *sim;
	struct group_layout *layout;
	struct worker *workers;
	struct rank_memory *memory;
	uint32_t ranks_left;
	uint32_t hosts_closed;
	bool stopped;
	uint64_t sending_until_ns;
	uint64_t receiving_until_ns;
};

struct rank {
	struct sim *sim;
	struct node *node;
	uint32_t number;
	struct ipc_rings *rings;
	struct heap heap;
	struct job *jobs; /* in the order of posting */
	uint32_t job_count;
	uint32_t oldest; /* unfinished */
	uint32_t posted;
	uint64_t resume_ns; /* no posting before this */
	bool slot_used[IPC_TRANSFERS];
	bool scheduled;
	bool gone;
};

struct totals {
	uint64_t runs[TROUBLE_COUNT];
	uint64_t most_hosts;
	uint64_t operations; /* finished and checked, on each rank */
	uint64_t packets;
	uint64_t retransmits;
};

struct sim {
	uint64_t random;
	bool verbose;
	struct totals *totals;
	struct events events;
	struct scenario scenario;
	struct workload workload;
	struct node *nodes;
	struct rank *ranks;

	uint32_t lanes_proved;
	uint32_t nodes_stopped;
	uint64_t last_work_ns; /* of any lane, or the last posting */
	uint32_t strike_op;    /* trouble from outside begins about when this is posted */
	bool cut;	       /* the outage or partition is on */
	bool failed;
};

/* sim.c. A broken rule ends the process. */
void sim_run(uint64_t seed, uint32_t max_hosts, bool verbose, struct totals *totals);
_Noreturn void sim_broken(struct sim *sim, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
void sim_trace(struct sim *sim, const char *format, ...) __attribute__((format(printf, 2, 3)));
uint64_t sim_pause_ns(struct sim *sim);

/* network.c */
struct lane_io network_io(struct worker *worker);

/* worker.c */
void worker_start(struct worker *worker);
void worker_stop(struct worker *worker);
void worker_wake(struct worker *worker);

/* control.c */
void control_start(struct sim *sim);
void control_note_proved(struct sim *sim);
void control_note_posted(struct sim *sim, uint32_t op);
void control_note_fault(struct node *node, const struct fault *fault);
void control_note_idle(struct node *node);
void control_leave(struct rank *rank);

/* rank.c */
void rank_create(struct sim *sim, uint32_t number);
void rank_wake(struct rank *rank);
void rank_destroy(struct rank *rank);
void rank_print(const struct rank *rank, FILE *out);
