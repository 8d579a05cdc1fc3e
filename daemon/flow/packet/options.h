/* SPDX-License-Identifier: Apache-2.0 */
/* port.device for a packet socket. It takes the arguments of DPDK's af_packet driver, and gso. */
#pragma once

#include "flow/nic.h"

#include <linux/if_packet.h>

#define PACKET_RECEIVE_BUFFER_BYTES (4 << 20)

struct packet_options {
	char name[NIC_NAME_BYTES];
	char interface[IFNAMSIZ];
	bool gso;
	bool bypasses_qdisc;
	uint32_t sockets;	 /* at most one for each lcore */
	struct tpacket_req ring; /* for receiving without gso */
};

int packet_options_parse(const struct nic_config *config, struct packet_options *options,
			 struct error *error);

/* Returns whether the kernel granted the socket as much as gso needs. */
bool packet_enlarge_receive_buffer(int fd);
