/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Cuts up the trains that the kernel delivers. A long train is lent: its packets point into the one
 * buffer that it came in, which the CPU reads far faster than scattered mbufs. Anything else is
 * copied into frames.
 */
#pragma once

#include "flow/train.h"

#define TRAIN_ROOM_BYTES (UINT16_MAX + 1)

/* Datagrams of one size that lie back to back. The last may be shorter. */
struct arrival {
	const uint8_t *data;
	uint32_t bytes;
	uint32_t size;
	uint32_t header_bytes; /* that each had on the wire */
	bool is_checked;       /* it is for one of our lanes, and `model` is valid */
	struct packet model;   /* what its packets have in common */
};

/* After port_open(). Each queue gets a reader, and the port's receive also yields what is lent. */
void train_readers_enable(struct port *port);

/* Whether some of the last arrival has yet to be taken. Until then nothing more may be read. */
bool train_is_pending(const struct port_queue *queue);

/* TRAIN_ROOM_BYTES to read into. Only an arrival that starts there can be lent. */
uint8_t *train_room(struct port_queue *queue);

/* Drops it, and returns false, if its datagrams are too long or too many. */
bool train_arrive(struct port_queue *queue, const struct arrival *arrival);

/* As rte_eth_rx_burst(), from an arrival that is not lent. It writes no headers. */
uint32_t train_copy_out(struct port_queue *queue, struct rte_mbuf **frames, uint32_t room);
