/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One end of `smlctl ping`: probes between two daemons outside any group. The control thread owns
 * the memory, and lends it to lcore 0 by posting `message`, which comes back when the echo is over.
 */
#pragma once

#include "core/lcores.h"

#include <sys/queue.h>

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
	uint64_t rtt_min_ns, rtt_max_ns, rtt_sum_ns;
	uint64_t elapsed_ns; /* from the first probe to the last answer */
};

struct echo {
	struct lcore_message message;
	uint64_t id; /* random; stands where packets have their group */
	struct neighbour *neighbour;
	uint16_t udp_port;
	uint32_t max_bytes; /* the largest UDP payload that this daemon can send */
	struct echo_plan plan;
	_Atomic bool cancelled;

	/* Written by the lcore. */
	struct echo_result result;
	LIST_ENTRY(echo) running;
	uint32_t settled; /* probes below this number were answered or given up */
	uint64_t started_ns, next_probe_ns, last_probe_ns;
};
