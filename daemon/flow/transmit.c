/* SPDX-License-Identifier: Apache-2.0 */
/* A worker's way from a payload to the device's queue. */
#include "core/util.h"
#include "flow/af_packet.h"
#include "flow/port_state.h"

/* A worker flushes by itself after this many bytes, or a burst of small frames. */
#define FLUSH_COST (128 * KIB)
#define COST_PER_FRAME (FLUSH_COST / PORT_BURST)

struct packet *
port_packet_alloc(struct port_worker *worker)
{
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(worker->port->pool.mempool);

	if (unlikely(mbuf == NULL))
		return NULL;
	/* Where a received payload lies. A VLAN tag goes into the headroom. */
	*packet_of(mbuf) =
		(struct packet){.data = rte_pktmbuf_mtod_offset(
					mbuf, uint8_t *, RTE_ETHER_HDR_LEN + IP_UDP_HEADER_BYTES)};
	return packet_of(mbuf);
}

void
port_packet_free(struct packet *packet)
{
	rte_pktmbuf_free(mbuf_of(packet));
}

static void
drop(struct port_worker *worker, struct rte_mbuf *frame)
{
	counter_add(&worker->counters.tx_dropped, 1);
	rte_pktmbuf_free(frame);
}

static void
drop_oldest(struct port_worker *worker)
{
	struct backlog *backlog = &worker->backlog;

	drop(worker, backlog->frames[backlog->head++ & backlog->mask]);
}

/* How many frames lie side by side in the array from this position on. */
static uint16_t
run_length(const struct backlog *backlog, uint32_t position)
{
	return (uint16_t)MIN(backlog->tail - position,
			     backlog->mask + 1 - (position & backlog->mask));
}

static void
capture_new_frames(struct port_worker *worker, struct capture *capture)
{
	struct backlog *backlog = &worker->backlog;

	while (backlog->offered != backlog->tail) {
		uint16_t count = run_length(backlog, backlog->offered);

		capture_add(capture, worker->index,
			    &backlog->frames[backlog->offered & backlog->mask], count, true);
		backlog->offered += count;
	}
}

static uint16_t
send_burst(struct port_worker *worker, struct rte_mbuf **frames, uint16_t count)
{
	const struct port *port = worker->port;
	uint16_t queue = (uint16_t)worker->index;
	uint32_t bytes = 0;
	uint16_t sent;

	for (uint16_t i = 0; i < count; i++)
		bytes += frames[i]->pkt_len;
	errno = 0;
	sent = port->gso != NULL ? gso_send(&port->gso[queue], frames, count)
				 : rte_eth_tx_burst(port->device.id, queue, frames, count);
	/*
	 * When it pushes back after taking some frames, the kernel reports only its success, so any
	 * burst of several may have left some behind.
	 */
	if (port->devargs.kind == DEVICE_AF_PACKET && port->gso == NULL)
		worker->kernel_holds_frames = sent > 1 || af_packet_was_pushed_back(errno);
	for (uint16_t i = sent; i < count; i++)
		bytes -= frames[i]->pkt_len;
	counter_add(&worker->counters.tx_packets, sent);
	counter_add(&worker->counters.tx_bytes, bytes);
	return sent;
}

static void
flush_to_device(struct port_worker *worker)
{
	const struct port *port = worker->port;
	struct capture *capture = atomic_load(&port->capture);
	struct backlog *backlog = &worker->backlog;

	if (unlikely(capture != NULL))
		capture_new_frames(worker, capture);
	if (backlog->head == backlog->tail)
		worker->kernel_holds_frames = af_packet_resume(port->queue_fds[worker->index]);
	while (backlog->head != backlog->tail) {
		struct rte_mbuf **frames = &backlog->frames[backlog->head & backlog->mask];
		uint16_t count = MIN(run_length(backlog, backlog->head), 2 * PORT_BURST);
		uint16_t sent;

		if (port->offloaded_checksum)
			count = rte_eth_tx_prepare(port->device.id, (uint16_t)worker->index, frames,
						   count);
		if (unlikely(count == 0)) {
			drop_oldest(worker);
			continue;
		}
		sent = send_burst(worker, frames, count);
		backlog->head += sent;
		if (sent < count)
			return;
	}
}

static void
flush_to_worker(struct port_worker *worker, struct port_worker *relay)
{
	struct backlog *backlog = &worker->backlog;
	unsigned taken;

	worker->kernel_holds_frames = false;
	do {
		taken = rte_ring_enqueue_burst(
			relay->outbox, (void **)&backlog->frames[backlog->head & backlog->mask],
			run_length(backlog, backlog->head), NULL);
		backlog->head += taken;
	} while (taken > 0 && backlog->head != backlog->tail);
	wake_worker(relay);
}

/* What a full queue does not take stays in the backlog, for the next flush or receive. */
void
port_flush(struct port_worker *worker)
{
	struct port *port = worker->port;
	struct backlog *backlog = &worker->backlog;

	if (!transmit_is_pending(worker))
		return;
	if (likely(atomic_load_explicit(&port->link_up, memory_order_relaxed) &&
		   gate_enter(&port->gate, worker->index))) {
		if (likely(worker->index < port->device.plan.queues))
			flush_to_device(worker);
		else
			flush_to_worker(worker,
					&port->workers[worker->index % port->device.plan.queues]);
		gate_leave(&port->gate, worker->index);
	} else {
		while (backlog->head != backlog->tail)
			drop_oldest(worker);
		worker->kernel_holds_frames = false;
	}
	backlog->offered = backlog->tail;
	backlog->unflushed_cost = 0;
}

void
transmit_frame(struct port_worker *worker, struct rte_mbuf *frame)
{
	struct backlog *backlog = &worker->backlog;

	if (unlikely(backlog->tail - backlog->head > backlog->mask)) {
		port_flush(worker);
		if (backlog->tail - backlog->head > backlog->mask) {
			drop(worker, frame);
			return;
		}
	}
	backlog->frames[backlog->tail++ & backlog->mask] = frame;
	backlog->unflushed_cost += MAX(frame->pkt_len, COST_PER_FRAME);
	if (backlog->unflushed_cost >= FLUSH_COST)
		port_flush(worker);
}

bool
transmit_relayed(struct port_worker *worker)
{
	struct backlog *backlog = &worker->backlog;
	uint32_t room = backlog->mask + 1 - (backlog->tail - backlog->head);
	struct rte_mbuf *frames[2 * PORT_BURST];
	unsigned count = rte_ring_sc_dequeue_burst(worker->outbox, (void **)frames,
						   MIN(room, ARRAY_SIZE(frames)), NULL);

	for (unsigned i = 0; i < count; i++)
		transmit_frame(worker, frames[i]);
	return count > 0;
}

void
transmit_arp(struct port_worker *worker, const struct arp *arp, uint64_t to_mac)
{
	struct rte_mbuf *frame = rte_pktmbuf_alloc(worker->port->pool.mempool);

	if (frame == NULL)
		return;
	frame_write_arp(&worker->port->station, rte_pktmbuf_mtod(frame, uint8_t *), arp, to_mac);
	frame->pkt_len = frame->data_len = FRAME_ARP_BYTES;
	transmit_frame(worker, frame);
}

static void
broadcast(void *worker, const struct arp *request)
{
	transmit_arp(worker, request, MAC_BROADCAST);
}

void
transmit_arp_requests(struct port_worker *worker)
{
	struct port *port = worker->port;

	if (!port->kernel_resolves)
		neighbours_send_requests(&port->neighbours, worker->now_ns, broadcast, worker);
}

/*
 * memif has copied a frame by the time it returns, so a borrowed payload can be a second segment
 * for the length of the call. Returns false if the frame must wait, and therefore be made whole.
 */
static bool
send_borrowed(struct port_worker *worker, struct rte_mbuf *head, const struct packet *packet)
{
	struct port *port = worker->port;
	/* The driver drops one reference, and so never returns it to a pool. */
	struct rte_mbuf tail = {.buf_addr = (void *)packet->borrowed,
				.data_len = (uint16_t)packet->borrowed_bytes,
				.nb_segs = 1};
	bool sent = false;

	port_flush(worker);
	if (transmit_is_pending(worker) || worker->index >= port->device.plan.queues ||
	    atomic_load(&port->capture) != NULL ||
	    !atomic_load_explicit(&port->link_up, memory_order_relaxed) ||
	    !gate_enter(&port->gate, worker->index))
		return false;
	rte_mbuf_refcnt_set(&tail, 2);
	head->next = &tail;
	head->nb_segs = 2;
	head->data_len -= tail.data_len;
	sent = send_burst(worker, &head, 1) == 1;
	head->next = NULL;
	head->nb_segs = 1;
	head->data_len += tail.data_len;
	gate_leave(&port->gate, worker->index);
	return sent;
}

void
port_send(struct port_worker *worker, struct packet *packet, const struct port_path *path,
	  bool keep)
{
	struct port *port = worker->port;
	struct rte_mbuf *mbuf = mbuf_of(packet);
	uint64_t mac = neighbour_mac(path->neighbour);
	/* Without keep, the driver would free the mbuf while it has a segment on our stack. */
	bool lends = packet->borrowed != NULL && keep && port->devargs.memif.copies;

	if (keep)
		rte_mbuf_refcnt_update(mbuf, 1);
	if (unlikely(mac == 0)) {
		drop(worker, mbuf);
		neighbours_miss(&port->neighbours, path->neighbour, worker->now_ns);
		transmit_arp_requests(worker);
		return;
	}
	if (!lends)
		packet_gather(packet->data, packet);
	packet->source_port = path->source_port;
	packet->destination_port = path->destination_port;
	set_frame_bounds(mbuf,
			 frame_wrap_datagram(&port->station, packet, mac, path->neighbour->ip,
					     port->software_checksum),
			 packet);
	if (port->offloaded_checksum) {
		mbuf->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_UDP_CKSUM;
		mbuf->tx_offload = rte_mbuf_tx_offload(port->station.link_bytes, FRAME_IP_BYTES, 0,
						       0, 0, 0, 0);
	}
	if (lends && send_borrowed(worker, mbuf, packet))
		return;
	if (lends)
		packet_gather(packet->data, packet);
	transmit_frame(worker, mbuf);
}
