/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/inet/frame.h"

#include "flow/inet/checksum.h"

#include <arpa/inet.h>
#include <netinet/if_ether.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>

/* A frame's headers lie at any alignment. */
#define UNALIGNED __attribute__((packed, may_alias))
#define VLAN_ID_MASK 0xfff

struct UNALIGNED link_header {
	struct ether_header ether;
	uint16_t tag; /* these two only with ETHERTYPE_VLAN */
	uint16_t tagged_type;
};

struct UNALIGNED arp_message {
	struct arphdr header;
	uint8_t sender_mac[MAC_BYTES];
	uint32_t sender_ip;
	uint8_t target_mac[MAC_BYTES];
	uint32_t target_ip;
};

/* With IP options, only ip is in its place. */
struct UNALIGNED ip_udp {
	struct iphdr ip;
	struct udphdr udp;
};

/* Never zero, which to UDP means no checksum. Elsewhere 0xffff and zero are the same number. */
static uint16_t
finish_checksum(uint64_t sum)
{
	uint16_t checksum = (uint16_t)~checksum_fold(sum);

	return checksum != 0 ? checksum : UINT16_MAX;
}

static bool
is_intact(uint64_t sum)
{
	return checksum_fold(sum) == UINT16_MAX;
}

/* The addresses are in network byte order. */
static uint64_t
pseudo_header_sum(uint32_t source, uint32_t destination, uint32_t udp_bytes)
{
	return (uint64_t)source + destination + htons(IPPROTO_UDP) + htons((uint16_t)udp_bytes);
}

static void
write_link_header(const struct local_address *local, uint8_t *out, uint64_t to_mac, uint16_t type)
{
	struct link_header *link = (struct link_header *)out;

	mac_store(link->ether.ether_dhost, to_mac);
	mac_store(link->ether.ether_shost, local->mac);
	link->ether.ether_type = htons(local->vlan != 0 ? ETHERTYPE_VLAN : type);
	if (local->vlan != 0) {
		/* The priority is the DSCP's class, as switches map it by default. */
		link->tag = htons(local->dscp >> 3 << 13 | local->vlan);
		link->tagged_type = htons(type);
	}
}

static struct arphdr
arp_header(bool is_request)
{
	return (struct arphdr){htons(ARPHRD_ETHER), htons(ETHERTYPE_IP), MAC_BYTES,
			       sizeof(uint32_t), htons(is_request ? ARPOP_REQUEST : ARPOP_REPLY)};
}

static enum frame_kind
parse_arp(const struct arp_message *message, uint32_t bytes, struct arp *arp)
{
	struct arphdr expected;

	if (bytes < sizeof(*message))
		return FRAME_MALFORMED;
	*arp = (struct arp){message->header.ar_op == htons(ARPOP_REQUEST),
			    mac_load(message->sender_mac), ntohl(message->sender_ip),
			    ntohl(message->target_ip)};
	expected = arp_header(arp->is_request);
	if (memcmp(message, &expected, sizeof(expected)) != 0)
		return FRAME_FOREIGN;
	/* The lowest bit marks multicast. */
	return arp->sender_mac == 0 || (message->sender_mac[0] & 1) ? FRAME_MALFORMED : FRAME_ARP;
}

static bool
find_lane(const struct local_address *local, uint16_t port, struct packet *packet)
{
	for (int range = 0; range < PORT_RANGES; range++) {
		uint32_t lane = (uint32_t)port - local->ports[range].first;

		if (lane < local->ports[range].count) {
			packet->lane = (uint8_t)lane;
			packet->from_switch = range == PORTS_SWITCH;
			return true;
		}
	}
	return false;
}

/* On entry the packet spans the IP payload. */
static enum frame_kind
parse_udp(const struct local_address *local, bool verified, struct packet *packet)
{
	struct udphdr udp;
	uint32_t bytes;
	uint64_t pseudo;

	if (packet->bytes < sizeof(udp))
		return FRAME_MALFORMED;
	memcpy(&udp, packet->data, sizeof(udp));
	bytes = ntohs(udp.len);
	/* An empty datagram comes from a peer's kernel_ask_neighbour(). */
	if (!find_lane(local, ntohs(udp.dest), packet) || bytes == sizeof(udp))
		return FRAME_FOREIGN;
	if (bytes < sizeof(udp) || bytes > packet->bytes)
		return FRAME_MALFORMED;
	pseudo = pseudo_header_sum(htonl(packet->source_ip), htonl(local->ip), bytes);
	if (!verified && udp.check != 0 &&
	    !(local->accepts_unfinished_checksums && udp.check == checksum_fold(pseudo)) &&
	    !is_intact(pseudo + checksum_add(packet->data, bytes)))
		return FRAME_MALFORMED;
	packet->data += sizeof(udp);
	packet->bytes = bytes - sizeof(udp);
	return FRAME_DATAGRAM;
}

static enum frame_kind
parse_ip(const struct local_address *local, uint8_t *data, uint32_t bytes, bool verified,
	 struct packet *packet)
{
	struct iphdr ip;

	if (bytes < sizeof(ip) || data[0] >> 4 != IPVERSION)
		return FRAME_MALFORMED;
	memcpy(&ip, data, sizeof(ip));
	if (ip.daddr != htonl(local->ip) ||
	    (ip.protocol != IPPROTO_UDP && ip.protocol != IPPROTO_ICMP))
		return FRAME_FOREIGN;
	if (ip.ihl * 4 < FRAME_IP_BYTES || ntohs(ip.tot_len) < ip.ihl * 4 ||
	    ntohs(ip.tot_len) > bytes || !is_intact(checksum_add(data, ip.ihl * 4)) ||
	    (ntohs(ip.frag_off) & (IP_MF | IP_OFFMASK)) != 0)
		return FRAME_MALFORMED;
	packet->data = data + ip.ihl * 4;
	packet->bytes = ntohs(ip.tot_len) - ip.ihl * 4;
	packet->source_ip = ntohl(ip.saddr);
	packet->ecn = IPTOS_ECN(ip.tos);
	if (ip.protocol == IPPROTO_UDP)
		return parse_udp(local, verified, packet);
	if (packet->bytes < ICMP_MINLEN || !is_intact(checksum_add(packet->data, packet->bytes)))
		return FRAME_MALFORMED;
	return packet->data[0] == ICMP_ECHO ? FRAME_PING : FRAME_FOREIGN;
}

enum frame_kind
frame_parse(const struct local_address *local, const struct frame *frame,
	    struct frame_contents *contents)
{
	const struct link_header *link = (const struct link_header *)frame->data;
	uint32_t offset = ETHER_HDR_LEN;
	uint16_t vlan = frame->stripped_vlan;
	uint64_t to_mac;
	uint16_t type;

	if (frame->bytes < sizeof(*link))
		return FRAME_MALFORMED;
	to_mac = mac_load(link->ether.ether_dhost);
	type = ntohs(link->ether.ether_type);
	if (type == ETHERTYPE_VLAN && vlan == 0) {
		vlan = ntohs(link->tag) & VLAN_ID_MASK;
		type = ntohs(link->tagged_type);
		offset = sizeof(*link);
	}
	if (vlan != local->vlan)
		return FRAME_FOREIGN;
	if (type == ETHERTYPE_IP && to_mac == local->mac)
		return parse_ip(local, frame->data + offset, frame->bytes - offset,
				frame->checksum_verified, &contents->packet);
	if (type == ETHERTYPE_ARP && (to_mac == local->mac || to_mac == MAC_BROADCAST))
		return parse_arp((const struct arp_message *)(frame->data + offset),
				 frame->bytes - offset, &contents->arp);
	return FRAME_FOREIGN;
}

/* Stores each field once and loads none back, which would stall. */
static uint8_t *
wrap_ip(const struct local_address *local, uint8_t *payload, uint32_t bytes, uint8_t protocol,
	uint8_t ecn, const struct frame_route *to)
{
	uint8_t *frame = payload - FRAME_IP_BYTES - local_link_bytes(local);
	struct ip_udp *headers = (struct ip_udp *)(payload - FRAME_IP_BYTES);
	uint16_t first = htons(IPVERSION << 12 | FRAME_IP_BYTES / 4 << 8 | local->dscp << 2 | ecn);
	uint16_t length = htons((uint16_t)(FRAME_IP_BYTES + bytes));
	uint32_t source = htonl(local->ip), destination = htonl(to->ip);

	write_link_header(local, frame, to->mac, ETHERTYPE_IP);
	memcpy(headers, &first, sizeof(first));
	headers->ip.tot_len = length;
	headers->ip.id = 0;
	headers->ip.frag_off = htons(IP_DF);
	headers->ip.ttl = IPDEFTTL;
	headers->ip.protocol = protocol;
	headers->ip.check = finish_checksum((uint64_t)first + length + htons(IP_DF) +
					    htons(IPDEFTTL << 8 | protocol) + source + destination);
	headers->ip.saddr = source;
	headers->ip.daddr = destination;
	return frame;
}

uint8_t *
frame_wrap_datagram(const struct local_address *local, const struct packet *packet,
		    const struct frame_route *to, bool with_checksum)
{
	uint32_t bytes = sizeof(struct udphdr) + packet->bytes;
	struct udphdr udp = {.source = htons(to->source_port),
			     .dest = htons(to->destination_port),
			     .len = htons((uint16_t)bytes)};

	if (with_checksum)
		udp.check = finish_checksum(
			pseudo_header_sum(htonl(local->ip), htonl(to->ip), bytes) + udp.source +
			udp.dest + udp.len + checksum_add(packet->data, packet->bytes));
	return wrap_ip(local, memcpy(packet->data - sizeof(udp), &udp, sizeof(udp)), bytes,
		       IPPROTO_UDP, packet->ecn, to);
}

uint8_t *
frame_wrap_ping_reply(const struct local_address *local, const struct packet *ping, uint64_t to_mac)
{
	uint16_t header[2] = {htons(ICMP_ECHOREPLY << 8 | ping->data[1])}; /* then the checksum */

	header[1] = finish_checksum(header[0] + checksum_add(ping->data + sizeof(header),
							     ping->bytes - sizeof(header)));
	return wrap_ip(local, memcpy(ping->data, header, sizeof(header)), ping->bytes, IPPROTO_ICMP,
		       ECN_NONE, &(struct frame_route){.mac = to_mac, .ip = ping->source_ip});
}

void
frame_write_arp(const struct local_address *local, uint8_t *out, const struct arp *arp,
		uint64_t to_mac)
{
	struct arp_message *message = (struct arp_message *)(out + local_link_bytes(local));

	write_link_header(local, memset(out, 0, FRAME_ARP_BYTES), to_mac, ETHERTYPE_ARP);
	message->header = arp_header(arp->is_request);
	mac_store(message->sender_mac, arp->sender_mac);
	message->sender_ip = htonl(arp->sender_ip);
	mac_store(message->target_mac, arp->is_request ? 0 : to_mac);
	message->target_ip = htonl(arp->target_ip);
}

bool
frame_is_plain_udp(const uint8_t *frame)
{
	const struct ip_udp *headers = (const struct ip_udp *)(frame + ETHER_HDR_LEN);

	return ((const struct link_header *)frame)->ether.ether_type == htons(ETHERTYPE_IP) &&
	       headers->ip.version == IPVERSION && headers->ip.ihl * 4 == FRAME_IP_BYTES &&
	       headers->ip.protocol == IPPROTO_UDP;
}

void
frame_resize_udp(uint8_t *frame, uint32_t payload_bytes)
{
	struct ip_udp *headers = (struct ip_udp *)(frame + ETHER_HDR_LEN);
	uint32_t udp_bytes = sizeof(headers->udp) + payload_bytes;

	headers->ip.tot_len = htons((uint16_t)(FRAME_IP_BYTES + udp_bytes));
	headers->ip.check = 0;
	headers->ip.check = finish_checksum(checksum_add(frame + ETHER_HDR_LEN, FRAME_IP_BYTES));
	headers->udp.len = htons((uint16_t)udp_bytes);
	headers->udp.check =
		checksum_fold(pseudo_header_sum(headers->ip.saddr, headers->ip.daddr, udp_bytes));
}
