/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/ethdev/queues.h"

#include "util/util.h"

#include <rte_net.h>

#define MIN_RECEIVE_BURST 8 /* vector drivers return nothing when asked for fewer */

static struct ethdev_port *
self_of(const struct port_queue *queue)
{
	return (struct ethdev_port *)queue->port;
}

static uint16_t
receive_from(struct port_queue *queue, uint16_t number, struct rte_mbuf **frames, uint16_t room)
{
	const struct ethdev_port *self = self_of(queue);

	if (self->device.args.memif.copies)
		return memif_relay_receive(self->memif, number, queue, frames, room);
	return rte_eth_rx_burst(self->device.id, number, frames, room);
}

/* The device's queues take turns at being first, so that a busy one starves no other. */
static int
receive_burst(struct port_queue *queue, struct rte_mbuf **frames, uint16_t room)
{
	const struct device *device = &self_of(queue)->device;
	uint32_t *turn = &self_of(queue)->lcores[queue->index].turn;
	uint32_t pollers = device->plan.pollers;
	uint32_t first = *turn < device->plan.queues ? MAX(*turn, queue->index) : queue->index;
	uint32_t next = first;
	uint16_t count = 0;

	if (queue->index >= pollers)
		return 0;
	do {
		count += receive_from(queue, (uint16_t)next, frames + count, room - count);
		next = next + pollers < device->plan.queues ? next + pollers : queue->index;
	} while (next != first && room - count >= MIN_RECEIVE_BURST);
	*turn = next;
	/* Some devices chain a frame although its first buffer has room for all of it. */
	for (uint16_t i = 0; i < count; i++)
		if (unlikely(frames[i]->nb_segs > 1))
			rte_pktmbuf_linearize(frames[i]);
	return count;
}

static int
send_on(const struct device *device, uint16_t number, struct rte_mbuf **frames, uint16_t count)
{
	if (device->offloads_checksum)
		count = rte_eth_tx_prepare(device->id, number, frames, count);
	return count > 0 ? rte_eth_tx_burst(device->id, number, frames, count) : -1;
}

static int
send_on_own_queue(struct port_queue *queue, struct rte_mbuf **frames, uint16_t count)
{
	return send_on(&self_of(queue)->device, (uint16_t)queue->index, frames, count);
}

/* Treats a queue in use as full, because the lcore that holds it may have lost its CPU. */
static int
send_on_shared_queue(struct port_queue *queue, struct rte_mbuf **frames, uint16_t count)
{
	struct ethdev_port *self = self_of(queue);
	uint16_t number = (uint16_t)(queue->index % self->device.plan.queues);
	int sent;

	if (!rte_spinlock_trylock(&self->lcores[number].send_lock))
		return 0;
	sent = send_on(&self->device, number, frames, count);
	rte_spinlock_unlock(&self->lcores[number].send_lock);
	return sent;
}

static int
send_on_memif(struct port_queue *queue, struct rte_mbuf **frames, uint16_t count)
{
	return memif_relay_send(self_of(queue)->memif, (uint16_t)queue->index, frames, count);
}

static void
complete_lent_frame(struct port_queue *queue, struct rte_mbuf *frame, bool sent)
{
	if (!sent && (frame->ol_flags & FRAME_IS_PARSED))
		packet_end_loan(packet_of(frame));
}

static void
let_go_of_memif(struct port_queue *queue)
{
	const struct ethdev_port *self = self_of(queue);
	const struct queue_plan *plan = &self->device.plan;

	for (uint16_t number = queue->index; number < plan->queues; number += plan->pollers)
		memif_relay_let_go(self->memif, number);
}

void
queues_send(struct transport_queue *base, struct packet *packet, const struct destination *to,
	    bool keep)
{
	struct port_queue *queue = (struct port_queue *)base;
	const struct ethdev_port *self = self_of(queue);
	struct rte_mbuf *frame = inet_wrap(queue, packet, to, keep, self->wrap_options);

	if (unlikely(frame == NULL))
		return;
	if (self->device.offloads_checksum) {
		frame->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_UDP_CKSUM;
		frame->tx_offload = rte_mbuf_tx_offload(local_link_bytes(&self->inet.local),
							FRAME_IP_BYTES, 0, 0, 0, 0, 0);
		if (self->device.quirks & QUIRK_NEEDS_PSEUDO_SUM)
			rte_net_intel_cksum_prepare(frame);
	}
	port_send_frames(queue, &frame, 1);
}

static bool
control_interrupts(struct ethdev_port *self, int operation)
{
	const struct queue_plan *plan = &self->device.plan;
	bool all = true;

	if (!self->device.has_interrupts || self->has_queue_fds)
		return false;
	for (uint16_t number = 0; number < plan->queues; number++) {
		all &= rte_eth_dev_rx_intr_ctl_q(
			       self->device.id, number,
			       self->inet.port.queues[number % plan->pollers].epoll_fd, operation,
			       NULL) == 0;
		/* Until this call, iavf passes frames on only in fours. */
		if (operation == RTE_INTR_EVENT_ADD)
			rte_eth_dev_rx_intr_disable(self->device.id, number);
	}
	return all;
}

/* A descriptor cannot be switched off, so it leaves the epoll set instead. */
static bool
watch(struct port_queue *queue, bool on)
{
	struct ethdev_port *self = self_of(queue);
	const struct queue_plan *plan = &self->device.plan;
	bool *is_watching = &self->lcores[queue->index].watches_queues;
	uint16_t id = self->device.id;
	bool all = self->wakes_on_arrival;

	if (queue->index >= plan->pollers)
		return true;
	if (!all || !(on || *is_watching))
		return false;
	*is_watching = on;
	for (uint16_t number = queue->index; number < plan->queues; number += plan->pollers) {
		if (self->has_queue_fds)
			all &= port_watch_fd(queue, rte_eth_dev_rx_intr_ctl_q_get_fd(id, number),
					     on);
		else if (on)
			all &= rte_eth_dev_rx_intr_enable(id, number) == 0;
		else
			rte_eth_dev_rx_intr_disable(id, number);
	}
	return all;
}

void
queues_attach(struct ethdev_port *self)
{
	const struct device *device = &self->device;

	self->inet.port.receive_burst = receive_burst;
	if (device->args.memif.copies) {
		self->inet.port.send_burst = send_on_memif;
		self->inet.port.write_headers = complete_lent_frame;
		self->inet.port.let_go = let_go_of_memif;
	} else if (device->plan.queues < device->port->config.lcores) {
		self->inet.port.send_burst = send_on_shared_queue;
	} else {
		self->inet.port.send_burst = send_on_own_queue;
	}
	self->inet.port.watch = watch;
	self->has_queue_fds = device->has_interrupts && (device->quirks & QUIRK_FED_BY_KERNEL);
	self->wakes_on_arrival =
		self->has_queue_fds || control_interrupts(self, RTE_INTR_EVENT_ADD);
	self->inet.port.info.sleeps_on_interrupts = self->wakes_on_arrival;
	self->inet.port.info.queues = device->plan.queues;
}

void
queues_detach(struct ethdev_port *self)
{
	control_interrupts(self, RTE_INTR_EVENT_DEL);
}
