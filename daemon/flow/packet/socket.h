/* SPDX-License-Identifier: Apache-2.0 */
/* One AF_PACKET socket. Without gso it receives through a ring, which needs no large buffer. */
#pragma once

#include "flow/compat.h"
#include "flow/inet/frame.h"
#include "flow/packet/options.h"

struct packet_socket {
	int fd;
	uint8_t *ring; /* or NULL */
	uint32_t slot_bytes;
	uint32_t slots;
	uint32_t next_slot;
};

/* The kernel deals lanes to the sockets that share *fanout, which starts as 0. */
int socket_open(struct packet_socket *self, const struct packet_options *options,
		const struct local_address *local, int *fanout, struct error *error);

/* Also after socket_open() has failed. */
void socket_close(struct packet_socket *self);

/* Frames that found no room since the last call. Also clears the error of a link gone down. */
uint64_t socket_take_missed(const struct packet_socket *self);

/* As rte_eth_rx_burst(). */
int socket_read_ring(struct packet_socket *self, struct rte_mempool *pool, struct rte_mbuf **frames,
		     uint16_t room);
