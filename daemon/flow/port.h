/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What every transport has, whatever its device: buffers, counters, a capture, and for each lcore
 * a queue with a send backlog and a way to sleep. A transport's own struct starts with a port.
 */
#pragma once

#include "flow/capture.h"
#include "flow/pool.h"
#include "util/counter.h"

#include <rte_random.h>
#include <stdalign.h>

#define PORT_MAX_BURST (2 * TRANSPORT_BURST)

/* Adds to the queue's counter for a field of struct queue_stats. */
#define QUEUE_COUNT(queue, field, amount)                                                          \
	counter_add(&(queue)->counters[offsetof(struct queue_stats, field) / sizeof(uint64_t)],    \
		    amount)

struct port_queue {
	alignas(RTE_CACHE_LINE_SIZE) struct transport_queue base;
	struct port *port;
	uint32_t index;
	uint64_t now_ns;	   /* of the last receive */
	struct rte_mbuf **backlog; /* frames that the device has not taken yet, oldest first */
	uint32_t waiting;	   /* how many */
	uint32_t stalled;	   /* how many of them the last flush left */
	uint32_t unflushed_cost;   /* in bytes */
	struct trains *trains;	   /* or NULL, as is the next */
	struct train_reader *reader;
	bool has_open_trains;
	counter counters[sizeof(struct queue_stats) / sizeof(uint64_t)];

	/* Other threads use these too. */
	alignas(RTE_CACHE_LINE_SIZE) _Atomic bool sleeping;
	struct rte_ring *inbox; /* this lcore's datagrams that arrived on other lcores */
	int doorbell;
	int epoll_fd; /* the doorbell, and whatever the device adds */
};

typedef int port_burst_fn(struct port_queue *queue, struct rte_mbuf **frames, uint16_t count);

struct port {
	struct transport base;
	struct transport_ops ops;

	/* The device, which an lcore calls only while the port is running. */
	port_burst_fn *receive_burst; /* as rte_eth_rx_burst() */
	port_burst_fn *send_burst;    /* as rte_eth_tx_burst(); -1: the first can never be sent */
	bool (*watch)(struct port_queue *queue, bool on); /* true: arrivals reach epoll_fd */

	/* NULL, or called in place of receive_burst while the port is paused. Ends all loans. */
	void (*let_go)(struct port_queue *queue);

	/* Keeps the frames that are datagrams, fills in their packets, and disposes of the rest. */
	port_burst_fn *accept;

	/* NULL, or completes a frame that is about to be captured. */
	void (*write_headers)(struct port_queue *queue, struct rte_mbuf *frame, bool sent);

	bool has_copying_device; /* send_burst is done with a frame when it returns */
	uint32_t max_burst;	 /* for send_burst */
	struct nic_config config;
	struct pool pool;
	uint64_t loss_threshold;  /* of 2^32 */
	struct rte_rcu_qsbr *rcu; /* an lcore is online while it uses the device or the capture */
	_Atomic bool is_running;
	_Atomic bool may_send;
	struct capture *_Atomic capture;

	/* The control thread's. The transport fills in what these say about its device. */
	alignas(RTE_CACHE_LINE_SIZE) struct transport_info info;
	struct transport_stats stats;

	struct port_queue queues[SETTINGS_MAX_LCORES];
};

/* ---- The control thread ---- */

/*
 * Allocates the transport's zeroed struct. ops has close, maintain, send and the calls for paths;
 * the port adds the others. It starts paused.
 */
void *port_create(size_t bytes, const struct transport_ops *ops, const struct nic_config *config);

/* Makes the buffers and the queues. See pool_create(). */
int port_open(struct port *port, bool copies, int numa_node, struct error *error);

/* Also after port_open() has failed. */
void port_destroy(struct port *port);

/* Updates info, and returns whether the link has just gone up or down. */
bool port_note_link(struct port *port, bool is_up, uint32_t speed_mbps);

/* ---- Any thread ---- */

/* Returns once no lcore uses the device. They stay out until is_running is set again. */
void port_pause(struct port *port);

/* After leaving the queue's lcore something to do. */
void port_wake(struct port_queue *queue);

/* ---- The queue's own lcore ---- */

/* The transport's receive, for up to `room` datagrams. It only ever sets *saw_frames. */
uint32_t port_receive(struct port_queue *queue, struct packet **packets, uint32_t room,
		      uint64_t now_ns, bool *saw_frames);

/* Counts packets that go to the lcore, and sets received_ns. */
void port_note_received(struct port_queue *queue, uint32_t count, uint64_t bytes);
void port_free_packet(struct transport_queue *base, struct packet *packet);

/* Whether testing.loss_percent takes the next datagram. If so, it has been counted. */
static inline bool
port_drops_for_test(struct port_queue *queue)
{
	uint64_t threshold = queue->port->loss_threshold;

	if (likely(threshold == 0) || rte_rand() >> 32 >= threshold)
		return false;
	QUEUE_COUNT(queue, rx_test_dropped, 1);
	return true;
}

/*
 * Takes the frames, which stay together. What a full device does not take is retried at each flush
 * and receive.
 */
void port_send_frames(struct port_queue *queue, struct rte_mbuf **frames, uint32_t count);
void port_flush(struct transport_queue *base);
void port_drop_frame(struct port_queue *queue, struct rte_mbuf *frame);

/* Frees frames that have been copied, and that no other thread refers to. */
void port_free_copied(struct rte_mbuf **frames, uint32_t count);

/* Adds a descriptor to epoll_fd, or removes it. Watching one makes each of its frames cost more. */
bool port_watch_fd(struct port_queue *queue, int fd, bool on);
