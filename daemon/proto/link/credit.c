/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/link/credit.h"

#include "util/alloc.h"

#include <stdlib.h>

/* Training pauses between bursts, and asking for credit again costs up to a round trip. */
#define IDLE_NS (2 * NS_PER_S)
#define IDLE_IN_SHORTAGE_NS (2 * NS_PER_MS)

/* Otherwise the stream's links will all be busy soon, and get their credit together. */
static bool
warms_alone(const struct link *link, enum stream_id stream)
{
	return stream == STREAM_TRANSFER || link->window.is_aside;
}

void
credit_warm(struct link *link, enum stream_id stream)
{
	struct link_set *set = link->set;

	set->warm = true;
	link_note_activity(link);
	link_mark_dirty(link);
	if (warms_alone(link, stream)) {
		link->transferring = true;
		return;
	}
	for (uint32_t node = 0; !set->collecting && node < set->setup->layout->nodes; node++) {
		if (set->links[node].set != NULL && !set->links[node].window.is_aside) {
			link_mark_dirty(&set->links[node]);
		}
	}
	set->collecting = true;
}

static uint32_t
buffers_left(const struct link_set *set)
{
	const struct link_commons *commons = set->io.commons;
	const struct buffer_share *share = set->setup->share;
	int64_t left = MIN((int64_t)commons->half - commons->lent,
			   (int64_t)share->limit - (int64_t)counter_get(&share->lent));

	return (uint32_t)MAX(left, 0);
}

static void
lend(struct link_set *set, struct in_stream *in, uint32_t buffers)
{
	int64_t more = (int64_t)buffers - in->lent;

	if (more != 0) {
		in->lent = buffers;
		set->lent += (uint32_t)more;
		set->io.commons->lent += (uint32_t)more;
		counter_add(&set->setup->share->lent, (uint64_t)more);
	}
}

/* Charges for the credit that is out, or for what has arrived beyond credit taken back. */
static void
charge(struct link *link, struct in_stream *in)
{
	int32_t out = MAX((int16_t)(in->credit - in->head), (int16_t)(in->end - in->head));

	lend(link->set, in, (uint32_t)MAX(out - BASE_CREDIT, 0));
}

static void
widen(struct in_stream *in)
{
	uint32_t mask = in->mask;
	struct held_packet *held;

	while (mask < in->depth - 1) {
		mask = 2 * mask + 1;
	}
	held = must_alloc(mask + 1, sizeof(*held));
	for (uint16_t sequence = in->head; sequence != in->end; sequence++) {
		held[sequence & mask] = in->held[sequence & in->mask];
	}
	free(in->held);
	in->held = held;
	in->mask = mask;
}

void
credit_grant(struct link *link)
{
	struct link_set *set = link->set;
	/* Like a switch's dynamic threshold: a lane may have twice what it leaves for others. */
	uint32_t share = (buffers_left(set) + set->lent) * 2 / 3 / link->window.streams;
	uint32_t depth = MIN(MAX(link->window.credit, link->wanted), BASE_CREDIT + share);

	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		struct in_stream *in = &link->in[stream];
		bool warm = warms_alone(link, stream) ? link->transferring : set->collecting;

		if (in->held == NULL) {
			continue;
		}
		in->depth =
			warm ? MIN(depth, BASE_CREDIT + in->lent + buffers_left(set)) : BASE_CREDIT;
		if (in->depth - 1 > in->mask) {
			widen(in);
		}
		if (sequence_after(in->head + in->depth, in->credit)) {
			in->credit = (uint16_t)(in->head + in->depth);
			in->limit = sequence_after(in->credit, in->limit) ? in->credit : in->limit;
		}
		charge(link, in);
	}
}

bool
credit_is_owed(const struct link *link)
{
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		const struct in_stream *in = &link->in[stream];

		if ((uint16_t)(in->credit - in->announced) >= MAX(in->depth / 2, 1)) {
			return true;
		}
	}
	return false;
}

uint64_t
credit_idle_time(const struct link_set *set)
{
	/* A daemon without the feature keeps the most credit that it has ever been given. */
	if (!set->warm || !(set->setup->layout->features & FEATURE_LARGE_WINDOWS)) {
		return NEVER;
	}
	if (2 * buffers_left(set) < MIN(set->io.commons->half, set->setup->share->limit)) {
		return set->active_ns + MIN(IDLE_IN_SHORTAGE_NS + 4 * set->rtt_ns, IDLE_NS);
	}
	return set->active_ns + IDLE_NS;
}

bool
credit_take_back(struct link *link)
{
	bool any = false;

	link->transferring = false;
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		struct in_stream *in = &link->in[stream];

		if (sequence_after(in->credit, in->head + BASE_CREDIT)) {
			in->depth = BASE_CREDIT;
			in->credit = (uint16_t)(in->head + BASE_CREDIT);
			charge(link, in);
			any = true;
		}
	}
	return any;
}

void
credit_return(struct link *link)
{
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		lend(link->set, &link->in[stream], 0);
	}
}
