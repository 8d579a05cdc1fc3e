/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/congestion/delay.h"

#include "util/util.h"

#define LEAST_PERIOD_NS (30 * NS_PER_S) /* so that a longer route is learnt */
/* A sample so far below the first few shows that those timed a stall or a lost acknowledgement. */
#define MISLED_DIVISOR 16
#define FIRST_SAMPLES 8
#define MIN_ACK_DELAY_NS (100 * NS_PER_US)
#define MAX_ACK_DELAY_NS (4 * NS_PER_MS)
#define FIRST_TIMEOUT_NS (20 * NS_PER_MS)
#define REACTION_NS (10 * NS_PER_US)
#define GAP_PACKETS 3
#define MAX_REORDERING 8
#define ORDERLY_ROUND_TRIPS 32

void
delay_sample_rtt(struct delay *delay, uint64_t sent_ns, uint64_t now_ns)
{
	uint64_t rtt_ns = MAX(now_ns - sent_ns, 1);

	if (delay->rtt_ns == 0 ||
	    (delay->samples < FIRST_SAMPLES && rtt_ns < delay->least_ns / MISLED_DIVISOR)) {
		*delay = (struct delay){rtt_ns, .least_ns = rtt_ns, .next_least_ns = rtt_ns,
					.period_ns = now_ns, .is_new = true};
	} else if (now_ns - delay->period_ns >= LEAST_PERIOD_NS) {
		delay->least_ns = delay->next_least_ns;
		delay->next_least_ns = rtt_ns;
		delay->period_ns = now_ns;
	}
	delay->least_ns = MIN(delay->least_ns, rtt_ns);
	delay->next_least_ns = MIN(delay->next_least_ns, rtt_ns);
	delay->latest_ns = rtt_ns;
	delay->samples++;
	delay->deviation_ns = (3 * delay->deviation_ns + MAX(delay->rtt_ns, rtt_ns) -
			       MIN(delay->rtt_ns, rtt_ns)) /
			      4;
	delay->rtt_ns = (7 * delay->rtt_ns + rtt_ns) / 8;
	if (delay->reordering > 0 &&
	    now_ns > delay->reordered_ns + ORDERLY_ROUND_TRIPS * delay->rtt_ns) {
		delay->reordering--;
		delay->reordered_ns = now_ns;
	}
}

uint64_t
delay_queueing_ns(struct delay *delay, uint64_t sent_ns, uint32_t arrival_stamp)
{
	uint64_t both_ways_ns = delay->latest_ns - delay->least_ns;
	uint32_t transit = arrival_stamp - (uint32_t)(sent_ns >> STAMP_SHIFT);
	int64_t stamps;

	if (arrival_stamp == 0) {
		return both_ways_ns;
	}
	/* One way cannot take longer than both. That bound also follows the clocks' drift. */
	stamps = CLAMP((int32_t)(transit - delay->least_transit), 0,
		       (int64_t)(both_ways_ns >> STAMP_SHIFT));
	delay->least_transit = transit - (uint32_t)stamps;
	return (uint64_t)stamps << STAMP_SHIFT;
}

void
delay_note_reordering(struct delay *delay, bool needless, uint64_t now_ns)
{
	delay->reordering = CLAMP(delay->reordering + needless, 1, MAX_REORDERING);
	delay->reordered_ns = now_ns;
}

uint64_t
delay_loss_time(const struct delay *delay, uint64_t sent_ns, uint32_t gap)
{
	uint64_t rtt_ns = delay->latest_ns;

	if (delay->reordering == 0 && gap >= GAP_PACKETS) {
		return sent_ns;
	}
	return sent_ns + rtt_ns + rtt_ns * (1 + 2 * delay->reordering) / 8;
}

/* On a slow path, an acknowledgement for every packet would take a twentieth of the link. */
uint64_t
delay_ack_ns(const struct delay *delay, bool urgent)
{
	uint64_t wait_ns = CLAMP(delay->rtt_ns / 8, MIN_ACK_DELAY_NS, MAX_ACK_DELAY_NS);

	return urgent ? (wait_ns - MIN_ACK_DELAY_NS) / 2 : wait_ns;
}

/* A timeout costs one small ping and resends nothing, so erring early is cheap. */
uint64_t
delay_timeout_ns(const struct delay *delay, bool urgent, uint32_t pings, uint64_t most_ns)
{
	uint64_t first_ns = delay->rtt_ns == 0
				    ? FIRST_TIMEOUT_NS
				    : delay->rtt_ns + 2 * delay->deviation_ns +
					      2 * delay_ack_ns(delay, urgent) + REACTION_NS;

	/* One long stall must not slow the pings after it, so the least round trip is the bound. */
	return MIN(first_ns << MIN(pings, 16), most_ns + (pings == 0 ? 2 * delay->least_ns : 0));
}
