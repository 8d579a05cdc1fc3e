/* SPDX-License-Identifier: Apache-2.0 */
/* What the memif driver needs beyond ethdev's calls. */
#pragma once

#include "flow/ethdev/device.h"
#include "flow/inet/inet.h"

/*
 * When its control socket closes, the driver unmaps the rings without waiting for the lcores that
 * poll them, and a client never reconnects. So the driver talks to a relay, whose thread holds the
 * real socket. It passes the handshake on, and pauses the port before the driver sees the end.
 */
struct memif_relay;

/* Removes the socket that a killed server has left, which would make bind() fail. */
int memif_clear_socket(const char *path, struct error *error);

/* Before the probe: points the driver at the relay. */
void memif_redirect(struct devargs *devargs);

/* Takes over starting the configured device, and pausing and resuming the port. */
int memif_relay_start(struct inet_port *inet, const struct device *device,
		      struct memif_relay **started, struct error *error);

/* An lcore's bursts on the queue of that number, if memif.copies. See memif_ring.h. */
uint16_t memif_relay_receive(struct memif_relay *relay, uint16_t number, struct port_queue *queue,
			     struct rte_mbuf **frames, uint16_t room);
int memif_relay_send(struct memif_relay *relay, uint16_t number, struct rte_mbuf **frames,
		     uint16_t count);

/* By the lcore that receives from that queue, once the port is paused. */
void memif_relay_let_go(struct memif_relay *relay, uint16_t number);

/* Leaves the port paused and the driver disconnected. */
void memif_relay_stop(struct memif_relay *relay);
