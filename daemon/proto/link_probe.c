/* SPDX-License-Identifier: Apache-2.0 */
/* Proves that a path carries full-size packets, or finds the size that it does carry. */
#include "proto/link_internal.h"

#include "core/util.h"
#include "ipc/units.h"

/* Until then, silence probably means that the peer has not been told of the group yet. */
#define FULL_SIZE_ROUNDS 8

void
link_probe(struct link *link)
{
	uint32_t passed = MAX(link->proved_bytes, sizeof(struct wire_header));

	link_send_empty(link, PACKET_PROBE, 0, link->packet_bytes);
	if (link->probe_rounds >= FULL_SIZE_ROUNDS) {
		/* Each round at least halves the distance to the limit, and loss only delays it. */
		for (uint32_t step = 1; passed + step < link->packet_bytes; step *= 2) {
			link_send_empty(link, PACKET_PROBE, 0, passed + step);
		}
	}
	link->timeout_ns =
		link->set->now_ns + congestion_timeout_ns(&link->congestion, link->probe_rounds++);
}

void
link_take_probe(struct link *link, const struct wire_header *header, uint32_t bytes)
{
	if (header->kind == PACKET_PROBE) {
		link_send_empty(link, PACKET_PROBE_REPLY, bytes, sizeof(*header));
	} else if (!link_proved(link) && header->number <= link->packet_bytes) {
		link->proved_bytes = MAX(link->proved_bytes, header->number);
		if (link_proved(link)) {
			link->timeout_ns = NEVER;
		}
	}
}
