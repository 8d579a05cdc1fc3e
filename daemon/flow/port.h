/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The NIC as a UDP service for the workers. Worker w receives lane n's port where
 * n % workers == w, and likewise SwitchML thread n's, whichever queue the frame came in on.
 */
#pragma once

#include "core/error.h"
#include "core/packet.h"
#include "core/settings.h"

#define PORT_BURST 32
#define MAC_BYTES 6

struct port;
struct port_worker; /* one lcore's side of the port */
struct neighbour;   /* how to reach one IP address */

/* ---- Control thread ---- */

struct port_info {
	char device[64];
	char driver[32];
	const char *steering;	  /* the rung's name in the configuration */
	char steering_notes[512]; /* why each higher rung failed */
	uint8_t mac[MAC_BYTES];
	uint32_t ip;
	uint32_t mtu;
	uint32_t speed_mbps; /* configured, else reported; 0 if unknown */
	bool link_up;
	bool sleeps_on_interrupts;
	bool address_conflict; /* another station has lately claimed our address */
	uint8_t conflict_mac[MAC_BYTES];
	uint32_t buffer_bytes;
	uint32_t buffers;	  /* in all pools */
	uint32_t buffers_free;	  /* now, caches included */
	uint32_t buffers_to_lend; /* how many each worker may hold without starving its queues */
};

struct port_stats {
	uint64_t rx_packets, rx_bytes; /* datagrams given to workers; bytes of whole frames */
	uint64_t tx_packets, tx_bytes;
	uint64_t rx_handed_over;  /* arrived on another worker's queue */
	uint64_t rx_foreign;	  /* not for our address or ports */
	uint64_t rx_malformed;	  /* bad lengths or checksums, fragments */
	uint64_t rx_dropped;	  /* a full hand-over ring */
	uint64_t rx_test_dropped; /* testing.loss_percent */
	uint64_t tx_dropped;	  /* a full queue, a link that is down or an unresolved neighbour */
	uint64_t nic_missed, nic_no_buffer, nic_rx_errors, nic_tx_errors;
	uint64_t link_changes, resets;
};

/* After eal_start(), and only with a device configured. There are settings->lcores.count workers.
 */
int port_open(const struct settings *settings, struct port **port, struct error *error);

/* After the workers have stopped. */
void port_close(struct port *port);

/* Every 100 ms: follows the link, reconnects, and recovers from a device reset. */
void port_maintain(struct port *port);

void port_get_info(struct port *port, struct port_info *info);
void port_get_stats(struct port *port, struct port_stats *stats);
struct port_worker *port_get_worker(struct port *port, uint32_t worker);

/*
 * Takes a reference, and resolves the next hop in the background; a mac that is not NULL is used
 * instead. Fails when there is no route or the table is full.
 */
int port_neighbour_get(struct port *port, uint32_t ip, const uint8_t *mac,
		       struct neighbour **neighbour, struct error *error);

/* Once no worker sends to it any more. */
void port_neighbour_put(struct port *port, struct neighbour *neighbour);

/* 0 if exactly one station answers for the next hop; otherwise explains, with both MACs if two do.
 */
int port_neighbour_check(struct port *port, const struct neighbour *neighbour, struct error *error);

/* ---- The worker's own lcore ---- */

/* NULL if the pool is empty. */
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
};

/*
 * Queues a packet from port_packet_alloc(), at most once; like any network it may drop it. With
 * keep, the caller may go on reading the payload and must free the packet. Otherwise the port frees
 * it.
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
