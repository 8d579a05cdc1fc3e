/* SPDX-License-Identifier: Apache-2.0 */
/* What the control thread, and no other, may do with the open port. daemon/flow implements it. */
#pragma once

#include "core/error.h"

#include <stdbool.h>
#include <stdint.h>

#define MAC_BYTES 6

struct port;
struct neighbour; /* how to reach one IP address */

struct port_info {
	char device[64];
	char driver[32];
	const char *steering;	  /* the rung's name in the configuration */
	char steering_notes[512]; /* why each higher rung failed */
	uint32_t queues;
	uint8_t mac[MAC_BYTES];
	uint32_t ip;
	uint32_t mtu;
	uint32_t speed_mbps; /* configured, else reported; 0 if unknown */
	bool link_up;
	bool sleeps_on_interrupts;
	bool sends_borrowed;   /* a packet that borrows its payload saves a copy */
	bool single_frames;    /* it needs each datagram alone, with a finished checksum */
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

/* Every 100 ms: follows the link, reconnects, and recovers from a device reset. */
void port_maintain(struct port *port);

void port_get_info(struct port *port, struct port_info *info);
void port_get_stats(struct port *port, struct port_stats *stats);

/* One worker's rx_ and tx_ counts. rx_handed_over is what its queues got for other workers. */
void port_get_worker_stats(struct port *port, uint32_t worker, struct port_stats *stats);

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

/* A frame as the device gave or took it, so a checksum that the NIC fills in is not there yet. */
struct port_frame {
	uint64_t unix_ns;
	const uint8_t *data; /* valid during the callback */
	uint32_t bytes;
	uint32_t wire_bytes;
	uint32_t worker;
	bool sent;
};

typedef void port_frame_fn(void *context, const struct port_frame *frame);

/*
 * Has the workers copy the first snap_bytes (0: all) of each frame into 16 MiB of rings. -EBUSY
 * while another capture runs. Draining and counting are for the time between start and stop.
 */
int port_capture_start(struct port *port, uint32_t snap_bytes, struct error *error);

/* Passes up to max_frames to take(), oldest first, and returns how many. */
uint32_t port_capture_drain(struct port *port, uint32_t max_frames, port_frame_fn *take,
			    void *context);

/* Frames of this capture that found the rings full. */
uint64_t port_capture_dropped(struct port *port);

/* Discards what was not drained. */
void port_capture_stop(struct port *port);
