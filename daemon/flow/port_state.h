/* SPDX-License-Identifier: Apache-2.0 */
/* What the files that implement port.h share. */
#pragma once

#include "core/counter.h"
#include "flow/capture.h"
#include "flow/gate.h"
#include "flow/gso.h"
#include "flow/kernel.h"
#include "flow/neighbours.h"
#include "flow/port.h"
#include "flow/steering.h"

#include <rte_interrupts.h>
#include <rte_ring.h>

struct worker_counters {
	counter rx_packets, rx_bytes, tx_packets, tx_bytes;
	counter rx_handed_over, rx_foreign, rx_malformed, rx_dropped, rx_test_dropped, tx_dropped;
};

/* Frames that the device has not taken yet, oldest first, in a circular array. */
struct backlog {
	struct rte_mbuf **frames;
	uint32_t mask;
	uint32_t head;
	uint32_t tail;
	uint32_t offered;	 /* frames before this position have been captured */
	uint32_t unflushed_cost; /* in bytes */
};

struct port_worker {
	/* What other threads use. */
	alignas(RTE_CACHE_LINE_SIZE) struct rte_ring
		*inbox;		 /* its datagrams, from others' queues */
	struct rte_ring *outbox; /* frames from workers that have no queue */
	int doorbell;
	int epoll_fd;
	_Atomic bool sleeping;

	alignas(RTE_CACHE_LINE_SIZE) struct port *port;
	uint32_t index;
	uint32_t turn;	 /* which of its queues is polled first */
	uint64_t now_ns; /* of the last port_receive() */
	struct backlog backlog;
	bool kernel_holds_frames; /* see af_packet_resume() */
	bool watches_queues;
	struct rte_epoll_event doorbell_event;
	struct rte_epoll_event queue_events[DEVICE_MAX_QUEUES];
	struct worker_counters counters;
};

struct port {
	struct gate gate;

	/* Constant once open, but for what the device's start sets, which the gate guards. */
	const struct settings *settings;
	uint32_t worker_count;
	struct devargs devargs;
	struct station station;
	struct pool pool;
	struct device device;
	int queue_fds[DEVICE_MAX_QUEUES]; /* readable while frames wait, if has_queue_fds */
	bool has_queue_fds;
	struct gso_queue *gso; /* if not NULL, they stand in for the driver's queues */
	bool wakes_on_arrival;
	bool software_checksum;
	bool offloaded_checksum;
	bool kernel_resolves;	 /* ARP never reaches us */
	uint64_t loss_threshold; /* of 2^32 */
	_Atomic bool link_up;
	struct capture *_Atomic capture; /* used only inside the gate */
	_Atomic bool needs_reset;

	/* The control thread's. */
	alignas(RTE_CACHE_LINE_SIZE) struct steering_result steering;
	struct kernel_side kernel;
	struct memif_guard *memif;
	bool is_found;
	bool is_started;
	bool reported_link_up;
	uint64_t reported_rival;
	uint64_t next_reset_ns;
	uint32_t speed_mbps;
	uint64_t kernel_missed, link_changes, resets;

	struct port_worker workers[SETTINGS_MAX_LCORES];
	struct neighbours neighbours;
};

/* transmit.c; the worker's own lcore. */
void transmit_frame(struct port_worker *worker, struct rte_mbuf *frame);
void transmit_arp(struct port_worker *worker, const struct arp *arp, uint64_t to_mac);
void transmit_arp_requests(struct port_worker *worker);
bool transmit_relayed(struct port_worker *worker);

static inline bool
transmit_is_pending(const struct port_worker *worker)
{
	return worker->backlog.head != worker->backlog.tail || worker->kernel_holds_frames;
}

/* Sets an mbuf's bounds to a frame that ends where the packet does. */
static inline void
set_frame_bounds(struct rte_mbuf *mbuf, const uint8_t *start, const struct packet *packet)
{
	mbuf->data_off = (uint16_t)(start - (const uint8_t *)mbuf->buf_addr);
	mbuf->pkt_len = mbuf->data_len = (uint16_t)(packet->data + packet->bytes - start);
}

/* wake.c */
int wake_init(struct port_worker *worker);
void wake_close(struct port_worker *worker);

/* Any thread, after it has left the worker something to do. */
void wake_worker(struct port_worker *worker);

/* Control thread, with the gate shut: after each start of the device, and before each stop. */
void wake_attach_queues(struct port *port);
void wake_detach_queues(struct port *port);
