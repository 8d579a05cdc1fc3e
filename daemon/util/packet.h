/* SPDX-License-Identifier: Apache-2.0 */
/* A UDP payload, as a transport and the protocol hand it to each other. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define IP_UDP_HEADER_BYTES 28
#define SML_HEADER_BYTES 54 /* between the UDP header and a full block */

enum ecn { ECN_NONE, ECN_ECT1, ECN_ECT0, ECN_CE }; /* as in the IP header */

struct packet {
	uint8_t *data; /* a new packet has room for the MTU less IP_UDP_HEADER_BYTES */
	uint32_t bytes;
	uint8_t ecn; /* as it arrived, or to send with */

	/* Received packets only. */
	bool is_lent; /* data lies where its sender can reach it, and any receive may move it */
	uint32_t source_ip; /* in host byte order */
	uint8_t lane;
	bool from_switch; /* it came to the port that the lane has for a switch */

	/* Sent packets only: the end of the payload may lie outside data, to save a copy. */
	uint16_t external_bytes; /* included in bytes */
	union {
		const uint8_t *external; /* or NULL */
		uint8_t *own;		 /* instead, while is_lent: room for data */
	};
};

static inline void
packet_end_loan(struct packet *packet)
{
	if (packet->is_lent) {
		packet->data = memcpy(packet->own, packet->data, packet->bytes);
		packet->own = NULL;
		packet->is_lent = false;
	}
}

/* Copies a whole payload. out may be the packet's own data. */
static inline void
packet_gather(uint8_t *out, const struct packet *packet)
{
	uint32_t own_bytes = packet->bytes - packet->external_bytes;

	if (out != packet->data) {
		memcpy(out, packet->data, own_bytes);
	}
	if (packet->external != NULL) {
		memcpy(out + own_bytes, packet->external, packet->external_bytes);
	}
}
