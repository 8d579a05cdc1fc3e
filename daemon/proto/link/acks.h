/* SPDX-License-Identifier: Apache-2.0 */
/* Which packet numbers a link has received, for a group with FEATURE_LARGE_WINDOWS. */
#pragma once

#include "proto/link/wire.h"

#define MAX_ACK_RANGES 256

struct ack_range {
	uint32_t first;
	uint32_t last;
};

struct acks {
	uint32_t cumulative; /* every number up to it has arrived, or was given up */
	uint32_t count;	     /* of ranges */
	/* Above `cumulative`, ascending and apart. Allocated at the first gap. */
	struct ack_range *ranges;
};

/* If there is no room, the oldest range is forgotten. At worst its packets are resent. */
void acks_add(struct acks *acks, uint32_t number);

/* The sender no longer asks about the numbers up to this one. */
void acks_give_up(struct acks *acks, uint32_t number);

/* Appends OPTION_ACK_RANGES with the newest ranges that fit within max_bytes of packet. */
void acks_write_ranges(const struct acks *acks, struct packet *packet, uint32_t max_bytes);
