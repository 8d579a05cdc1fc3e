/* SPDX-License-Identifier: Apache-2.0 */
/* A daemon's UDP sockets: one for each lane, on ports that follow each other. */
#pragma once

#include "flow/nic.h"

struct udp_sockets {
	int fds[IPC_MAX_LANES];
	uint32_t count; /* that are open */
	uint16_t first_port;
	uint32_t receive_bytes; /* what the kernel granted each, its own overhead included */
	bool has_trains;	/* the kernel has UDP_GRO, and so the older UDP_SEGMENT too */
};

/*
 * Binds to port.address, or to every IPv4 and IPv6 address, and to port.udp_port, or to any free
 * ports. Asks for buffers of buffer_bytes.
 */
int sockets_open(struct udp_sockets *sockets, const struct port_settings *settings,
		 int buffer_bytes, struct error *error);

/* Also after sockets_open() has failed. */
void sockets_close(struct udp_sockets *sockets);

/* How many datagrams, or trains, the kernel has dropped for want of room. */
uint64_t sockets_count_drops(const struct udp_sockets *sockets);
