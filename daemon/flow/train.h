/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Trains. The kernel's cost is mostly per frame, so datagrams of one size for one port cross it as
 * one large frame; the last may be shorter. A NIC cuts that up again or, on a veth, the reader
 * does.
 */
#pragma once

#include "flow/port.h"

#include <sys/uio.h>

#define TRAIN_MAX_FRAMES 64
#define TRAIN_MAX_BYTES (UINT16_MAX - 64) /* of payload, with room for any headers */

/* After port_open(). The port's send_burst then gets whole trains, and flush ends the open ones. */
void trains_enable(struct port *port);

/* As port_send_frames(), for a frame that may join others. See keep in transport_ops. */
void train_add(struct port_queue *queue, struct rte_mbuf *frame, const struct destination *to,
	       bool keep);

/* How many frames, from this one on, form a train. 0 if it did not pass through train_add(). */
static inline uint32_t
train_length(const struct rte_mbuf *frame)
{
	return frame->tso_segsz;
}

/* Stores up to two vectors for each frame's payload, and returns their end. */
struct iovec *train_describe(struct rte_mbuf *const *frames, uint32_t count, struct iovec *vectors);
