/* SPDX-License-Identifier: Apache-2.0 */
/* A port that moves whole Ethernet frames: its addresses, its link and its neighbours. */
#pragma once

#include "flow/inet/kernel.h"
#include "flow/inet/neighbours.h"
#include "flow/port.h"

struct inet_path {
	struct neighbour *neighbour;
	struct endpoint endpoint;
	bool to_switch;
};

struct inet_device {
	const char *name;
	const char *driver;
	uint64_t mac;	       /* 0: that of the interface, or else any */
	const char *interface; /* the kernel's side of it, or "" */
	bool is_virtual;       /* its frames pass through that interface; the string must last */
	bool copies;	       /* see pool_create() */
	int numa_node;
};

struct inet_port {
	struct port port;
	struct local_address local;
	bool kernel_resolves; /* ARP never reaches us */

	/* The control thread's. */
	const char *link_interface; /* the kernel interface beneath a virtual device, or "" */
	void (*read_link)(const struct inet_port *inet, struct link_state *link); /* without one */
	const char *link_advice; /* what to check when the link is down */
	struct kernel_side kernel;

	struct neighbours neighbours;
};

/* As port_create(), port_open() and port_destroy(). Adds the calls for paths to ops. */
void *inet_create(size_t bytes, const struct transport_ops *ops, const struct nic_config *config);
int inet_open(struct inet_port *inet, const struct inet_device *device, struct error *error);
void inet_destroy(struct inet_port *inet);

void inet_log_start(const struct inet_port *inet);
void inet_follow_link(struct inet_port *inet);

/* Follows the link and refreshes the neighbours. */
void inet_maintain(struct inet_port *inet);

/* Any thread, when the link has come up: lets the lcores send and announce our address. */
void inet_announce(struct inet_port *inet);
