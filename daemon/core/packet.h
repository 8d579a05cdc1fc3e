/* SPDX-License-Identifier: Apache-2.0 */
/* A UDP payload, as the port and the protocol hand it to each other. */
#pragma once

#include <stdint.h>
#include <string.h>

#define IP_UDP_HEADER_BYTES 28
#define SML_HEADER_BYTES 54 /* between the UDP header and a full block */

/* Addresses and ports are in host byte order throughout the daemon. */
struct packet {
	uint8_t *data; /* a new packet has room for the MTU less IP_UDP_HEADER_BYTES */
	uint32_t bytes;
	uint32_t source_ip; /* received packets only, like the ports */
	uint16_t source_port;
	uint16_t destination_port;
	uint32_t borrowed_bytes; /* at the end, which are missing from data */
	const uint8_t *borrowed; /* where they lie instead, or NULL */
};

/* Copies a whole payload. out may be the packet's own data. */
static inline void
packet_gather(uint8_t *out, const struct packet *packet)
{
	uint32_t own_bytes = packet->bytes - packet->borrowed_bytes;

	if (out != packet->data) {
		memcpy(out, packet->data, own_bytes);
	}
	if (packet->borrowed != NULL) {
		memcpy(out + own_bytes, packet->borrowed, packet->borrowed_bytes);
	}
}
