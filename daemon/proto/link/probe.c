/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/link/probe.h"

#include "proto/link/transmit.h"

#define PROOF_LIFE_NS (100 * NS_PER_MS)
/* Rounds are further apart in a large group, so that its daemons send no faster. */
#define ROUND_NS_PER_NODE (3 * NS_PER_MS)
/* Until then, silence probably means that the peer has not been told of the group yet. */
#define FULL_SIZE_ROUNDS 4

void
probe_start(struct link *link)
{
	const struct path_state *path = link->path;
	uint64_t now_ns = link->set->now_ns;

	/* Without the feature, the first credit comes with the reply. */
	link->proved = link->large_windows && path->proved_bytes >= link->packet_bytes &&
		       path->proved_lane == link->set->setup->index &&
		       now_ns < path->proved_ns + PROOF_LIFE_NS;
	link->probe_ns = link->proved ? NEVER : now_ns;
}

static uint64_t
round_ns(const struct link *link)
{
	const struct lane_setup *setup = link->set->setup;
	const struct group_layout *layout = setup->layout;
	/* Busy hosts answer late, so rounds are rare until the time is running out. */
	bool urgent = link->set->now_ns - link->waiting_ns >= setup->path_timeout_ns / 2;
	uint64_t wait_ns = MIN(layout->nodes * ROUND_NS_PER_NODE << 2 * MIN(link->probe_rounds, 8),
			       setup->path_timeout_ns / (urgent ? 40 : 8));
	uint64_t seed = link->set->now_ns + (uint64_t)layout->self * layout->nodes + link->node;

	/* All pairs start together, and in step they would overflow an uplink in every round. */
	return group_is_large(layout) ? wait_ns / 2 + hash_below(seed, wait_ns) : wait_ns;
}

void
probe_send(struct link *link)
{
	uint32_t passed = link->passed_bytes;

	link->probe_ns = link->set->now_ns + round_ns(link);
	transmit_empty(link, PACKET_PROBE, 0, link->packet_bytes);
	if (link->probe_rounds++ >= FULL_SIZE_ROUNDS && passed == 0) {
		transmit_empty(link, PACKET_PROBE, 0, sizeof(struct wire_header));
	}
	/* Each round at least halves the distance to the limit, and loss only delays it. */
	for (uint32_t step = 1; passed > 0 && passed + step < link->packet_bytes; step *= 2) {
		transmit_empty(link, PACKET_PROBE, 0, passed + step);
	}
}

void
probe_receive(struct link *link, const struct wire_header *header, uint32_t bytes)
{
	uint64_t now_ns = link->set->now_ns;

	if (header->kind == PACKET_PROBE) {
		transmit_empty(link, PACKET_PROBE_REPLY, bytes, sizeof(*header));
		/* The peer has just started, so it has missed the earlier rounds. */
		if (!link->heard && !link->proved) {
			link->probe_rounds = 0;
			link->probe_ns = now_ns;
		}
	} else if (link->probe_ns != NEVER && header->number <= link->packet_bytes) {
		link->passed_bytes = MAX(link->passed_bytes, header->number);
		if (!link->proved && link->passed_bytes == link->packet_bytes) {
			link->proved = true;
			link->probe_ns = NEVER;
			link->path->proved_ns = now_ns;
			link->path->proved_bytes = link->packet_bytes;
			link->path->proved_lane = link->set->setup->index;
		}
	}
	link->heard = true;
}
