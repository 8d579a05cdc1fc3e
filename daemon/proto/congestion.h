/* SPDX-License-Identifier: Apache-2.0 */
/* One link's round-trip estimate, tolerance of reordering and congestion window. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define ACK_DELAY_NS UINT64_C(100000) /* how long a receiver waits for a packet to ride on */

struct congestion {
	uint64_t rtt_ns; /* smoothed; 0 before the first sample */
	uint64_t rtt_deviation_ns;
	uint64_t latest_rtt_ns;
	uint32_t reordering; /* how often a packet was given up too soon, lately */
	uint32_t window;     /* packets */
	uint32_t max_window;
	uint32_t acked_since_growth;
	uint32_t round_start; /* a packet number; earlier losses have been answered */
	uint32_t round_losses;
	uint32_t orderly_rounds;
};

void congestion_init(struct congestion *congestion, uint32_t max_window, uint32_t first_number);
void congestion_sample_rtt(struct congestion *congestion, uint64_t rtt_ns);
void congestion_on_ack(struct congestion *congestion, uint32_t number);
void congestion_on_loss(struct congestion *congestion, uint32_t number, uint32_t next_number);
void congestion_on_reordering(struct congestion *congestion);

/* When a packet counts as lost, given that the one `gap` numbers later has arrived. */
uint64_t congestion_loss_time(const struct congestion *congestion, uint64_t sent_ns, uint32_t gap);

/* How long to wait for an acknowledgement after `pings` unanswered pings. */
uint64_t congestion_timeout_ns(const struct congestion *congestion, uint32_t pings);
