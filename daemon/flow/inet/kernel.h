/* SPDX-License-Identifier: Apache-2.0 */
/* The kernel's side of a NIC that it shares with the daemon. */
#pragma once

#include "flow/inet/frame.h"

#define KERNEL_MAX_PORTS (PORT_RANGES * IPC_MAX_LANES)

struct link_state {
	bool is_up;
	uint64_t mac;
	uint32_t mtu;
	uint32_t speed_mbps; /* 0: unknown */
};

/* Control thread only. */
struct kernel_side {
	char interface[IFNAMSIZ]; /* the one that has our address; "": the address is ours alone */
	int query_socket;
	int sinks[KERNEL_MAX_PORTS];
	uint32_t sink_count;
};

void kernel_init(struct kernel_side *kernel);
void kernel_close(struct kernel_side *kernel);

bool kernel_has_address(const char *interface, uint32_t ip);
bool kernel_read_link(struct kernel_side *kernel, const char *interface, struct link_state *link);

/*
 * Shares the interface's address. Binds the local's UDP ports, so that no program takes them and
 * the kernel answers none of our datagrams with "port unreachable".
 */
int kernel_share_address(struct kernel_side *kernel, const char *interface,
			 const struct local_address *local, struct error *error);

/* From the kernel's neighbour table, or 0. */
uint64_t kernel_find_neighbour(struct kernel_side *kernel, uint32_t ip);

/* Has the kernel resolve the address, or confirm what it knows, by sending to the UDP port. */
void kernel_ask_neighbour(struct kernel_side *kernel, uint32_t ip, uint16_t port);
