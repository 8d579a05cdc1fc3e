/* SPDX-License-Identifier: Apache-2.0 */
/* A sleeping worker's one descriptor: an epoll set of its doorbell and its queues. */
#include "core/util.h"
#include "flow/port_state.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

static void
clear_doorbell(int fd, void *unused)
{
	eventfd_t rings;

	eventfd_read(fd, &rings);
}

int
wake_init(struct port_worker *worker)
{
	worker->doorbell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	worker->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	worker->doorbell_event.epdata =
		(struct rte_epoll_data){.event = EPOLLIN, .cb_fun = clear_doorbell};
	if (worker->doorbell < 0 || worker->epoll_fd < 0)
		return -1;
	return rte_epoll_ctl(worker->epoll_fd, EPOLL_CTL_ADD, worker->doorbell,
			     &worker->doorbell_event);
}

void
wake_close(struct port_worker *worker)
{
	if (worker->doorbell > 0)
		close(worker->doorbell);
	if (worker->epoll_fd > 0)
		close(worker->epoll_fd);
}

void
wake_worker(struct port_worker *worker)
{
	/* Either the worker's last poll sees the work, or this sees that it sleeps. */
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load_explicit(&worker->sleeping, memory_order_relaxed) &&
	    atomic_exchange(&worker->sleeping, false))
		eventfd_write(worker->doorbell, 1);
}

static bool
control_interrupts(struct port *port, int operation)
{
	const struct queue_plan *plan = &port->device.plan;
	bool all = port->device.has_interrupts && !port->has_queue_fds;

	for (uint16_t queue = 0; queue < plan->queues && all; queue++)
		all = rte_eth_dev_rx_intr_ctl_q(port->device.id, queue,
						port->workers[queue % plan->pollers].epoll_fd,
						operation, NULL) == 0;
	return all;
}

void
wake_attach_queues(struct port *port)
{
	const struct device *device = &port->device;

	/* tap's interrupt is the queue's own descriptor, which has no way to be switched on or off.
	 */
	if (device->has_interrupts && (device->quirks & QUIRK_FED_BY_KERNEL)) {
		for (uint16_t queue = 0; queue < device->plan.queues; queue++)
			port->queue_fds[queue] =
				rte_eth_dev_rx_intr_ctl_q_get_fd(device->id, queue);
		port->has_queue_fds = true;
	}
	port->wakes_on_arrival =
		port->has_queue_fds || control_interrupts(port, RTE_INTR_EVENT_ADD);
}

void
wake_detach_queues(struct port *port)
{
	control_interrupts(port, RTE_INTR_EVENT_DEL);
}

/* Only around a sleep, because a watched queue makes every frame cost more. */
static bool
watch_queue(struct port_worker *worker, uint16_t queue, bool on)
{
	const struct port *port = worker->port;
	struct rte_epoll_event *event = &worker->queue_events[queue];

	if (!port->has_queue_fds)
		return (on ? rte_eth_dev_rx_intr_enable(port->device.id, queue)
			   : rte_eth_dev_rx_intr_disable(port->device.id, queue)) == 0;
	event->epdata.event = EPOLLIN;
	return rte_epoll_ctl(worker->epoll_fd, on ? EPOLL_CTL_ADD : EPOLL_CTL_DEL,
			     port->queue_fds[queue], event) == 0;
}

static bool
watch_queues(struct port_worker *worker, bool on)
{
	struct port *port = worker->port;
	const struct queue_plan *plan = &port->device.plan;
	bool all = true;

	worker->watches_queues = false;
	if (!gate_enter(&port->gate, worker->index))
		return false;
	if (worker->index < plan->pollers) {
		all = port->wakes_on_arrival;
		worker->watches_queues = on && all;
		for (uint32_t queue = worker->index; queue < plan->queues && port->wakes_on_arrival;
		     queue += plan->pollers)
			all &= watch_queue(worker, (uint16_t)queue, on);
	}
	gate_leave(&port->gate, worker->index);
	return all;
}

int
port_wake_fd(struct port_worker *worker)
{
	return worker->epoll_fd;
}

bool
port_sleep_begin(struct port_worker *worker)
{
	atomic_store(&worker->sleeping, true);
	atomic_thread_fence(memory_order_seq_cst);
	/* Nothing signals that a full queue has room again. */
	return watch_queues(worker, true) && !transmit_is_pending(worker);
}

void
port_sleep_end(struct port_worker *worker)
{
	struct rte_epoll_event events[DEVICE_MAX_QUEUES + 1];

	atomic_store_explicit(&worker->sleeping, false, memory_order_relaxed);
	/* Reads each descriptor that is ready, as its kind requires. */
	rte_epoll_wait(worker->epoll_fd, events, ARRAY_SIZE(events), 0);
	if (worker->watches_queues)
		watch_queues(worker, false);
}
