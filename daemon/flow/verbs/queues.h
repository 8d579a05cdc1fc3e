/* SPDX-License-Identifier: Apache-2.0 */
/* A verbs port's state, and the lcores' use of its queue pairs. */
#pragma once

#include "flow/port.h"
#include "flow/verbs/memory.h"
#include "flow/verbs/pair.h"
#include "flow/verbs/paths.h"

/* A datagram starts with its lane, as UDP's port would give it. */
#define LANE_BYTES sizeof(uint16_t)

struct verbs_port {
	struct port port;
	struct rdma_device device; /* its link changes only while the port is paused */
	struct verbs_memory memory;
	struct queue_pair pairs[SETTINGS_MAX_LCORES];
	struct verbs_paths paths;

	_Atomic bool saw_error; /* so a queue pair may have stopped */
	_Atomic uint64_t rx_errors, tx_errors, no_buffer;

	/* The control thread's. */
	struct verbs_options options;
	struct ibv_pd *domain;
	struct ibv_qp_attr identity; /* of every queue pair */
	uint32_t max_mtu;	     /* port.mtu, or what the buffers hold */
	struct error problem;	     /* why the link is down */
};

/* Sets the port's calls for the lcores. */
void verbs_queues_init(struct port *port);

/* Posts receives. For the queue's lcore, or while the port is paused. */
void verbs_queue_refill(struct port_queue *queue);
