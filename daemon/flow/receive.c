/* SPDX-License-Identifier: Apache-2.0 */
/* A worker's way from the device's queues to checked datagrams. */
#include "core/util.h"
#include "flow/port_state.h"

#include <rte_random.h>

/* Inside the gate. The queues take turns at being first, so that a busy one starves no other. */
static uint32_t
poll_queues(struct port_worker *worker, struct rte_mbuf **frames, uint32_t room)
{
	const struct device *device = &worker->port->device;
	struct gso_queue *gso = worker->port->gso;
	uint32_t pollers = device->plan.pollers;
	uint32_t first = worker->turn < device->plan.queues && worker->turn > worker->index
				 ? worker->turn
				 : worker->index;
	uint32_t queue = first;
	uint32_t count = 0;

	if (worker->index >= pollers)
		return 0;
	/* Vector drivers return nothing when asked for fewer than eight. */
	do {
		uint16_t most = (uint16_t)(room - count);

		count += gso != NULL ? gso_receive(&gso[queue], frames + count, most)
				     : rte_eth_rx_burst(device->id, (uint16_t)queue, frames + count,
							most);
		queue = queue + pollers < device->plan.queues ? queue + pollers : worker->index;
	} while (queue != first && room - count >= 8);
	worker->turn = queue;
	return count;
}

static uint32_t
receive_frames(struct port_worker *worker, struct rte_mbuf **frames, uint32_t room)
{
	struct port *port = worker->port;
	struct capture *capture;
	uint32_t count;

	if (unlikely(!gate_enter(&port->gate, worker->index)))
		return 0;
	count = poll_queues(worker, frames, room);
	capture = atomic_load(&port->capture);
	if (unlikely(capture != NULL) && count > 0)
		capture_add(capture, worker->index, frames, count, false);
	gate_leave(&port->gate, worker->index);
	return count;
}

static enum frame_kind
parse(const struct port *port, struct rte_mbuf *mbuf, struct frame_contents *contents)
{
	uint64_t checksum = mbuf->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;
	struct frame frame = {
		.data = rte_pktmbuf_mtod(mbuf, uint8_t *),
		.bytes = mbuf->data_len,
		/* NONE: the driver vouches for the data, though the field is not filled in. */
		.checksum_verified = checksum == RTE_MBUF_F_RX_L4_CKSUM_GOOD ||
				     checksum == RTE_MBUF_F_RX_L4_CKSUM_NONE,
	};

	/* A buffer holds any frame of our MTU. */
	if (unlikely(mbuf->nb_segs > 1))
		return FRAME_MALFORMED;
	if (unlikely(mbuf->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED))
		frame.stripped_vlan = mbuf->vlan_tci & RTE_ETHER_MAX_VLAN_ID;
	return frame_parse(&port->station, &frame, contents);
}

static void
answer_ping(struct port_worker *worker, struct rte_mbuf *mbuf, const struct packet *ping)
{
	uint64_t sender = mac_load(rte_pktmbuf_mtod_offset(mbuf, const uint8_t *, MAC_BYTES));

	set_frame_bounds(mbuf, frame_wrap_ping_reply(&worker->port->station, ping, sender), ping);
	mbuf->ol_flags = 0;
	transmit_frame(worker, mbuf);
}

static void
handle_other_frame(struct port_worker *worker, struct rte_mbuf *mbuf, enum frame_kind kind,
		   const struct frame_contents *contents)
{
	struct neighbours *neighbours = &worker->port->neighbours;
	struct arp reply;

	if (kind == FRAME_PING && !neighbours->kernel_answers) {
		answer_ping(worker, mbuf, &contents->packet);
		return;
	}
	if (kind == FRAME_MALFORMED)
		counter_add(&worker->counters.rx_malformed, 1);
	else if (kind != FRAME_ARP)
		counter_add(&worker->counters.rx_foreign, 1);
	else if (neighbours_receive(neighbours, &contents->arp, worker->now_ns, &reply))
		transmit_arp(worker, &reply, contents->arp.sender_mac);
	rte_pktmbuf_free(mbuf);
}

/* Gives each owner its packets in one go, in the order in which they came. */
static void
hand_over(struct port_worker *worker, struct packet **packets, uint8_t *owners, uint32_t count)
{
	while (count > 0) {
		struct port_worker *owner = &worker->port->workers[owners[0]];
		uint8_t wanted = owners[0];
		struct packet *batch[PORT_BURST];
		uint32_t batched = 0;
		uint32_t left = 0;
		uint32_t taken;

		for (uint32_t i = 0; i < count; i++) {
			if (owners[i] == wanted) {
				batch[batched++] = packets[i];
			} else {
				packets[left] = packets[i];
				owners[left++] = owners[i];
			}
		}
		taken = rte_ring_enqueue_burst(owner->inbox, (void **)batch, batched, NULL);
		wake_worker(owner);
		counter_add(&worker->counters.rx_handed_over, taken);
		counter_add(&worker->counters.rx_dropped, batched - taken);
		while (taken < batched)
			port_packet_free(batch[taken++]);
		count = left;
	}
}

/* Stores this worker's datagrams and returns how many; deals with every other frame. */
static uint32_t
sort_frames(struct port_worker *worker, struct rte_mbuf **frames, uint32_t count,
	    struct packet **own)
{
	const struct port *port = worker->port;
	struct packet *others[PORT_BURST];
	uint8_t owners[PORT_BURST];
	uint32_t own_count = 0;
	uint32_t other_count = 0;

	for (uint32_t i = 0; i < count; i++)
		rte_prefetch0(rte_pktmbuf_mtod(frames[i], const void *));
	for (uint32_t i = 0; i < count; i++) {
		struct packet *packet = packet_of(frames[i]);
		struct frame_contents contents = {0};
		enum frame_kind kind = parse(port, frames[i], &contents);
		uint32_t owner;

		if (unlikely(kind != FRAME_DATAGRAM)) {
			handle_other_frame(worker, frames[i], kind, &contents);
			continue;
		}
		if (unlikely(port->loss_threshold != 0) &&
		    rte_rand() >> 32 < port->loss_threshold) {
			counter_add(&worker->counters.rx_test_dropped, 1);
			rte_pktmbuf_free(frames[i]);
			continue;
		}
		*packet = contents.packet;
		owner = contents.port_index % port->worker_count;
		if (likely(owner == worker->index)) {
			own[own_count++] = packet;
		} else {
			others[other_count] = packet;
			owners[other_count++] = (uint8_t)owner;
		}
	}
	hand_over(worker, others, owners, other_count);
	return own_count;
}

uint32_t
port_receive(struct port_worker *worker, struct packet **packets, uint64_t now_ns, bool *worked)
{
	struct port *port = worker->port;
	struct rte_mbuf *frames[PORT_BURST];
	uint32_t frame_count;
	uint32_t count = 0;
	uint32_t bytes = 0;
	bool relayed = false;

	worker->now_ns = now_ns;
	if (port->worker_count > 1) {
		count = rte_ring_sc_dequeue_burst(worker->inbox, (void **)packets, PORT_BURST / 2,
						  NULL);
		relayed = transmit_relayed(worker);
	}
	frame_count = receive_frames(worker, frames, PORT_BURST - count);
	*worked = relayed || count + frame_count > 0;
	if (frame_count > 0)
		count += sort_frames(worker, frames, frame_count, packets + count);
	if (unlikely(atomic_load_explicit(&port->neighbours.has_requests, memory_order_relaxed)))
		transmit_arp_requests(worker);
	port_flush(worker);

	for (uint32_t i = 0; i < count; i++)
		bytes += mbuf_of(packets[i])->pkt_len;
	counter_add(&worker->counters.rx_packets, count);
	counter_add(&worker->counters.rx_bytes, bytes);
	return count;
}
