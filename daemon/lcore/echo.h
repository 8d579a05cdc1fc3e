/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One end of `smlctl ping`: probes between two daemons outside any group. The control thread owns
 * the memory. One lcore uses it from when `message` is posted until that comes back.
 */
#pragma once

#include "flow/transport.h"
#include "lcore/lcores.h"
#include "plan/layout.h"
#include "proto/link/wire.h"

#include <sys/queue.h>

#define ECHO_PATTERN_OFFSETS 251

struct echo_plan {
	uint32_t count;	 /* probes to send; 0 at the end that only answers */
	uint32_t bytes;	 /* of each one's UDP payload, and of its answer's */
	uint32_t window; /* the most that may be unanswered */
	uint64_t interval_ns;
	uint64_t duration_ns; /* no probe is sent later */
	uint64_t wait_ns;     /* for an answer */
};

struct echo_result {
	bool reached; /* a small probe was answered, so the plan was carried out */
	uint32_t sent, received;
	uint32_t damaged; /* answers whose payload is not their probe's */
	uint64_t rtt_min_ns, rtt_max_ns, rtt_sum_ns;
	uint64_t elapsed_ns; /* from the first probe to the last answer */
};

struct echo {
	struct lcore_message message;
	uint64_t id;		       /* random; stands where packets have their group */
	struct transport_queue *queue; /* of that lcore */
	struct path *path;
	uint32_t lane;	    /* to which it sends */
	uint32_t max_bytes; /* the largest UDP payload that this daemon can send */
	struct echo_plan plan;
	uint64_t hold_ns; /* the answering end waits so long, and the asking lcore may sleep */
	bool compares;	  /* the answering end returns payloads; the first release does not */
	/* Random bytes, of which each payload is a part. */
	uint8_t pattern[GROUP_MAX_MTU + ECHO_PATTERN_OFFSETS];
	_Atomic bool cancelled;

	/* Written by the lcore. */
	struct echo_result result;
	LIST_ENTRY(echo) running;
	uint32_t settled; /* probes below this number were answered or given up */
	uint64_t started_ns, next_probe_ns, last_probe_ns;
	struct wire_header held; /* the answer that waits */
	uint64_t held_ns;	 /* since when; 0 if none does */
};

/* An lcore's running echoes. */
struct echo_table {
	struct mailbox *to_control;
	LIST_HEAD(, echo) all;
};

/* The caller keeps the packet, which the header starts. Returns whether it was an echo's. */
bool echoes_receive(struct echo_table *table, const struct wire_header *header, uint32_t bytes,
		    uint64_t now_ns);

/* Returns when it is next due, or NEVER. */
uint64_t echoes_poll(struct echo_table *table, uint64_t now_ns);

/* Whether the lcore must poll, as during a job, so that round trips measure the path. */
bool echoes_keep_awake(const struct echo_table *table);
