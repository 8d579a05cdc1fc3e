/* SPDX-License-Identifier: Apache-2.0 */
/* An lcore's work on an inet_port: headers for what it sends, and checks on what arrives. */
#pragma once

#include "flow/inet/inet.h"

/* In ol_flags: the frame is a datagram whose packet is filled in already. */
#define FRAME_IS_PARSED RTE_MBUF_F_RX_LRO

enum wrap_options {
	WRAP_CHECKSUM = 1 << 0, /* computes UDP's checksum */
	WRAP_EXTERNAL = 1 << 1, /* leaves an external payload in place, for send_burst to gather */
};

/* Makes a frame for port_send_frames(). Drops it and returns NULL while the next hop is unknown. */
struct rte_mbuf *inet_wrap(struct port_queue *queue, struct packet *packet,
			   const struct destination *to, bool keep, unsigned options);

/* A port's accept(). Also answers ARP and ping, and sends the ARP requests that are due. */
port_burst_fn inet_accept;
