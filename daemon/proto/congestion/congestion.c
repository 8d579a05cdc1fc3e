/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/congestion/congestion.h"

#include "plan/layout.h"
#include "util/util.h"

#define FIRST_WINDOW_PACKETS 10
#define MAX_PACKET_GAP_NS (50 * NS_PER_MS)
#define MAX_TRAIN_BYTES (64 * KIB) /* one large frame */
#define TRAIN_NS NS_PER_MS
#define MAX_TRAIN_FLOWS 4
#define SHORT_TRAIN_NS (100 * NS_PER_US) /* once queues have proved short */
#define LATE_TIMER_NS (200 * NS_PER_US)	 /* sending catches up on this at least */

#define MAX_UNPACED_NS (40 * NS_PER_MS)

/* The longer queue covers a busy host's stalls. Once packets are lost, it may not fit. */
#define QUEUE_NS (4 * NS_PER_MS)
#define SHORT_QUEUE_NS (80 * NS_PER_US)
#define LOSSY_NS (4 * NS_PER_S)

/* A full queue drops many packets of a round; a bad cable drops one here and there. */
#define HEAVY_LOSSES 3
#define HEAVY_LOSS_DIVISOR 16
#define LOSS_SAMPLE_PACKETS 64

/*
 * Each of many flows has too few packets to tell a burst from a full path, and the slowest holds up
 * the collective. So below twice its share of the link, a rate falls only in small steps.
 */
#define MANY_FLOWS_CUT_DIVISOR 16

/* Growth starts at 1/64 of the rate a round, and doubles with each quiet one. */
#define DOUBLING_ROUNDS 6

#define PAUSE_ROUNDS 2
#define PAUSES_PER_DRAIN 4
#define PAUSE_MEMORY (63.0 / 64)
#define LEAST_SHARE (1.0 / 4) /* that a pause can tell from none */

void
congestion_init(struct congestion *congestion, uint32_t packet_bytes)
{
	*congestion = (struct congestion){
		.packet_bytes = packet_bytes,
		.window = (uint64_t)FIRST_WINDOW_PACKETS * packet_bytes,
		.unpaced = UINT64_MAX,
		.train_bytes = MAX_TRAIN_BYTES,
		.quiet_rounds = DOUBLING_ROUNDS,
	};
}

void
congestion_resume(struct congestion *congestion, uint64_t now_ns)
{
	congestion->next_send_ns =
		MAX(congestion->next_send_ns, now_ns - MIN(LATE_TIMER_NS, now_ns));
	/* A round that spans idle time would measure the application. */
	if (congestion->in_flight == 0 && congestion->next_send_ns < now_ns) {
		congestion->round.start_ns = 0;
		congestion->pause_ns = 0;
	}
}

uint64_t
congestion_send_time(struct congestion *congestion, uint64_t now_ns)
{
	uint64_t due_ns =
		congestion->in_flight < congestion->unpaced ? now_ns : congestion->next_send_ns;

	due_ns = congestion_has_room(congestion) ? due_ns : NEVER;
	if (due_ns > now_ns) {
		congestion->round.blocked_by = LIMIT_RAMP;
	}
	return due_ns;
}

uint32_t
congestion_train_bytes(const struct congestion *congestion)
{
	/* A train leaves the queue at the bottleneck's rate, of which this flow has only a part. */
	uint64_t train_ns = congestion->short_queues
				    ? SHORT_TRAIN_NS
				    : TRAIN_NS * CLAMP(congestion->flows, 1, MAX_TRAIN_FLOWS);
	double bytes = congestion->in_flight < congestion->unpaced
			       ? MAX_TRAIN_BYTES
			       : congestion->rate * (double)train_ns;

	return (uint32_t)MIN(bytes, congestion->train_bytes);
}

uint32_t
congestion_on_send(struct congestion *congestion, uint32_t bytes, uint64_t now_ns)
{
	if (congestion->in_flight >= congestion->unpaced) {
		uint64_t late_ns = MAX(LATE_TIMER_NS, congestion->delay.rtt_ns /
							      (congestion->short_queues ? 3 : 1));
		uint64_t gap_ns = (uint64_t)(bytes / congestion->rate);
		uint64_t repaid_ns = MIN(congestion->owed_ns, gap_ns / 3);

		congestion->owed_ns -= repaid_ns;
		congestion->next_send_ns =
			MAX(congestion->next_send_ns, now_ns - MIN(late_ns, now_ns)) + gap_ns -
			repaid_ns;
	}
	return congestion->sent_bytes += bytes;
}

void
congestion_on_ack(struct congestion *congestion, const struct flight *flight)
{
	congestion->round.bytes += flight->bytes;
	congestion->round.packets++;
	congestion->settled += flight->sent_ns >= congestion->cut_ns;
}

void
congestion_on_loss(struct congestion *congestion, const struct flight *flight, uint64_t now_ns)
{
	congestion->lossy_until_ns = now_ns + LOSSY_NS;
	congestion->settled += flight->sent_ns >= congestion->cut_ns;
	congestion->lost += flight->sent_ns >= congestion->cut_ns;
}

void
congestion_on_reordering(struct congestion *congestion, bool needless, uint64_t now_ns)
{
	delay_note_reordering(&congestion->delay, needless, now_ns);
	if (needless) {
		congestion->lossy_until_ns = 0;
		congestion->lost -= congestion->lost > 0;
	}
}

static void
slow_down(struct congestion *congestion, double rate, enum path_limit limit)
{
	if (congestion->flows >= GROUP_LARGE_NODES) {
		double share = MIN(congestion->rate, 2 * congestion->link_rate / congestion->flows);

		rate = MAX(rate, share * (1 - 1.0 / MANY_FLOWS_CUT_DIVISOR));
	}
	congestion->rate = MAX(rate, congestion->rate / 2);
	congestion->limit = limit;
	congestion->quiet_rounds = 0;
}

/* Takes from the rate the part that was lost, if that is too much to be chance. */
static void
answer_losses(struct congestion *congestion, uint64_t now_ns)
{
	double packets =
		congestion->rate * (double)congestion->delay.rtt_ns / congestion->packet_bytes;
	uint32_t lost = congestion->lost, settled = congestion->settled;

	if (settled >= MIN(packets, 4 * LOSS_SAMPLE_PACKETS) && lost >= HEAVY_LOSSES &&
	    lost * HEAVY_LOSS_DIVISOR >= settled) {
		slow_down(congestion, congestion->rate * (1 - (double)lost / settled), LIMIT_LOSS);
		congestion->cut_ns = now_ns;
	} else if (settled < MAX(packets, LOSS_SAMPLE_PACKETS)) {
		return;
	}
	if (lost >= HEAVY_LOSSES && lost * 2 * HEAVY_LOSS_DIVISOR >= settled) {
		congestion->train_bytes /= 4;
	} else if (lost == 0) {
		congestion->train_bytes = MIN(
			congestion->train_bytes + congestion->packet_bytes / 4, MAX_TRAIN_BYTES);
	}
	congestion->lost = congestion->settled = 0;
}

static void
speed_up(struct congestion *congestion, double most)
{
	double rate = congestion->rate;
	double step =
		MAX(rate * (1 << congestion->quiet_rounds) / (1 << DOUBLING_ROUNDS),
		    MIN(congestion->packet_bytes / (double)congestion->delay.rtt_ns, rate / 16));

	congestion->rate = MAX(rate, MIN(rate + step, most));
	if (congestion->quiet_rounds < DOUBLING_ROUNDS &&
	    congestion->lost * 2 * HEAVY_LOSS_DIVISOR <
		    congestion->settled + 2 * HEAVY_LOSS_DIVISOR) {
		congestion->quiet_rounds++;
	}
}

/* What gives this daemon's flows half the bottleneck. 0 while that is unknown. */
static double
fair_rate(const struct congestion *congestion, double delivered)
{
	double capacity = MIN(delivered / LEAST_SHARE, congestion->link_rate);

	if (congestion->withheld_bytes < capacity * congestion->drained_ns) {
		capacity = congestion->withheld_bytes / congestion->drained_ns;
	}
	return congestion->withheld_bytes > 0 ? capacity / (2 * congestion->flows) : 0;
}

/*
 * Some of the queue stays, so the bottleneck is never idle, and the sender catches up afterwards.
 * Losses may mean that a full queue has stood from the start, unseen. Some pauses are then longer,
 * to show it.
 */
static void
start_pause(struct congestion *congestion, bool lossy, uint64_t now_ns)
{
	uint64_t length_ns = congestion->standing_ns * 3 / 4;

	if (++congestion->rounds_since_pause < PAUSE_ROUNDS || congestion->pause_ns != 0 ||
	    congestion->owed_ns != 0 || congestion->in_flight < congestion->unpaced) {
		return;
	}
	congestion->rounds_since_pause = 0;
	if (lossy && ++congestion->pauses % PAUSES_PER_DRAIN == 0) {
		length_ns = MIN(3 * congestion->standing_ns, congestion->delay.rtt_ns / 2);
	} else {
		congestion->pause_ns = now_ns;
	}
	congestion->owed_ns = length_ns;
	congestion->next_send_ns = MAX(congestion->next_send_ns, now_ns) + length_ns;
}

/* Compares the last packet before a pause with the first after it. */
static void
finish_pause(struct congestion *congestion, const struct flight *after, uint64_t queueing_ns)
{
	uint64_t gap_ns = after->sent_ns - congestion->sampled.sent_ns;
	double withheld = congestion->delivered * (double)gap_ns -
			  (after->offset - congestion->sampled.offset);
	double drained_ns = (double)congestion->queueing_ns - (double)queueing_ns;

	congestion->pause_ns = 0;
	/* Other traffic comes in bursts, so single samples scatter widely, and all must count. */
	if (withheld > 0) {
		congestion->withheld_bytes = congestion->withheld_bytes * PAUSE_MEMORY + withheld;
		congestion->drained_ns = congestion->drained_ns * PAUSE_MEMORY + drained_ns;
	}
}

/* Stalls of either host look like queueing that comes and goes, and must not lower the rate. */
static double
queue_target_ns(const struct congestion *congestion, double delivered)
{
	double noise_ns = (double)congestion->noise_ns,
	       packet_ns = congestion->packet_bytes / delivered;

	return congestion->short_queues ? SHORT_QUEUE_NS + MAX(noise_ns, packet_ns)
					: QUEUE_NS + MAX(4 * noise_ns, packet_ns);
}

/* Delivery lags a round behind. A NIC's speed is only a hint, since virtual ones exceed it. */
static double
growth_limit(const struct congestion *congestion)
{
	return CLAMP(congestion->link_rate, 1.25 * congestion->delivered,
		     3 * congestion->delivered);
}

/* After a round that had enough to send. */
static void
adjust_rate(struct congestion *congestion, uint64_t now_ns)
{
	const struct round *round = &congestion->round;
	bool lossy = now_ns < congestion->lossy_until_ns;
	double rtt_ns = (double)congestion->delay.rtt_ns,
	       standing_ns = (double)congestion->standing_ns;
	/* A stall lowers one round's delivery. The queue shows how far the rate can be too high. */
	double delivered = MAX(MAX(congestion->delivered, congestion->delivered_before),
			       congestion->rate * (1 - 2 * standing_ns / rtt_ns));
	double fair = fair_rate(congestion, delivered);
	double target_ns = queue_target_ns(congestion, delivered);
	double rate = delivered * (1 - (standing_ns - target_ns) / (3 * MAX(rtt_ns, target_ns)));

	if (round->marks > 0) {
		congestion->marked_until_ns = now_ns + LOSSY_NS;
		rate = MIN(rate,
			   delivered * (1 - MIN((double)round->marks / round->packets, 1) / 8));
	} else if (standing_ns < target_ns) {
		congestion->quiet_rounds =
			2 * standing_ns > target_ns ? 0 : congestion->quiet_rounds;
		speed_up(congestion,
			 round->blocked_by == LIMIT_RAMP ? growth_limit(congestion) : 0);
		congestion->rate = MAX(congestion->rate, congestion->plateau);
		congestion->plateau = 0;
		return;
	}
	congestion->plateau = round->marks == 0 && rate >= fair ? congestion->delivered : 0;
	if (rate >= fair) {
		slow_down(congestion, rate, round->marks > 0 ? LIMIT_ECN : LIMIT_BANDWIDTH);
	} else if (congestion->rate >= fair) {
		slow_down(congestion, fair, LIMIT_COMPETITION);
	} else {
		speed_up(congestion, fair);
		congestion->limit = LIMIT_COMPETITION;
	}
	/* The other flow may be taking all the losses. */
	if (lossy && rate < fair) {
		congestion->lossy_until_ns = now_ns + LOSSY_NS;
	}
	start_pause(congestion, lossy, now_ns);
}

bool
congestion_queue_stands(const struct congestion *congestion)
{
	return congestion->standing_ns >= QUEUE_NS / 2;
}

static void
end_round(struct congestion *congestion, uint64_t arrival_ns, uint64_t now_ns)
{
	struct round *round = &congestion->round;
	/* Timed at the receiver, so that queues on the way back do not matter. */
	double delivered =
		(double)round->bytes / (double)MAX((int64_t)(arrival_ns - round->arrival_ns),
						   (int64_t)congestion->delay.least_ns);

	if (round->blocked_by != LIMIT_SENDER) {
		congestion->delivered_before = congestion->delivered;
		congestion->delivered = delivered;
		adjust_rate(congestion, now_ns);
	} else if (delivered > congestion->delivered) {
		congestion->delivered = delivered;
	}
	/* A cause of congestion stands while the rate is still feeling for it. */
	if (congestion->limit < LIMIT_BANDWIDTH ||
	    (congestion->quiet_rounds == DOUBLING_ROUNDS &&
	     congestion->limit != LIMIT_COMPETITION) ||
	    (round->blocked_by != LIMIT_RAMP && round->blocked_by != LIMIT_SENDER)) {
		congestion->limit = round->blocked_by;
	}
	/* More credit would only lengthen the queue. */
	if (congestion->limit == LIMIT_RECEIVER && congestion_queue_stands(congestion)) {
		congestion->limit = LIMIT_BANDWIDTH;
	}
	*round = (struct round){.start_ns = now_ns, .arrival_ns = arrival_ns};
}

static void
set_window(struct congestion *congestion)
{
	const struct delay *delay = &congestion->delay;
	bool calm = delay->least_ns < SHORT_PATH_NS && !congestion->short_queues;
	double most = MAX(congestion->rate, congestion->delivered_before) * MAX_UNPACED_NS;

	congestion->rate =
		MAX(congestion->rate, (double)congestion->packet_bytes / MAX_PACKET_GAP_NS);
	congestion->unpaced = calm ? (uint64_t)MIN(congestion->floor_bytes, most) : 0;
	congestion->window = (uint64_t)(2 * congestion->rate *
					(double)(delay->rtt_ns + delay_ack_ns(delay, false))) +
			     UINT64_C(2) * congestion->packet_bytes;
	congestion->window = MAX(congestion->window, congestion->unpaced);
}

void
congestion_on_sample(struct congestion *congestion, const struct flight *flight,
		     uint64_t queueing_ns, uint64_t now_ns)
{
	struct round *round = &congestion->round;
	uint64_t beyond_nic_ns;

	if (congestion->delay.is_new) {
		congestion->delay.is_new = false;
		congestion->rate = MAX(congestion->rate, 2.0 * FIRST_WINDOW_PACKETS *
								 congestion->packet_bytes /
								 (double)congestion->delay.rtt_ns);
	}
	if (congestion->pause_ns != 0 && flight->sent_ns > congestion->pause_ns) {
		finish_pause(congestion, flight, queueing_ns);
	}
	/* A queue moves little between two samples, but for a pause or a stall. */
	if (round->start_ns != 0 && congestion->owed_ns == 0) {
		uint64_t step_ns = MAX(queueing_ns, congestion->queueing_ns) -
				   MIN(queueing_ns, congestion->queueing_ns);

		congestion->noise_ns = (15 * congestion->noise_ns + step_ns) / 16;
	}
	congestion->sampled = *flight;
	congestion->queueing_ns = queueing_ns;
	beyond_nic_ns = queueing_ns - MIN(flight->nic_ns, queueing_ns);
	congestion->standing_ns =
		MIN(beyond_nic_ns, (3 * congestion->standing_ns + beyond_nic_ns) / 4);
	congestion->short_queues =
		now_ns < congestion->lossy_until_ns || now_ns < congestion->marked_until_ns;
	answer_losses(congestion, now_ns);
	if (round->start_ns == 0) {
		*round = (struct round){now_ns, flight->sent_ns + queueing_ns,
					.blocked_by = round->blocked_by};
	} else if (flight->sent_ns >= round->start_ns && round->packets >= 2) {
		end_round(congestion, flight->sent_ns + queueing_ns, now_ns);
	}
	set_window(congestion);
}

uint64_t
congestion_wanted_bytes(const struct congestion *congestion, uint64_t now_ns)
{
	/* Credit that only fills a receiver's own queue spoils its caches, so that is left out. */
	bool needs_queue =
		now_ns < congestion->lossy_until_ns || congestion->limit == LIMIT_COMPETITION;
	double rate = MIN(congestion->rate, 2 * congestion->delivered);

	return (uint64_t)(4 * rate *
			  (double)(needs_queue ? congestion->delay.rtt_ns
					       : congestion->delay.least_ns));
}
