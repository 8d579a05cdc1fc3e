/* SPDX-License-Identifier: Apache-2.0 */
/* A UDP payload, as the port and the protocol hand it to each other. */
#pragma once

#include <stdint.h>

#define IP_UDP_HEADER_BYTES 28
#define SML_HEADER_BYTES 54 /* between the UDP header and a full block */

/* Addresses and ports are in host byte order throughout the daemon. */
struct packet {
	uint8_t *data; /* a new packet has room for the MTU less IP_UDP_HEADER_BYTES */
	uint32_t bytes;
	uint32_t source_ip; /* received packets only, like the ports */
	uint16_t source_port;
	uint16_t destination_port;
};
