/* SPDX-License-Identifier: Apache-2.0 */
/* Trains on a packet socket, which a virtio-net header in front of each frame describes. */
#pragma once

#include "flow/inet/inet.h"
#include "flow/train.h"

#include <linux/virtio_net.h>

/* What stands in front of a train's payloads. */
struct train_header {
	struct virtio_net_hdr vnet;
	uint8_t frame[FRAME_HEADER_BYTES];
};

/* One lcore's, but for the counter. */
struct gso_queue {
	int socket;
	bool has_vnet_header; /* without it, frames are sent one by one and none is received here */
	bool kernel_refuses;
	_Atomic uint64_t tx_errors;
	struct train_header received; /* of the last frame */
};

/* The queue must be zeroed. */
void gso_init(struct gso_queue *queue, int socket, bool has_vnet_header);

/* As rte_eth_tx_burst() and rte_eth_rx_burst(). The kernel checksums what is in a train. */
uint16_t gso_send(struct gso_queue *queue, struct rte_mbuf **frames, uint16_t count);
uint16_t gso_receive(struct gso_queue *gso, struct port_queue *queue, struct rte_mbuf **frames,
		     uint16_t room);

/* A port's write_headers(). */
void gso_write_headers(struct port_queue *queue, struct rte_mbuf *frame, bool sent);
