/* SPDX-License-Identifier: Apache-2.0 */
/* A path's round trip, the time that packets spend in its queues, and the timers that follow. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define STAMP_SHIFT 8 /* a stamp is a receiver's clock in units of 256 ns, and wraps */

/* Starts zeroed. */
struct delay {
	uint64_t rtt_ns; /* smoothed; 0 before the first sample */
	uint64_t deviation_ns;
	uint64_t latest_ns;
	uint64_t samples;
	uint64_t least_ns;	/* of this period and the one before */
	uint64_t next_least_ns; /* of this period */
	uint64_t period_ns;	/* when it began */
	uint32_t least_transit; /* arrival less departure, across two clocks, in stamps */
	uint32_t reordering;	/* how often a packet was overtaken or given up too soon, lately */
	uint64_t reordered_ns;
	bool is_new; /* the estimates have started afresh; cleared by whoever acts on that */
};

void delay_sample_rtt(struct delay *delay, uint64_t sent_ns, uint64_t now_ns);

/*
 * How long the packet just sampled was queued on its way out. Without a stamp, which is 0, queues
 * on the way back count too.
 */
uint64_t delay_queueing_ns(struct delay *delay, uint64_t sent_ns, uint32_t arrival_stamp);

/* needless: a packet was given up and then arrived. Otherwise one was merely overtaken. */
void delay_note_reordering(struct delay *delay, bool needless, uint64_t now_ns);

/* When a packet counts as lost, given that the one `gap` numbers later has arrived. */
uint64_t delay_loss_time(const struct delay *delay, uint64_t sent_ns, uint32_t gap);

/* How long a receiver waits for a packet that its acknowledgement can ride on. */
uint64_t delay_ack_ns(const struct delay *delay, bool urgent);

/* How long to wait for an acknowledgement. Pings back off to most_ns, or to a round trip. */
uint64_t delay_timeout_ns(const struct delay *delay, bool urgent, uint32_t pings, uint64_t most_ns);
