/* SPDX-License-Identifier: Apache-2.0 */
/* Ethernet, VLAN, ARP, IPv4, ICMP echo and UDP, as pure functions of bytes. */
#pragma once

#include "flow/inet/address.h"
#include "flow/nic.h"

#define FRAME_IP_BYTES 20
#define FRAME_ARP_BYTES 60 /* padded to Ethernet's minimum */

enum { PORTS_LANES, PORTS_SWITCH, PORT_RANGES };

/* This host's addresses on one NIC. */
struct local_address {
	uint64_t mac;
	uint32_t ip;
	uint16_t vlan; /* 0: untagged */
	uint8_t dscp;
	struct port_range ports[PORT_RANGES];
	/*
	 * The kernel passes on frames from containers and guests on this machine with the checksum
	 * left for a NIC that they never met: the field holds only the pseudo-header's sum.
	 */
	bool accepts_unfinished_checksums;
};

/* How long its frames' Ethernet header is. */
static inline uint32_t
local_link_bytes(const struct local_address *local)
{
	return local->vlan != 0 ? FRAME_MAX_LINK_BYTES : FRAME_MAX_LINK_BYTES - 4;
}

struct frame {
	uint8_t *data;
	uint32_t bytes;
	uint16_t stripped_vlan; /* the id of a tag that the NIC took off, or 0 */
	bool checksum_verified; /* UDP's, by the NIC */
};

enum frame_kind { FRAME_DATAGRAM, FRAME_ARP, FRAME_PING, FRAME_FOREIGN, FRAME_MALFORMED };

struct arp {
	bool is_request;
	uint64_t sender_mac;
	uint32_t sender_ip;
	uint32_t target_ip;
};

struct frame_contents {
	struct packet packet; /* a datagram's payload, or a ping's whole ICMP message */
	struct arp arp;
};

/* Reads nothing outside the frame, and changes nothing in it. */
enum frame_kind frame_parse(const struct local_address *local, const struct frame *frame,
			    struct frame_contents *contents);

struct frame_route {
	uint64_t mac;
	uint32_t ip;
	uint16_t source_port;
	uint16_t destination_port;
};

/*
 * Writes the headers in front of the payload and returns the start of the frame. Without
 * with_checksum, UDP's checksum is zero.
 */
uint8_t *frame_wrap_datagram(const struct local_address *local, const struct packet *packet,
			     const struct frame_route *to, bool with_checksum);

/* Likewise turns a parsed ping into its reply, which may start up to 4 bytes before the ping. */
uint8_t *frame_wrap_ping_reply(const struct local_address *local, const struct packet *ping,
			       uint64_t to_mac);

/* Writes FRAME_ARP_BYTES. */
void frame_write_arp(const struct local_address *local, uint8_t *out, const struct arp *arp,
		     uint64_t to_mac);

/* ---- For joining and cutting up untagged frames, which must have room for UDP's header. ---- */

/* UDP over IPv4 without options. frame_resize_udp() needs that. */
bool frame_is_plain_udp(const uint8_t *frame);

/* Sets the lengths and IP's checksum, and leaves UDP's unfinished. */
void frame_resize_udp(uint8_t *frame, uint32_t payload_bytes);
