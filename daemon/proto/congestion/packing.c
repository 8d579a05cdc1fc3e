/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/congestion/packing.h"

#include "util/util.h"

#define FIRST_WINDOW_NS (8 * NS_PER_MS)
#define WINDOW_NS (32 * NS_PER_MS)
#define SLOW_RATE 0.135	   /* about 1 Gb/s, at which packing costs a CPU next to nothing */
#define MAX_BUSY 0.6	   /* of the time, for a trial */
#define SATURATED 0.9	   /* of the time, so that the lcore may be the limit */
#define MIN_GAIN 0.95	   /* below 1, since nothing is gained until the other hosts pack too */
#define FULL 0.85	   /* of the plain rate */
#define LINK_TOLERANCE 0.1 /* by which a measured rate may miss a stated speed */
#define LOADED 0.5	/* of the lcore's share, at which the link may be what holds packets up */
#define PLAIN_DECAY 0.9 /* for each window in which nothing is packed */
#define STEADY_WINDOWS 3
#define SLOWER_WINDOWS 3
#define TRIAL_WINDOWS 8 /* after which packing has proved itself */
#define MAX_WAIT_WINDOWS 512
#define USELESS_WINDOWS 16 /* to stay off after one in which nothing shrank */
#define MAX_SKIPPED_BLOCKS 127

static void
switch_to(struct packing *packing, bool on)
{
	packing->on = on;
	packing->windows = packing->slower = 0;
}

static uint32_t
longer(uint32_t windows)
{
	return CLAMP(4 * windows, 1, MAX_WAIT_WINDOWS);
}

/* Below a faster NIC's speed, the limit may be a CPU that many programs share. */
static bool
is_slow(const struct packing *packing)
{
	return packing->plain_rate < (packing->share_rate < SLOW_RATE ? SLOW_RATE : SLOW_RATE / 3);
}

/*
 * An lcore gets more than its share while the NIC's other lcores pack. Only a virtual NIC exceeds
 * its whole speed, and it is then not the limit.
 */
static bool
loads_link(const struct packing *packing, double rate, double least_load)
{
	return rate > least_load * packing->share_rate &&
	       rate < (1 + LINK_TOLERANCE) * packing->link_rate;
}

bool
packing_link_is_loaded(const struct packing *packing)
{
	return loads_link(packing, packing->plain_rate, LOADED);
}

/*
 * An lcore that waits for its link works in small batches, and so looks busier than it need be. A
 * link holds the rate steady, where a CPU that is the limit only passes through that speed.
 */
static bool
is_worth_trying(const struct packing *packing, double busy)
{
	return busy < MAX_BUSY || packing->steady >= STEADY_WINDOWS;
}

/* Packets wait in a queue, so the first window after a switch still shows the old state. */
static void
judge_packing(struct packing *packing, double rate, double busy)
{
	double kept = 1 - (double)packing->saved_bytes / (double)MAX(packing->offered_bytes, 1);

	/* A burst, as from a shaper, must not keep every link from packing for good. */
	packing->plain_rate =
		MAX(rate, (packing->offered_bytes == 0 ? PLAIN_DECAY : 1) * packing->plain_rate);
	if (packing->windows == 1 || packing->offered_bytes == 0 || is_slow(packing)) {
		return;
	}
	if (packing->saved_bytes == 0) { /* Being on still costs a copy. */
		packing->pause = USELESS_WINDOWS;
		switch_to(packing, false);
		return;
	}
	packing->slower = rate < MIN_GAIN * kept * packing->plain_rate ? packing->slower + 1 : 0;
	if (packing->slower == SLOWER_WINDOWS) {
		packing->pause = packing->windows < TRIAL_WINDOWS ? longer(packing->pause) : 0;
		switch_to(packing, false);
	} else if ((rate < FULL * packing->plain_rate || busy > SATURATED) &&
		   packing->windows >= TRIAL_WINDOWS + packing->recheck) {
		/* The network may have become faster than packing. */
		packing->recheck = longer(packing->recheck + TRIAL_WINDOWS);
		packing->pause = 1;
		switch_to(packing, false);
	}
}

static void
end_window(struct packing *packing)
{
	double rate = (double)packing->acked_bytes / (double)packing->window_ns;
	double busy =
		(double)(packing->busy_ns - packing->busy_before_ns) / (double)packing->window_ns;

	packing->windows++;
	if (packing->on) {
		judge_packing(packing, rate, busy);
	} else {
		packing->plain_rate =
			packing->windows == 1 ? rate : MAX(rate, PLAIN_DECAY * packing->plain_rate);
		packing->steady =
			loads_link(packing, rate, 1 - LINK_TOLERANCE) ? packing->steady + 1 : 0;
		if (packing->windows > packing->pause && is_worth_trying(packing, busy)) {
			switch_to(packing, true);
		} else if (packing->windows > packing->pause) {
			/* The lcore is the limit, so a trial that a stall starts must be short. */
			packing->recheck = 0;
		}
	}
	packing->window_ns = packing->acked_bytes = packing->offered_bytes = packing->saved_bytes =
		0;
	packing->busy_before_ns = packing->busy_ns;
}

void
packing_on_ack(struct packing *packing, uint32_t bytes, uint64_t sent_ns, uint64_t now_ns)
{
	packing->window_ns += now_ns - MAX(packing->last_ack_ns, sent_ns);
	packing->last_ack_ns = now_ns;
	packing->acked_bytes += bytes;
	if (packing->window_ns >= (packing->plain_rate == 0 ? FIRST_WINDOW_NS : WINDOW_NS)) {
		end_window(packing);
	}
}

bool
packing_should_try(struct packing *packing)
{
	return packing->skipped++ >= packing->to_skip;
}

void
packing_note_try(struct packing *packing, bool shrank)
{
	packing->to_skip = shrank ? 0 : MIN(2 * packing->to_skip + 1, MAX_SKIPPED_BLOCKS);
	packing->skipped = 0;
}
