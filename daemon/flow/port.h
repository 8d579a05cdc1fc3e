/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The NIC as a UDP service for the workers. Worker w receives lane n's port where
 * n % workers == w, and likewise SwitchML thread n's, whichever queue the frame came in on.
 */
#pragma once

#include "core/packet.h"
#include "core/port_control.h"
#include "core/settings.h"

#define PORT_BURST 32

struct port_worker; /* one lcore's side of the port */

/* ---- Control thread ---- */

/* After eal_start(), and only with a device. There are settings->lcores.count workers. */
int port_open(const struct settings *settings, struct port **opened, struct error *error);

/* After the workers have stopped. */
void port_close(struct port *port);

struct port_worker *port_get_worker(struct port *port, uint32_t worker);

/* ---- The worker's own lcore ---- */

/* NULL if the pool is empty. As in a received packet, data lies 42 bytes past a multiple of 32. */
struct packet *port_packet_alloc(struct port_worker *worker);
void port_packet_free(struct packet *packet);

/*
 * Stores up to PORT_BURST checked datagrams, which the caller then owns, and returns how many. Also
 * answers ARP and ping and hands over other workers' datagrams: *worked says if any frame arrived.
 */
uint32_t port_receive(struct port_worker *worker, struct packet **packets, uint64_t now_ns,
		      bool *worked);

struct port_path {
	const struct neighbour *neighbour;
	uint16_t source_port;
	uint16_t destination_port;
	bool joins_frames; /* a run of datagrams may leave as one frame; see gso.h */
};

/*
 * Queues a packet from port_packet_alloc(), at most once; like any network it may drop it. With
 * keep, the caller may go on reading the payload and must free the packet. Otherwise the port frees
 * it. Borrowed bytes are read until the next flush; info.sends_borrowed says if they save a copy.
 */
void port_send(struct port_worker *worker, struct packet *packet, const struct port_path *path,
	       bool keep);
void port_flush(struct port_worker *worker);

/*
 * Sleeping: add port_wake_fd() to a poll set once. Before each sleep call port_sleep_begin(), which
 * returns true if every arrival will make the descriptor readable; receive once more; sleep; then
 * call port_sleep_end(). Hand-overs from other workers always wake it.
 */
int port_wake_fd(struct port_worker *worker);
bool port_sleep_begin(struct port_worker *worker);
void port_sleep_end(struct port_worker *worker);
