/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/inet/datapath.h"

/* The dynamic ports. Routers hash the source port, so it picks a flow's route. */
#define FIRST_SOURCE_PORT 49152
#define SOURCE_PORTS 16384
#define ARP_BURST 2

struct rte_mbuf *
inet_wrap(struct port_queue *queue, struct packet *packet, const struct destination *to, bool keep,
	  unsigned options)
{
	const struct inet_path *path = (const struct inet_path *)to->path;
	struct inet_port *inet = (struct inet_port *)queue->port;
	struct rte_mbuf *mbuf = mbuf_of(packet);
	struct frame_route route = {path->neighbour->mac, path->endpoint.ip,
				    (uint16_t)(FIRST_SOURCE_PORT + to->flow % SOURCE_PORTS),
				    (uint16_t)(path->endpoint.udp_port + to->lane)};

	if (path->to_switch) {
		route.source_port = (uint16_t)(inet->local.ports[PORTS_SWITCH].first + to->lane);
		route.destination_port = (uint16_t)path->endpoint.udp_port;
	}
	if (keep)
		rte_mbuf_refcnt_update(mbuf, 1);
	if (unlikely(route.mac == 0)) {
		port_drop_frame(queue, mbuf);
		return NULL;
	}
	if (!(options & WRAP_EXTERNAL))
		packet_gather(packet->data, packet);
	frame_set_bounds(mbuf,
			 frame_wrap_datagram(&inet->local, packet, &route, options & WRAP_CHECKSUM),
			 packet);
	if (options & WRAP_EXTERNAL)
		mbuf->data_len -= packet->external_bytes;
	return mbuf;
}

static void
send_arp(struct port_queue *queue, const struct arp *arp, uint64_t to_mac)
{
	struct rte_mbuf *frame = rte_pktmbuf_alloc(queue->port->pool.mempool);

	if (frame == NULL)
		return;
	frame_write_arp(&((struct inet_port *)queue->port)->local,
			rte_pktmbuf_mtod(frame, uint8_t *), arp, to_mac);
	frame->pkt_len = frame->data_len = FRAME_ARP_BYTES;
	port_send_frames(queue, &frame, 1);
}

static void
broadcast(void *queue, const struct arp *request)
{
	send_arp(queue, request, MAC_BROADCAST);
}

static enum frame_kind
parse(const struct inet_port *inet, struct rte_mbuf *mbuf, struct frame_contents *contents)
{
	uint64_t checksum = mbuf->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;
	struct frame frame = {
		.data = rte_pktmbuf_mtod(mbuf, uint8_t *),
		.bytes = mbuf->data_len,
		/* NONE: the driver vouches for the data, though the field is not filled in. */
		.checksum_verified = checksum == RTE_MBUF_F_RX_L4_CKSUM_GOOD ||
				     checksum == RTE_MBUF_F_RX_L4_CKSUM_NONE,
	};

	if (unlikely(mbuf->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED))
		frame.stripped_vlan = mbuf->vlan_tci & RTE_ETHER_MAX_VLAN_ID;
	/* A buffer holds any frame of our MTU. */
	return mbuf->nb_segs > 1 ? FRAME_MALFORMED : frame_parse(&inet->local, &frame, contents);
}

static void
handle_other_frame(struct port_queue *queue, struct rte_mbuf *mbuf, enum frame_kind kind,
		   const struct frame_contents *contents)
{
	struct inet_port *inet = (struct inet_port *)queue->port;

	if (kind == FRAME_PING && !inet->neighbours.kernel_answers) {
		uint64_t sender = mac_load(rte_pktmbuf_mtod_offset(mbuf, uint8_t *, MAC_BYTES));

		frame_set_bounds(mbuf,
				 frame_wrap_ping_reply(&inet->local, &contents->packet, sender),
				 &contents->packet);
		mbuf->ol_flags = 0;
		port_send_frames(queue, &mbuf, 1);
		return;
	}
	if (kind == FRAME_MALFORMED)
		QUEUE_COUNT(queue, rx_malformed, 1);
	else if (kind != FRAME_ARP)
		QUEUE_COUNT(queue, rx_foreign, 1);
	else if (neighbours_receive(&inet->neighbours, &contents->arp, queue->now_ns))
		send_arp(queue,
			 &(struct arp){false, inet->local.mac, inet->local.ip,
				       contents->arp.sender_ip},
			 contents->arp.sender_mac);
	rte_pktmbuf_free(mbuf);
}

int
inet_accept(struct port_queue *queue, struct rte_mbuf **frames, uint16_t count)
{
	struct inet_port *inet = (struct inet_port *)queue->port;
	int kept = 0;

	for (uint32_t i = 0; i < count; i++)
		rte_prefetch0(rte_pktmbuf_mtod(frames[i], const void *));
	for (uint32_t i = 0; i < count; i++) {
		struct frame_contents contents = {0};
		enum frame_kind kind;

		if (frames[i]->ol_flags & FRAME_IS_PARSED) {
			frames[kept++] = frames[i];
			continue;
		}
		kind = parse(inet, frames[i], &contents);
		if (likely(kind == FRAME_DATAGRAM))
			*packet_of(frames[kept++] = frames[i]) = contents.packet;
		else
			handle_other_frame(queue, frames[i], kind, &contents);
	}
	if (!inet->kernel_resolves)
		neighbours_send_requests(&inet->neighbours, queue->now_ns, ARP_BURST, broadcast,
					 queue);
	return kept;
}
