/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/congestion.h"

#include "core/util.h"
#include "ipc/units.h"

#define MIN_WINDOW 2
#define MIN_ROUND_PACKETS 32
#define GAP_PACKETS 3
#define MAX_REORDERING 8
#define ORDERLY_ROUNDS 16
#define FIRST_TIMEOUT_NS NS_PER_MS
#define MAX_TIMEOUT_NS (50 * NS_PER_MS)

void
congestion_init(struct congestion *congestion, uint32_t max_window, uint32_t first_number)
{
	*congestion = (struct congestion){
		.window = max_window,
		.max_window = max_window,
		.round_start = first_number,
	};
}

void
congestion_sample_rtt(struct congestion *congestion, uint64_t rtt_ns)
{
	uint64_t smoothed = congestion->rtt_ns > 0 ? congestion->rtt_ns : rtt_ns;
	uint64_t deviation = MAX(smoothed, rtt_ns) - MIN(smoothed, rtt_ns);

	congestion->latest_rtt_ns = rtt_ns;
	congestion->rtt_deviation_ns = (3 * congestion->rtt_deviation_ns + deviation) / 4;
	congestion->rtt_ns = (7 * smoothed + rtt_ns) / 8;
}

static uint32_t
round_packets(const struct congestion *congestion)
{
	return MAX(congestion->window, MIN_ROUND_PACKETS);
}

static void
start_round(struct congestion *congestion, uint32_t number)
{
	congestion->round_start = number;
	congestion->round_losses = 0;
	if (congestion->reordering > 0 && ++congestion->orderly_rounds >= ORDERLY_ROUNDS) {
		congestion->reordering--;
		congestion->orderly_rounds = 0;
	}
}

void
congestion_on_ack(struct congestion *congestion, uint32_t number)
{
	if ((int32_t)(number - congestion->round_start) >= (int32_t)round_packets(congestion)) {
		start_round(congestion, number);
	}
	if (congestion->round_losses <= 1 && congestion->window < congestion->max_window &&
	    ++congestion->acked_since_growth >= congestion->window) {
		congestion->window++;
		congestion->acked_since_growth = 0;
	}
}

/* A full queue drops many packets of a round; a bad cable drops one here and there. */
void
congestion_on_loss(struct congestion *congestion, uint32_t number, uint32_t next_number)
{
	if ((int32_t)(number - congestion->round_start) < 0 ||
	    ++congestion->round_losses < MAX(3, round_packets(congestion) / 16)) {
		return;
	}
	congestion->window = MAX(congestion->window * 2 / 3, MIN_WINDOW);
	congestion->acked_since_growth = 0;
	start_round(congestion, next_number);
}

void
congestion_on_reordering(struct congestion *congestion)
{
	congestion->reordering = MIN(congestion->reordering + 1, MAX_REORDERING);
	congestion->orderly_rounds = 0;
}

uint64_t
congestion_loss_time(const struct congestion *congestion, uint64_t sent_ns, uint32_t gap)
{
	uint64_t rtt_ns = congestion->latest_rtt_ns;

	if (congestion->reordering == 0 && gap >= GAP_PACKETS) {
		return sent_ns;
	}
	return sent_ns +
	       MIN(rtt_ns + rtt_ns * (1 + 2 * congestion->reordering) / 8, MAX_TIMEOUT_NS);
}

/* A timeout costs one small ping and resends nothing, so erring early is cheap. */
uint64_t
congestion_timeout_ns(const struct congestion *congestion, uint32_t pings)
{
	uint64_t first_ns =
		congestion->rtt_ns == 0
			? FIRST_TIMEOUT_NS
			: congestion->rtt_ns + 2 * congestion->rtt_deviation_ns + 2 * ACK_DELAY_NS;

	return MIN(first_ns << MIN(pings, 10), MAX_TIMEOUT_NS);
}
