/* SPDX-License-Identifier: Apache-2.0 */
/* A DPDK port's state, and the lcores' use of its queues: bursts and receive interrupts. */
#pragma once

#include "flow/ethdev/kernel_arp.h"
#include "flow/ethdev/memif.h"
#include "flow/ethdev/steering.h"
#include "flow/inet/datapath.h"

#include <rte_spinlock.h>

struct ethdev_lcore {
	alignas(RTE_CACHE_LINE_SIZE) uint32_t turn; /* which of its queues is polled first */
	bool watches_queues;
	rte_spinlock_t send_lock; /* for the queue of its number, while lcores outnumber queues */
};

/* What the driver last reported. */
enum device_health { DEVICE_WORKS, DEVICE_NEEDS_RESET, DEVICE_RECOVERS, DEVICE_IS_GONE };

struct ethdev_port {
	struct inet_port inet;

	/* These change only while the port is paused. */
	struct device device;
	unsigned wrap_options;
	bool has_queue_fds; /* a queue's interrupt is a descriptor, readable while frames wait */
	bool wakes_on_arrival;

	struct ethdev_lcore lcores[SETTINGS_MAX_LCORES];

	/* The control thread's. */
	struct memif_relay *memif;
	struct kernel_arp *kernel_arp;
	bool is_found;
	_Atomic enum device_health health;
	uint64_t next_reset_ns;
	uint64_t next_stats_ns;
};

/* Control thread, while the port is paused: after each start and before each stop. */
void queues_attach(struct ethdev_port *self);
void queues_detach(struct ethdev_port *self);

/* As in transport_ops. */
void queues_send(struct transport_queue *base, struct packet *packet, const struct destination *to,
		 bool keep);
