/* SPDX-License-Identifier: Apache-2.0 */
/* What all workers of a SwitchML session must agree on, since the protocol negotiates nothing. */
#pragma once

#include "util/packet.h"

struct switchml_shape {
	uint32_t workers;	  /* N */
	uint32_t threads;	  /* T */
	uint32_t window;	  /* W: max_outstanding_packets / T */
	uint32_t packet_elements; /* K */
};

/* A slice advances as long as this much input, from its first undelivered element, is readable. */
static inline uint64_t
switchml_lookahead_bytes(const struct switchml_shape *shape)
{
	/* The packet with a block's values carries the exponent of the block one window on. */
	return ((uint64_t)shape->window + 1) * shape->packet_elements * sizeof(float);
}

/* A thread's jobs use W slots from here on. Stock workers leave the next W unused. */
static inline uint32_t
switchml_first_slot(const struct switchml_shape *shape, uint32_t thread)
{
	return 2 * shape->window * thread;
}

/*
 * A probe is a full-size request on a slot that jobs never use. The first answer shows that every
 * worker reaches the switch and has the same shape. From then on the switch answers each repeat by
 * itself, which tells a live session with a late worker from a dead one. Stock workers send none.
 */
enum switchml_probe {
	SWITCHML_PROBE_UNANSWERED,
	SWITCHML_PROBE_RIGHT,
	SWITCHML_PROBE_WRONG,
	SWITCHML_PROBE_TIMED_OUT,
};

void switchml_probe_write(const struct switchml_shape *shape, uint32_t thread,
			  struct packet *packet);

/* SWITCHML_PROBE_UNANSWERED for a packet that is no answer to the thread's probe. */
enum switchml_probe switchml_probe_check(const struct switchml_shape *shape, uint32_t thread,
					 const struct packet *packet);
