/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Passes packets between two lanes of a group, for a link whose own rail has died. The carrier's
 * lcore sends them and receives them, so lanes and queues each keep their one thread. Packets are
 * copied, since a transport takes only its own buffers.
 */
#pragma once

#include "lcore/worker_state.h"

/* It names its lane instead of pointing to it, since the group may be gone when it arrives. */
struct relayed_packet {
	STAILQ_ENTRY(relayed_packet) entry;
	uint64_t group;
	uint32_t lane;
	uint32_t node; /* for that lane to send it to; NO_NODE: it has arrived, and is the lane's */
	uint32_t flow;
	bool is_data;
	struct packet packet;
	uint8_t data[];
};

struct relay_batch {
	struct lcore_message message;
	STAILQ_HEAD(, relayed_packet) packets;
	uint32_t count;
};

/*
 * Copies a packet for what->lane in the group of `from`, with what's node, flow and is_data. Like a
 * network, it drops the packet if too many wait.
 */
void relay_add(const struct running_lane *from, const struct relayed_packet *what,
	       const struct packet *packet);

/* Ends a turn. */
void relay_flush(struct worker *worker);

/* At the receiving lcore: a copy in the lane's own buffers, or NULL. */
struct packet *relay_copy(const struct running_lane *running, const struct relayed_packet *relayed);
void relay_free(struct worker *worker, struct relay_batch *batch);
