/* SPDX-License-Identifier: Apache-2.0 */
/* A UDP port's state, and the lcores' use of its sockets. Each has those of its own lanes. */
#pragma once

#include "flow/inet/kernel.h"
#include "flow/train.h"
#include "flow/udp/sockets.h"

#define IPV6_EXTRA_BYTES 20 /* in its header, beyond IPv4's */

struct udp_path {
	union socket_address address; /* of lane 0 */
	bool single_frames;
};

struct udp_lcore;

struct udp_port {
	struct port port;
	struct udp_sockets sockets;
	bool sends_trains;
	struct udp_lcore *lcores[SETTINGS_MAX_LCORES];
	_Atomic uint64_t tx_errors;

	/* The control thread's. */
	char interface[IFNAMSIZ]; /* that has port.address, or "" */
	struct kernel_side kernel;
};

/* After port_open() and sockets_open(). The caller frees lcores[], also after a failure. */
int udp_queues_open(struct udp_port *self, struct error *error);
