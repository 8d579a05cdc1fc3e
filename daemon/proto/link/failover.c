/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/link/failover.h"

#include "plan/lane_end.h"
#include "proto/link/transmit.h"

#define STALLED_NS (100 * NS_PER_MS)
#define ROUND_NS (25 * NS_PER_MS)
/* While nothing answers, rounds are further apart in a large group. */
#define SILENT_ROUND_NS_PER_NODE (3 * NS_PER_MS)
#define HOME_ROUND_NS (250 * NS_PER_MS)
#define ANSWERS_TO_MOVE 3

static uint64_t
beyond_round_trips(const struct link *link, uint64_t wait_ns)
{
	return wait_ns +
	       MIN(2 * link->path->congestion.delay.rtt_ns, link->set->setup->path_timeout_ns / 8);
}

static bool
is_stalled(const struct link *link)
{
	return (!link->proved || link->timeout_ns != NEVER) &&
	       link->set->now_ns - link->waiting_ns >= beyond_round_trips(link, STALLED_NS);
}

static bool
share_path(const struct link *link, uint32_t lane, uint32_t other)
{
	return group_lanes_share_path(link->set->setup->layout, link->node, lane, other);
}

/* The next lane after this one with another path than the carrier's; the carrier if none has. */
static uint32_t
next_candidate(const struct link *link, uint32_t after)
{
	const struct lane_setup *setup = link->set->setup;

	for (uint32_t step = 1; step <= setup->layout->lanes; step++) {
		uint32_t lane = (after + step) % setup->layout->lanes;

		if (!share_path(link, lane, link->failover.carrier)) {
			return lane;
		}
	}
	return link->failover.carrier;
}

/* The same at both ends. A dead rail's lanes, and its links to other nodes, take turns. */
static uint32_t
first_candidate(const struct link *link)
{
	const struct lane_setup *setup = link->set->setup;
	const struct group_layout *layout = setup->layout;
	uint32_t slot = group_lane_end(layout, MIN(layout->self, link->node), setup->index).slot;
	uint32_t candidate = setup->index;

	for (uint32_t turn = 0; turn <= (slot + layout->self + link->node) % layout->lanes;
	     turn++) {
		candidate = next_candidate(link, candidate);
	}
	return candidate;
}

void
failover_expire(struct link *link)
{
	const struct lane_setup *setup = link->set->setup;
	const struct group_layout *layout = setup->layout;
	struct failover *failover = &link->failover;
	bool is_first = failover->round_ns == NEVER;

	if (layout->rails == NULL || (!is_first && link->set->now_ns < failover->round_ns)) {
		return;
	}
	failover->round_ns = NEVER;
	if (!is_stalled(link)) {
		return;
	}
	if (is_first) {
		failover->candidate = first_candidate(link);
		failover->answers = 0;
	} else if (!failover->answered) {
		failover->candidate = next_candidate(link, failover->candidate);
	}
	if (failover->candidate == failover->carrier) {
		return;
	}
	failover->answered = false;
	failover->round_ns = link->set->now_ns + CLAMP(layout->nodes * SILENT_ROUND_NS_PER_NODE,
						       ROUND_NS, setup->path_timeout_ns / 16);
	transmit_rail_probe(link, failover->carrier, RAIL_ASK);
	transmit_rail_probe(link, failover->candidate, RAIL_ASK);
}

void
failover_try_home(struct link *link)
{
	struct failover *failover = &link->failover;

	if (link->set->now_ns >= failover->home_round_ns) {
		failover->home_answers = failover->home_answered ? failover->home_answers : 0;
		failover->home_answered = false;
		failover->home_round_ns =
			link->set->now_ns + beyond_round_trips(link, HOME_ROUND_NS);
		transmit_rail_probe(link, link->set->setup->index, RAIL_ASK);
	}
}

/* The time until the path counts as dead keeps running, so moving about cannot hide a failure. */
static void
move(struct link *link, uint32_t carrier)
{
	struct lane_stats *stats = link->set->setup->stats;
	uint32_t home = link->set->setup->index;
	uint64_t now_ns = link->set->now_ns;

	carrier = share_path(link, carrier, home) ? home : carrier;
	if (share_path(link, carrier, link->failover.carrier)) {
		return;
	}
	if (link->failover.carrier == home) {
		counter_set(&stats->moved_node, link->node);
		counter_add(&stats->rail_moves, 1);
	} else if (carrier == home) {
		counter_add(&stats->rail_returns, 1);
	}
	link->failover = (struct failover){
		.round_ns = NEVER, .home_round_ns = now_ns + HOME_ROUND_NS, .carrier = carrier};
	if (!link->proved) {
		link->probe_ns = now_ns;
	} else if (is_stalled(link)) {
		link->timeout_ns = now_ns;
	}
	link_mark_dirty(link);
}

static void
settle(struct link *link, uint32_t carrier)
{
	move(link, carrier);
	transmit_rail_probe(link, link->failover.carrier, RAIL_SETTLE);
}

/* A round counts once, since a peer that was held up answers many at a time. */
static void
take_answer(struct link *link, uint32_t carrier)
{
	struct failover *failover = &link->failover;

	if (failover->round_ns == NEVER) {
		if (carrier == link->set->setup->index && carrier != failover->carrier &&
		    !failover->home_answered) {
			failover->home_answered = true;
			if (++failover->home_answers == ANSWERS_TO_MOVE) {
				settle(link, carrier);
			}
		}
	} else if (share_path(link, carrier, failover->carrier)) {
		failover->answers = 0;
		settle(link, carrier); /* the peer may be the one that is on a dead path */
	} else if (!failover->answered) {
		failover->answered = true;
		failover->candidate = carrier;
		failover->round_ns = MIN(failover->round_ns, link->set->now_ns + ROUND_NS);
		link_mark_dirty(link);
		if (++failover->answers == ANSWERS_TO_MOVE) {
			settle(link, carrier);
		}
	}
}

void
failover_receive(struct link *link, const struct wire_header *header, uint32_t bytes)
{
	const struct group_layout *layout = link->set->setup->layout;
	uint32_t carrier = header->sequence;

	if (link->closed) {
		return;
	}
	if (layout->rails == NULL || carrier >= layout->lanes || header->number > RAIL_SETTLE ||
	    bytes != (header->number == RAIL_SETTLE ? sizeof(*header) : link->packet_bytes)) {
		counter_add(&link->stats->rx_rejected, 1);
	} else if (header->number == RAIL_ASK) {
		transmit_rail_probe(link, carrier, RAIL_ANSWER);
	} else if (header->number == RAIL_ANSWER) {
		take_answer(link, carrier);
	} else {
		move(link, carrier);
	}
}
