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

/* ---- Sending ---- */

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

/* ---- Receiving ---- */

struct train_reader {
	struct rte_mempool *pool;
	uint32_t max_payload;
	uint32_t stride; /* the size of the last train's datagrams */

	/* Frames before `next` are gone, those before `filled` are received, the rest are empty. */
	struct rte_mbuf *frames[TRAIN_MAX_FRAMES];
	uint32_t next;
	uint32_t filled;
	uint8_t overflow[2][UINT16_MAX + 1];
};

void train_reader_init(struct train_reader *reader, const struct port *port);

/* Once all received frames are taken: replaces them. False if the pool is empty. */
bool train_restock(struct train_reader *reader);

/*
 * Stores up to TRAIN_MAX_FRAMES + 1 vectors, with which each datagram lands in its own frame if
 * they are as long as last time. Returns how many.
 */
uint32_t train_lay_out(struct train_reader *reader, struct iovec *vectors);

/*
 * Fills the frames with datagrams of `size` from a payload that lies at `flat`, or if that is NULL
 * as train_lay_out() said. Each packet becomes a copy of `model`. Sets `filled` to 0 if they do not
 * fit.
 */
void train_split(struct train_reader *reader, const uint8_t *flat, uint32_t bytes, uint32_t size,
		 const struct packet *model);

/* As rte_eth_rx_burst(), from the frames that are filled. */
uint32_t train_take(struct train_reader *reader, struct rte_mbuf **frames, uint32_t room);
