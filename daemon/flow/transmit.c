/* SPDX-License-Identifier: Apache-2.0 */
/* A worker's way from a payload to the device's queue. */
#include "core/util.h"
#include "flow/af_packet.h"
#include "flow/port_state.h"

/* A worker flushes by itself after this many bytes, or a burst of small frames. */
#define FLUSH_COST (128 * KIB)
#define COST_PER_FRAME (FLUSH_COST / PORT_BURST)
#define MAX_BURST (2 * PORT_BURST)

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

/* A frame's borrowed bytes count in pkt_len, but not in data_len. */
static bool
is_borrowing(const struct rte_mbuf *frame)
{
	return frame->data_len != frame->pkt_len;
}

static void
make_whole(struct rte_mbuf *frame)
{
	if (is_borrowing(frame)) {
		packet_gather(packet_of(frame)->data, packet_of(frame));
		frame->data_len = (uint16_t)frame->pkt_len;
	}
}

/* Ends the borrowing of the frames that have come since the last flush and are still waiting. */
static void
make_new_frames_whole(struct backlog *backlog)
{
	uint32_t count = MIN(backlog->tail - backlog->offered, backlog->tail - backlog->head);

	for (; count > 0; count--)
		make_whole(backlog->frames[(backlog->tail - count) & backlog->mask]);
}

static void
capture_new_frames(struct port_worker *worker, struct capture *capture)
{
	struct backlog *backlog = &worker->backlog;

	make_new_frames_whole(backlog);
	while (backlog->offered != backlog->tail) {
		uint16_t count = run_length(backlog, backlog->offered);

		capture_add(capture, worker->index,
			    &backlog->frames[backlog->offered & backlog->mask], count, true);
		backlog->offered += count;
	}
}

/*
 * memif has copied a frame by the time it returns, so borrowed bytes can be a second segment on our
 * stack. The driver drops one reference to each segment, and so returns neither to a pool.
 */
static uint16_t
send_to_memif(uint16_t port_id, uint16_t queue, struct rte_mbuf **frames, uint16_t count)
{
	struct rte_mbuf tails[MAX_BURST];
	struct rte_mbuf *heads[MAX_BURST];
	uint32_t chained = 0;
	uint16_t sent;

	for (uint16_t i = 0; i < count; i++) {
		const struct packet *packet = packet_of(frames[i]);

		if (!is_borrowing(frames[i]) || rte_mbuf_refcnt_read(frames[i]) == 1) {
			make_whole(frames[i]);
			continue;
		}
		tails[chained] = (struct rte_mbuf){.buf_addr = (void *)packet->borrowed,
						   .data_len = (uint16_t)packet->borrowed_bytes,
						   .nb_segs = 1};
		rte_mbuf_refcnt_set(&tails[chained], 2);
		frames[i]->next = &tails[chained];
		frames[i]->nb_segs = 2;
		heads[chained++] = frames[i];
	}
	sent = rte_eth_tx_burst(port_id, queue, frames, count);
	while (chained-- > 0) {
		heads[chained]->next = NULL;
		heads[chained]->nb_segs = 1;
	}
	return sent;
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
	if (port->gso != NULL)
		sent = gso_send(&port->gso[queue], frames, count);
	else if (port->devargs.memif.copies)
		sent = send_to_memif(port->device.id, queue, frames, count);
	else
		sent = rte_eth_tx_burst(port->device.id, queue, frames, count);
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
		uint16_t count = MIN(run_length(backlog, backlog->head), MAX_BURST);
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
	make_new_frames_whole(backlog);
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
	make_new_frames_whole(backlog);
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
	/* Behind older frames it is likely to wait, and gso_send() may move it in among them. */
	if (backlog->head != backlog->offered)
		make_whole(frame);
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
	struct rte_mbuf *frames[MAX_BURST];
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

void
port_send(struct port_worker *worker, struct packet *packet, const struct port_path *path,
	  bool keep)
{
	struct port *port = worker->port;
	struct rte_mbuf *mbuf = mbuf_of(packet);
	uint64_t mac = neighbour_mac(path->neighbour);
	bool joins = port->gso != NULL && path->joins_frames;
	bool borrows = joins || port->devargs.memif.copies;

	if (keep)
		rte_mbuf_refcnt_update(mbuf, 1);
	if (unlikely(mac == 0)) {
		drop(worker, mbuf);
		neighbours_miss(&port->neighbours, path->neighbour, worker->now_ns);
		transmit_arp_requests(worker);
		return;
	}
	if (!borrows)
		packet_gather(packet->data, packet);
	packet->source_port = path->source_port;
	packet->destination_port = path->destination_port;
	set_frame_bounds(mbuf,
			 frame_wrap_datagram(&port->station, packet, mac, path->neighbour->ip,
					     port->software_checksum && !joins),
			 packet);
	if (port->offloaded_checksum) {
		mbuf->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_UDP_CKSUM;
		mbuf->tx_offload = rte_mbuf_tx_offload(port->station.link_bytes, FRAME_IP_BYTES, 0,
						       0, 0, 0, 0);
	}
	if (joins)
		gso_allow_joining(mbuf);
	if (borrows)
		mbuf->data_len -= (uint16_t)packet->borrowed_bytes;
	transmit_frame(worker, mbuf);
}
