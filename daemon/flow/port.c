/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/port.h"

#include "ipc/clock.h"
#include "util/alloc.h"
#include "util/util.h"

#include <rte_rcu_qsbr.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A queue flushes by itself after this many bytes, or a burst of small frames. */
#define FLUSH_COST (128 * KIB)
#define COST_PER_FRAME (FLUSH_COST / TRANSPORT_BURST)

static void
leave(struct port_queue *queue)
{
	rte_rcu_qsbr_thread_offline(queue->port->rcu, queue->index);
}

/* Whether the lcore may use the device and the capture, until leave(). Never waits. */
static bool
enter(struct port_queue *queue)
{
	rte_rcu_qsbr_thread_online(queue->port->rcu, queue->index);
	if (likely(queue->port->is_running))
		return true;
	leave(queue);
	return false;
}

/* rte_rcu_qsbr_synchronize() would spin, perhaps on the CPU that the awaited lcore needs. */
static void
wait_for_lcores(struct port *port)
{
	uint64_t token = rte_rcu_qsbr_start(port->rcu);

	while (rte_rcu_qsbr_check(port->rcu, token, false) == 0)
		usleep(50);
}

void
port_pause(struct port *port)
{
	port->is_running = false;
	wait_for_lcores(port);
}

static void
capture_frames(struct port_queue *queue, struct rte_mbuf **frames, uint32_t count, bool sent)
{
	struct capture *capture = queue->port->capture;

	for (uint32_t i = 0; unlikely(capture != NULL) && i < count; i++) {
		if (sent)
			frame_gather(frames[i]);
		if (queue->port->write_headers != NULL)
			queue->port->write_headers(queue, frames[i], sent);
		capture_add(capture, queue->index, frames[i], sent);
	}
}

/* Only stores to the mbuf, since a load would wait for a buffer that has left the cache. */
static struct packet *
alloc_packet(struct transport_queue *base)
{
	const struct pool *pool = &((struct port_queue *)base)->port->pool;
	struct rte_mbuf *mbuf = rte_mbuf_raw_alloc(pool->mempool);

	if (unlikely(mbuf == NULL))
		return NULL;
	mbuf->ol_flags = 0;
	mbuf->tx_offload = 0;
	*packet_of(mbuf) = (struct packet){.data = (uint8_t *)mbuf + pool->payload_offset};
	return packet_of(mbuf);
}

/* A device that copies holds no frame, so with none waiting the mbuf need not even be read. */
void
port_free_packet(struct transport_queue *base, struct packet *packet)
{
	const struct port_queue *queue = (struct port_queue *)base;

	if (queue->port->has_copying_device && queue->waiting == 0 && !queue->has_open_trains)
		rte_mempool_put(queue->port->pool.mempool, mbuf_of(packet));
	else if (packet->is_lent) /* by this lcore; an atomic update would wait for every store */
		rte_mbuf_refcnt_set(mbuf_of(packet), rte_mbuf_refcnt_read(mbuf_of(packet)) - 1);
	else
		rte_pktmbuf_free(mbuf_of(packet));
}

/* The other reference to a kept frame is this lcore's too, so the count needs no atomic update. */
void
port_free_copied(struct rte_mbuf **frames, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		if (rte_mbuf_refcnt_read(frames[i]) == 2)
			rte_mbuf_refcnt_set(frames[i], 1);
		else
			rte_pktmbuf_free(frames[i]);
	}
}

void
port_drop_frame(struct port_queue *queue, struct rte_mbuf *frame)
{
	QUEUE_COUNT(queue, tx_dropped, 1);
	rte_pktmbuf_free(frame);
}

/* Sends until the device is full, and returns how many frames have left the backlog. */
static uint32_t
send_backlog(struct port_queue *queue)
{
	uint32_t done = 0;

	for (bool is_full = false; done < queue->waiting && !is_full;) {
		struct rte_mbuf **frames = queue->backlog + done;
		int count = MIN(queue->waiting - done, queue->port->max_burst);
		uint32_t bytes = 0;
		int sent;

		for (int i = 0; i < count; i++)
			bytes += frames[i]->pkt_len;
		sent = queue->port->send_burst(queue, frames, (uint16_t)count);
		if (unlikely(sent < 0)) {
			port_drop_frame(queue, queue->backlog[done++]);
			continue;
		}
		for (int i = sent; i < count; i++)
			bytes -= frames[i]->pkt_len;
		QUEUE_COUNT(queue, tx_packets, (uint32_t)sent);
		QUEUE_COUNT(queue, tx_bytes, bytes);
		done += (uint32_t)sent;
		is_full = sent < count;
	}
	return done;
}

void
port_flush(struct transport_queue *base)
{
	struct port_queue *queue = (struct port_queue *)base;
	uint32_t done = 0;

	if (queue->waiting == 0)
		return;
	if (likely(queue->port->may_send && enter(queue))) {
		capture_frames(queue, queue->backlog + queue->stalled,
			       queue->waiting - queue->stalled, true);
		done = send_backlog(queue);
		leave(queue);
	} else {
		while (done < queue->waiting)
			port_drop_frame(queue, queue->backlog[done++]);
	}
	for (uint32_t i = done; queue->stalled == 0 && i < queue->waiting; i++)
		frame_gather(queue->backlog[i]);
	queue->stalled = queue->waiting -= done;
	memmove(queue->backlog, queue->backlog + done, queue->waiting * sizeof(struct rte_mbuf *));
	queue->unflushed_cost = 0;
}

void
port_send_frames(struct port_queue *queue, struct rte_mbuf **frames, uint32_t count)
{
	uint32_t room = queue->port->pool.budget.backlog;

	if (unlikely(queue->waiting + count > room))
		port_flush(&queue->base);
	if (unlikely(queue->waiting + count > room)) {
		while (count > 0)
			port_drop_frame(queue, frames[--count]);
	}
	for (uint32_t i = 0; i < count; i++) {
		/* Gathered now, so that a flush need not search a stalled backlog. */
		if (unlikely(queue->stalled > 0))
			frame_gather(frames[i]);
		queue->backlog[queue->waiting++] = frames[i];
		queue->unflushed_cost += MAX(frames[i]->pkt_len, COST_PER_FRAME);
	}
	if (queue->unflushed_cost >= FLUSH_COST)
		port_flush(&queue->base);
}

void
port_wake(struct port_queue *queue)
{
	/* Either the lcore's last poll sees the work, or this thread sees that it sleeps. */
	atomic_thread_fence(memory_order_seq_cst);
	if (queue->sleeping && atomic_exchange(&queue->sleeping, false))
		eventfd_write(queue->doorbell, 1);
}

/* Gives each other lcore its datagrams in one go, in the order in which they came. */
static void
hand_over(struct port_queue *queue, struct packet **packets, uint32_t count)
{
	uint32_t lcores = queue->port->config.lcores;

	for (uint32_t left; count > 0; count = left) {
		struct port_queue *owner = &queue->port->queues[packets[0]->lane % lcores];
		struct packet *batch[TRANSPORT_BURST];
		uint32_t batched = 0;
		uint32_t taken;

		left = 0;
		for (uint32_t i = 0; i < count; i++) {
			if (packets[i]->lane % lcores == owner->index)
				batch[batched++] = packets[i];
			else
				packets[left++] = packets[i];
		}
		taken = rte_ring_enqueue_burst(owner->inbox, (void **)batch, batched, NULL);
		port_wake(owner);
		QUEUE_COUNT(queue, rx_handed_over, taken);
		QUEUE_COUNT(queue, rx_dropped, batched - taken);
		while (taken < batched)
			rte_pktmbuf_free(mbuf_of(batch[taken++]));
	}
}

void
port_note_received(struct port_queue *queue, uint32_t count, uint64_t bytes)
{
	if (count > 0)
		queue->base.received_ns = clock_now_ns();
	QUEUE_COUNT(queue, rx_packets, count);
	QUEUE_COUNT(queue, rx_bytes, bytes);
}

uint32_t
port_receive(struct port_queue *queue, struct packet **packets, uint32_t room, uint64_t now_ns,
	     bool *saw_frames)
{
	const struct port *port = queue->port;
	uint32_t lcores = port->config.lcores;
	struct rte_mbuf *frames[TRANSPORT_BURST];
	struct packet *others[TRANSPORT_BURST];
	uint32_t count = 0, frame_count = 0, other_count = 0, bytes = 0;

	queue->now_ns = now_ns;
	if (lcores > 1)
		count = rte_ring_sc_dequeue_burst(queue->inbox, (void **)packets, (room + 1) / 2,
						  NULL);
	if (enter(queue)) {
		frame_count = port->receive_burst(queue, frames, room - count);
		capture_frames(queue, frames, frame_count, false);
		leave(queue);
	} else if (port->let_go != NULL) {
		port->let_go(queue);
	}
	*saw_frames |= count + frame_count > 0;
	frame_count = port->accept(queue, frames, frame_count);
	for (uint32_t i = 0; i < frame_count; i++) {
		struct packet *packet = packet_of(frames[i]);

		if (port_drops_for_test(queue)) {
			rte_pktmbuf_free(frames[i]);
		} else if (likely(lcores == 1 || packet->lane % lcores == queue->index)) {
			packets[count++] = packet;
		} else {
			others[other_count++] = packet;
		}
	}
	hand_over(queue, others, other_count);
	port_flush(&queue->base);
	for (uint32_t i = 0; i < count; i++)
		bytes += mbuf_of(packets[i])->pkt_len;
	port_note_received(queue, count, bytes);
	return count;
}

static uint32_t
receive(struct transport_queue *base, struct packet **packets, uint64_t now_ns, bool *saw_frames)
{
	*saw_frames = false;
	return port_receive((struct port_queue *)base, packets, TRANSPORT_BURST, now_ns,
			    saw_frames);
}

bool
port_watch_fd(struct port_queue *queue, int fd, bool on)
{
	return epoll_ctl(queue->epoll_fd, on ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, fd,
			 &(struct epoll_event){.events = EPOLLIN}) == 0;
}

static bool
watch_device(struct port_queue *queue, bool on)
{
	bool wakes;

	atomic_store(&queue->sleeping, on);
	if (!enter(queue))
		return false;
	wakes = queue->port->watch(queue, on);
	leave(queue);
	return wakes;
}

static int
wake_fd(struct transport_queue *base)
{
	return ((struct port_queue *)base)->epoll_fd;
}

/* Nothing signals that a full device has room again. */
static bool
arm(struct transport_queue *base)
{
	return watch_device((struct port_queue *)base, true) &&
	       ((struct port_queue *)base)->waiting == 0;
}

static void
disarm(struct transport_queue *base)
{
	struct rte_epoll_event events[2 * SETTINGS_MAX_LCORES + 1];

	/* Takes the doorbell's edge, and runs DPDK's callback that clears each interrupt. */
	rte_epoll_wait(wake_fd(base), events, RTE_DIM(events), 0);
	watch_device((struct port_queue *)base, false);
}

bool
port_note_link(struct port *port, bool is_up, uint32_t speed_mbps)
{
	uint32_t configured_mbps = port->config.port.speed_mbps;

	port->info.speed_mbps = configured_mbps != 0 ? configured_mbps : speed_mbps;
	if (is_up == port->info.link_up)
		return false;
	port->info.link_up = is_up;
	port->stats.link_changes++;
	log_at(is_up ? LEVEL_INFO : LEVEL_WARNING, "port %s: the link is %s", port->info.device,
	       is_up ? "up" : "down");
	return true;
}

static void
get_info(struct transport *transport, struct transport_info *info)
{
	const struct port *port = (struct port *)transport;

	*info = port->info;
	info->buffer_bytes = port->pool.buffer_bytes;
	info->buffers = port->pool.mempool->size;
	info->buffers_free = rte_mempool_avail_count(port->pool.mempool);
	info->buffers_reservable = port->pool.budget.reservable;
}

static void
get_stats(struct transport *transport, struct transport_stats *stats)
{
	const struct port *port = (struct port *)transport;

	*stats = port->stats;
	for (uint32_t i = 0; i < port->config.lcores; i++)
		for (size_t field = 0; field < RTE_DIM(port->queues[i].counters); field++)
			((uint64_t *)&stats->total)[field] +=
				((uint64_t *)&stats->queue[i])[field] =
					counter_get(&port->queues[i].counters[field]);
}

static struct transport_queue *
get_queue(struct transport *transport, uint32_t lcore)
{
	return &((struct port *)transport)->queues[lcore].base;
}

static int
start_capture(struct transport *transport, uint32_t snap_bytes, struct error *error)
{
	struct port *port = (struct port *)transport;
	uint32_t whole = port->info.mtu + FRAME_MAX_LINK_BYTES;

	if (port->capture != NULL)
		return error_set(error, -EBUSY, "another capture is running; wait for it to end");
	port->capture = capture_create(snap_bytes != 0 ? MIN(snap_bytes, whole) : whole);
	return port->capture != NULL ? 0 : error_set(error, -ENOMEM, "out of memory for a capture");
}

static uint32_t
drain_capture(struct transport *transport, uint32_t max_frames, captured_frame_fn *take,
	      void *context, uint64_t *dropped)
{
	struct capture *capture = ((struct port *)transport)->capture;

	*dropped = capture->dropped;
	return capture_drain(capture, max_frames, take, context);
}

static void
stop_capture(struct transport *transport)
{
	struct capture *capture = atomic_exchange(&((struct port *)transport)->capture, NULL);

	wait_for_lcores((struct port *)transport);
	if (capture != NULL)
		capture_destroy(capture);
}

/* For frames that the kernel or receive_burst has checked, before a capture writes over them. */
static int
accept_all(struct port_queue *queue, struct rte_mbuf **frames, uint16_t count)
{
	return count;
}

void *
port_create(size_t bytes, const struct transport_ops *ops, const struct nic_config *config)
{
	size_t rcu_bytes = rte_rcu_qsbr_get_memsize(config->lcores);
	struct port *port = must_have(aligned_alloc(RTE_CACHE_LINE_SIZE, bytes + rcu_bytes));

	memset(port, 0, bytes);
	port->ops = *ops;
	port->ops.get_info = get_info;
	port->ops.get_stats = get_stats;
	port->ops.get_queue = get_queue;
	port->ops.start_capture = start_capture;
	port->ops.drain_capture = drain_capture;
	port->ops.stop_capture = stop_capture;
	port->ops.alloc = alloc_packet;
	port->ops.free = port_free_packet;
	port->ops.receive = receive;
	port->ops.flush = port_flush;
	port->ops.wake_fd = wake_fd;
	port->ops.arm = arm;
	port->ops.disarm = disarm;
	port->base.ops = &port->ops;
	port->accept = accept_all;
	port->max_burst = PORT_MAX_BURST;
	port->config = *config;
	port->info.dpdk = rte_version();
	port->info.mtu = config->port.mtu;
	port->loss_threshold = (uint64_t)(config->loss_percent / 100 * 0x1p32);
	port->rcu = RTE_PTR_ADD(port, bytes);
	rte_rcu_qsbr_init(port->rcu, config->lcores);
	for (uint32_t i = 0; i < config->lcores; i++) {
		port->queues[i] = (struct port_queue){.base.ops = &port->ops,
						      .port = port,
						      .index = i,
						      .doorbell = eventfd(0, EFD_CLOEXEC),
						      .epoll_fd = epoll_create1(EPOLL_CLOEXEC)};
		rte_rcu_qsbr_thread_register(port->rcu, i);
	}
	return port;
}

int
port_open(struct port *port, bool copies, int numa_node, struct error *error)
{
	const struct pool *pool = &port->pool;

	if (pool_create(&port->pool, &port->config, copies, numa_node, error) != 0)
		return error->code;
	for (uint32_t i = 0; i < port->config.lcores; i++) {
		struct port_queue *queue = &port->queues[i];

		queue->backlog = must_alloc(pool->budget.backlog, sizeof(struct rte_mbuf *));
		queue->inbox = rte_ring_create(UNIQUE_NAME(queue), pool->budget.inbox,
					       pool->mempool->socket_id, RING_F_SC_DEQ);
		if (queue->inbox == NULL ||
		    epoll_ctl(queue->epoll_fd, EPOLL_CTL_ADD, queue->doorbell,
			      &(struct epoll_event){.events = EPOLLIN | EPOLLET}) != 0)
			return error_set(error, -ENOMEM,
					 "out of memory or file descriptors; lower lcores.count");
	}
	return 0;
}

void
port_destroy(struct port *port)
{
	stop_capture(&port->base);
	for (uint32_t i = 0; i < port->config.lcores; i++) {
		close(port->queues[i].doorbell);
		close(port->queues[i].epoll_fd);
		rte_ring_free(port->queues[i].inbox);
		free(port->queues[i].backlog);
		free(port->queues[i].trains);
		free(port->queues[i].reader);
	}
	rte_mempool_free(port->pool.mempool);
	free(port);
}
