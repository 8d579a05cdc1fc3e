/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/frame.h"

#include "flow/checksum.h"

#include <arpa/inet.h>
#include <net/ethernet.h>
#include <net/if_arp.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <string.h>

/* Offsets and sizes, since a frame's headers lie at any alignment. */
enum { ETHER_SOURCE = 6, ETHER_TYPE = 12, VLAN_TAG_BYTES = 4, VLAN_ID_MASK = 0xfff };
enum {
	ARP_OPERATION = 6,
	ARP_SENDER_MAC = 8,
	ARP_SENDER_IP = 14,
	ARP_TARGET_MAC = 18,
	ARP_TARGET_IP = 24,
	ARP_BYTES = 28,
};
enum {
	IPV4_SERVICE = 1,
	IPV4_LENGTH = 2,
	IPV4_FRAGMENT = 6,
	IPV4_TTL = 8,
	IPV4_PROTOCOL = 9,
	IPV4_CHECKSUM = 10,
	IPV4_SOURCE = 12,
	IPV4_DESTINATION = 16,
};
enum { UDP_DESTINATION = 2, UDP_LENGTH = 4, UDP_CHECKSUM = 6, UDP_BYTES = 8 };
enum { ICMP_CHECKSUM = 2 };
enum { PLAIN_IPV4 = IPVERSION << 4 | FRAME_IP_BYTES / 4 }; /* a header's first byte */

static const uint8_t arp_for_ipv4[ARP_OPERATION] = {0, ARPHRD_ETHER, 8, 0, MAC_BYTES, 4};

static uint16_t
load16(const uint8_t *at)
{
	return (uint16_t)(at[0] << 8 | at[1]);
}

static uint32_t
load32(const uint8_t *at)
{
	return (uint32_t)load16(at) << 16 | load16(at + 2);
}

static void
store16(uint8_t *at, uint32_t value)
{
	uint16_t wire = htons((uint16_t)value);

	memcpy(at, &wire, sizeof(wire));
}

static void
store32(uint8_t *at, uint32_t value)
{
	uint32_t wire = htonl(value);

	memcpy(at, &wire, sizeof(wire));
}

/* Never zero, which to UDP means no checksum. Elsewhere 0xffff and zero are the same number. */
static void
store_checksum(uint8_t *at, uint64_t sum)
{
	uint16_t checksum = (uint16_t)~checksum_fold(sum);

	if (checksum == 0)
		checksum = UINT16_MAX;
	memcpy(at, &checksum, sizeof(checksum));
}

static bool
is_intact(uint64_t sum)
{
	return checksum_fold(sum) == UINT16_MAX;
}

static uint64_t
pseudo_header_sum(uint32_t source, uint32_t destination, uint32_t udp_bytes)
{
	return (uint64_t)htonl(source) + htonl(destination) + htons(IPPROTO_UDP) +
	       htons((uint16_t)udp_bytes);
}

void
station_prepare(struct station *station)
{
	uint8_t *ip;

	memset(station->headers, 0, sizeof(station->headers));
	mac_store(station->headers + ETHER_SOURCE, station->mac);
	station->link_bytes = ETHER_HDR_LEN;
	if (station->vlan != 0) {
		/* The priority is the DSCP's class, as switches map it by default. */
		store16(station->headers + ETHER_TYPE, ETHERTYPE_VLAN);
		store16(station->headers + ETHER_HDR_LEN, station->dscp >> 3 << 13 | station->vlan);
		station->link_bytes += VLAN_TAG_BYTES;
	}
	ip = station->headers + station->link_bytes;
	store16(ip - ETHER_TYPE_LEN, ETHERTYPE_IP);
	ip[0] = PLAIN_IPV4;
	ip[IPV4_SERVICE] = (uint8_t)(station->dscp << 2);
	store16(ip + IPV4_FRAGMENT, IP_DF);
	ip[IPV4_TTL] = IPDEFTTL;
	store32(ip + IPV4_SOURCE, station->ip);
	station->ip_header_sum = checksum_add(ip, FRAME_IP_BYTES);
}

static enum frame_kind
parse_arp(const uint8_t *data, uint32_t bytes, struct arp *arp)
{
	if (bytes < ARP_BYTES)
		return FRAME_MALFORMED;
	if (memcmp(data, arp_for_ipv4, sizeof(arp_for_ipv4)) != 0)
		return FRAME_FOREIGN;
	arp->is_request = load16(data + ARP_OPERATION) == ARPOP_REQUEST;
	if (!arp->is_request && load16(data + ARP_OPERATION) != ARPOP_REPLY)
		return FRAME_FOREIGN;
	arp->sender_mac = mac_load(data + ARP_SENDER_MAC);
	arp->sender_ip = load32(data + ARP_SENDER_IP);
	arp->target_ip = load32(data + ARP_TARGET_IP);
	if (arp->sender_mac == 0 || (data[ARP_SENDER_MAC] & 1) != 0) /* nobody, or a group */
		return FRAME_MALFORMED;
	return FRAME_ARP;
}

static enum frame_kind
parse_icmp(const struct packet *message)
{
	if (message->bytes < ICMP_MINLEN || !is_intact(checksum_add(message->data, message->bytes)))
		return FRAME_MALFORMED;
	return message->data[0] == ICMP_ECHO ? FRAME_PING : FRAME_FOREIGN;
}

static bool
find_port(const struct station *station, uint16_t port, uint32_t *index)
{
	for (int range = 0; range < PORT_RANGES; range++) {
		*index = (uint32_t)port - station->ports[range].first;
		if (*index < station->ports[range].count)
			return true;
	}
	return false;
}

static bool
udp_is_intact(const struct station *station, const uint8_t *udp, uint32_t bytes, uint32_t source)
{
	uint64_t pseudo = pseudo_header_sum(source, station->ip, bytes);
	uint16_t field;

	memcpy(&field, udp + UDP_CHECKSUM, sizeof(field));
	if (field == 0)
		return true;
	if (station->accepts_unfinished_checksums && field == checksum_fold(pseudo))
		return true;
	return is_intact(pseudo + checksum_add(udp, bytes));
}

/* On entry contents->packet spans the IP payload. */
static enum frame_kind
parse_udp(const struct station *station, bool verified, struct frame_contents *contents)
{
	struct packet *packet = &contents->packet;
	const uint8_t *udp = packet->data;
	uint32_t bytes;

	if (packet->bytes < UDP_BYTES)
		return FRAME_MALFORMED;
	packet->source_port = load16(udp);
	packet->destination_port = load16(udp + UDP_DESTINATION);
	if (!find_port(station, packet->destination_port, &contents->port_index))
		return FRAME_FOREIGN;
	bytes = load16(udp + UDP_LENGTH);
	if (bytes < UDP_BYTES || bytes > packet->bytes)
		return FRAME_MALFORMED;
	if (bytes == UDP_BYTES) /* a peer's kernel, made to resolve our address */
		return FRAME_FOREIGN;
	if (!verified && !udp_is_intact(station, udp, bytes, packet->source_ip))
		return FRAME_MALFORMED;
	packet->data += UDP_BYTES;
	packet->bytes = bytes - UDP_BYTES;
	return FRAME_DATAGRAM;
}

static enum frame_kind
parse_ip(const struct station *station, const struct frame *frame, uint32_t offset,
	 struct frame_contents *contents)
{
	uint8_t *ip = frame->data + offset;
	uint32_t header_bytes;
	uint32_t total_bytes;

	if (frame->bytes - offset < FRAME_IP_BYTES || ip[0] >> 4 != IPVERSION)
		return FRAME_MALFORMED;
	if (load32(ip + IPV4_DESTINATION) != station->ip ||
	    (ip[IPV4_PROTOCOL] != IPPROTO_UDP && ip[IPV4_PROTOCOL] != IPPROTO_ICMP))
		return FRAME_FOREIGN;
	header_bytes = (ip[0] & 0xfU) * 4;
	total_bytes = load16(ip + IPV4_LENGTH);
	if (header_bytes < FRAME_IP_BYTES || total_bytes < header_bytes ||
	    total_bytes > frame->bytes - offset || !is_intact(checksum_add(ip, header_bytes)) ||
	    (load16(ip + IPV4_FRAGMENT) & (IP_MF | IP_OFFMASK)) != 0)
		return FRAME_MALFORMED;
	contents->packet.data = ip + header_bytes;
	contents->packet.bytes = total_bytes - header_bytes;
	contents->packet.source_ip = load32(ip + IPV4_SOURCE);
	if (ip[IPV4_PROTOCOL] == IPPROTO_ICMP)
		return parse_icmp(&contents->packet);
	return parse_udp(station, frame->checksum_verified, contents);
}

enum frame_kind
frame_parse(const struct station *station, const struct frame *frame,
	    struct frame_contents *contents)
{
	uint32_t offset = ETHER_HDR_LEN;
	uint16_t vlan = frame->stripped_vlan;
	uint64_t to_mac;
	uint16_t type;

	if (frame->bytes < FRAME_MAX_LINK_BYTES)
		return FRAME_MALFORMED;
	to_mac = mac_load(frame->data);
	type = load16(frame->data + ETHER_TYPE);
	if (type == ETHERTYPE_VLAN && vlan == 0) {
		vlan = load16(frame->data + offset) & VLAN_ID_MASK;
		type = load16(frame->data + ETHER_TYPE + VLAN_TAG_BYTES);
		offset += VLAN_TAG_BYTES;
	}
	if (vlan != station->vlan)
		return FRAME_FOREIGN;
	if (type == ETHERTYPE_IP && to_mac == station->mac)
		return parse_ip(station, frame, offset, contents);
	if (type == ETHERTYPE_ARP && (to_mac == station->mac || to_mac == MAC_BROADCAST))
		return parse_arp(frame->data + offset, frame->bytes - offset, &contents->arp);
	return FRAME_FOREIGN;
}

static uint8_t *
wrap_ip(const struct station *station, uint8_t *payload, uint32_t bytes, uint8_t protocol,
	uint64_t to_mac, uint32_t to_ip)
{
	uint8_t *ip = payload - FRAME_IP_BYTES;
	uint8_t *frame = ip - station->link_bytes;
	uint16_t total_bytes = (uint16_t)(FRAME_IP_BYTES + bytes);

	/* Two copies of constant size, which overlap when there is no tag. */
	memcpy(frame, station->headers, FRAME_MAX_LINK_BYTES);
	memcpy(ip, station->headers + station->link_bytes, FRAME_IP_BYTES);
	store32(frame, (uint32_t)(to_mac >> 16));
	store16(frame + sizeof(uint32_t), (uint16_t)to_mac);
	store16(ip + IPV4_LENGTH, total_bytes);
	ip[IPV4_PROTOCOL] = protocol;
	store32(ip + IPV4_DESTINATION, to_ip);
	store_checksum(ip + IPV4_CHECKSUM, station->ip_header_sum + htons(total_bytes) +
						   htons(protocol) + htonl(to_ip));
	return frame;
}

uint8_t *
frame_wrap_datagram(const struct station *station, const struct packet *packet, uint64_t to_mac,
		    uint32_t to_ip, bool with_checksum)
{
	uint8_t *udp = packet->data - UDP_BYTES;
	uint32_t bytes = UDP_BYTES + packet->bytes;

	store16(udp, packet->source_port);
	store16(udp + UDP_DESTINATION, packet->destination_port);
	store16(udp + UDP_LENGTH, bytes);
	store16(udp + UDP_CHECKSUM, 0);
	/* Loading the header back so soon after storing it would stall. */
	if (with_checksum)
		store_checksum(udp + UDP_CHECKSUM,
			       pseudo_header_sum(station->ip, to_ip, bytes) +
				       htons(packet->source_port) +
				       htons(packet->destination_port) + htons((uint16_t)bytes) +
				       checksum_add(packet->data, packet->bytes));
	return wrap_ip(station, udp, bytes, IPPROTO_UDP, to_mac, to_ip);
}

uint8_t *
frame_wrap_ping_reply(const struct station *station, const struct packet *ping, uint64_t to_mac)
{
	ping->data[0] = ICMP_ECHOREPLY;
	store16(ping->data + ICMP_CHECKSUM, 0);
	store_checksum(ping->data + ICMP_CHECKSUM, checksum_add(ping->data, ping->bytes));
	return wrap_ip(station, ping->data, ping->bytes, IPPROTO_ICMP, to_mac, ping->source_ip);
}

void
frame_write_arp(const struct station *station, uint8_t *out, const struct arp *arp, uint64_t to_mac)
{
	uint8_t *body = out + station->link_bytes;

	memset(out, 0, FRAME_ARP_BYTES);
	memcpy(out, station->headers, station->link_bytes);
	mac_store(out, to_mac);
	store16(body - ETHER_TYPE_LEN, ETHERTYPE_ARP);
	memcpy(body, arp_for_ipv4, sizeof(arp_for_ipv4));
	store16(body + ARP_OPERATION, arp->is_request ? ARPOP_REQUEST : ARPOP_REPLY);
	mac_store(body + ARP_SENDER_MAC, arp->sender_mac);
	store32(body + ARP_SENDER_IP, arp->sender_ip);
	if (!arp->is_request)
		mac_store(body + ARP_TARGET_MAC, to_mac);
	store32(body + ARP_TARGET_IP, arp->target_ip);
}

bool
frame_is_plain_udp(const uint8_t *frame)
{
	const uint8_t *ip = frame + ETHER_HDR_LEN;

	return load16(frame + ETHER_TYPE) == ETHERTYPE_IP && ip[0] == PLAIN_IPV4 &&
	       ip[IPV4_PROTOCOL] == IPPROTO_UDP;
}

bool
frame_is_same_flow(const uint8_t *frame, const uint8_t *other)
{
	const size_t from = ETHER_HDR_LEN + IPV4_SOURCE;
	const size_t to = ETHER_HDR_LEN + FRAME_IP_BYTES + UDP_LENGTH;

	return frame_is_plain_udp(other) && memcmp(frame + from, other + from, to - from) == 0;
}

void
frame_resize_udp(uint8_t *frame, uint32_t payload_bytes)
{
	uint8_t *ip = frame + ETHER_HDR_LEN;
	uint8_t *udp = ip + FRAME_IP_BYTES;
	uint16_t unfinished = checksum_fold(pseudo_header_sum(load32(ip + IPV4_SOURCE),
							      load32(ip + IPV4_DESTINATION),
							      UDP_BYTES + payload_bytes));

	store16(ip + IPV4_LENGTH, IP_UDP_HEADER_BYTES + payload_bytes);
	store16(ip + IPV4_CHECKSUM, 0);
	store_checksum(ip + IPV4_CHECKSUM, checksum_add(ip, FRAME_IP_BYTES));
	store16(udp + UDP_LENGTH, UDP_BYTES + payload_bytes);
	memcpy(udp + UDP_CHECKSUM, &unfinished, sizeof(unfinished));
}
