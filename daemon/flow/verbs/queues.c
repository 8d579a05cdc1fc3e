/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/verbs/queues.h"

#include "flow/inet/frame.h"
#include "util/util.h"

#include <netinet/ip.h>
#include <rte_rcu_qsbr.h>

#define REFILL_BATCH 16

/* A device writes the global route header, or room for it, in front of each datagram. */
_Static_assert(sizeof(struct ibv_grh) + LANE_BYTES == FRAME_HEADER_BYTES,
	       "payloads lie where they do behind Ethernet, IPv4 and UDP");

/* A datagram's other end. It lies at the start of the frame's headroom, since a path may close. */
struct envelope {
	struct ibv_ah *handle;
	uint32_t qpn;
	uint32_t qkey;
	uint32_t gid_tail; /* for a capture */
	uint16_t lane;
};

static struct verbs_port *
self_of(const struct port_queue *queue)
{
	return (struct verbs_port *)queue->port;
}

static struct queue_pair *
pair_of(const struct port_queue *queue)
{
	return &self_of(queue)->pairs[queue->index];
}

static struct envelope *
envelope_of(const struct rte_mbuf *frame)
{
	return frame->buf_addr;
}

static uint32_t
gid_tail(const struct ip_address *gid)
{
	return ntohl(gid->in6.s6_addr32[3]);
}

static void
note_error(struct verbs_port *self, _Atomic uint64_t *errors)
{
	(*errors)++;
	self->saw_error = true;
}

static void
send_packet(struct transport_queue *base, struct packet *packet, const struct destination *to,
	    bool keep)
{
	struct port_queue *queue = (struct port_queue *)base;
	const struct verbs_path *path = (const struct verbs_path *)to->path;
	const struct address_handles *handles =
		atomic_load_explicit(&path->handles, memory_order_acquire);
	struct rte_mbuf *frame = mbuf_of(packet);

	if (keep)
		rte_mbuf_refcnt_update(frame, 1);
	if (unlikely(handles == NULL)) {
		port_drop_frame(queue, frame);
		return;
	}
	*envelope_of(frame) =
		(struct envelope){handles->handle[to->flow % handles->flows],
				  path->remote.qpn[to->lane % path->remote.qps], path->remote.qkey,
				  gid_tail(&path->remote.gid), (uint16_t)to->lane};
	packet_gather(packet->data, packet);
	frame_set_bounds(frame, packet->data - FRAME_HEADER_BYTES, packet);
	port_send_frames(queue, &frame, 1);
}

static void
reap_sends(struct port_queue *queue)
{
	struct work_queue *sends = &pair_of(queue)->sends;
	struct ibv_wc done[PORT_MAX_BURST];

	for (int count = PORT_MAX_BURST; count == PORT_MAX_BURST && sends->outstanding > 0;) {
		count = ibv_poll_cq(sends->completions, PORT_MAX_BURST, done);
		for (int i = 0; i < count; i++) {
			if (unlikely(done[i].status != IBV_WC_SUCCESS))
				note_error(self_of(queue), &self_of(queue)->tx_errors);
			rte_pktmbuf_free(work_take(sends, done[i].wr_id));
		}
	}
}

static int
send_burst(struct port_queue *queue, struct rte_mbuf **frames, uint16_t count)
{
	struct verbs_port *self = self_of(queue);
	struct queue_pair *pair = pair_of(queue);
	struct ibv_send_wr requests[PORT_MAX_BURST], *refused = requests;
	struct ibv_sge pieces[PORT_MAX_BURST];
	uint32_t room;
	int code;

	if (pair->sends.outstanding + count > pair->sends.size)
		reap_sends(queue);
	room = work_room(&pair->sends, count);
	if (room == 0)
		return 0;
	for (uint32_t i = 0; i < room; i++) {
		const struct envelope *to = envelope_of(frames[i]);
		const struct packet *packet = packet_of(frames[i]);
		uint8_t *start = memcpy(packet->data - LANE_BYTES, &to->lane, LANE_BYTES);

		pieces[i] = memory_describe(&self->memory, start, LANE_BYTES + packet->bytes);
		requests[i] = (struct ibv_send_wr){.wr_id = work_slot(&pair->sends, i),
						   .next = i + 1 < room ? &requests[i + 1] : NULL,
						   .sg_list = &pieces[i],
						   .num_sge = 1,
						   .opcode = IBV_WR_SEND,
						   .send_flags = IBV_SEND_SIGNALED,
						   .wr.ud = {to->handle, to->qpn, to->qkey}};
	}
	code = ibv_post_send(pair->qp, requests, &refused);
	/* Soft-RoCE names no request if all were queued and only its doorbell failed. */
	if (unlikely(code != 0) && refused != NULL)
		room = (uint32_t)(refused - requests);
	work_add(&pair->sends, frames, room);
	if (likely(room > 0) || code == ENOMEM)
		return (int)room;
	note_error(self, &self->tx_errors);
	return -1;
}

/* Returns whether the device took a whole batch. */
static bool
post_receives(struct verbs_port *self, struct queue_pair *pair)
{
	const struct pool *pool = &self->port.pool;
	uint32_t bytes = self->port.config.port.mtu - IP_UDP_HEADER_BYTES + FRAME_HEADER_BYTES;
	struct ibv_recv_wr requests[REFILL_BATCH], *refused = requests;
	struct rte_mbuf *frames[REFILL_BATCH];
	struct ibv_sge pieces[REFILL_BATCH];
	uint32_t posted = REFILL_BATCH;

	if (rte_mempool_get_bulk(pool->mempool, (void **)frames, REFILL_BATCH) != 0) {
		self->no_buffer++;
		return false;
	}
	for (uint32_t i = 0; i < REFILL_BATCH; i++) {
		pieces[i] = memory_describe(
			&self->memory,
			(uint8_t *)frames[i] + pool->payload_offset - FRAME_HEADER_BYTES, bytes);
		requests[i] = (struct ibv_recv_wr){work_slot(&pair->receives, i),
						   i + 1 < REFILL_BATCH ? &requests[i + 1] : NULL,
						   &pieces[i], 1};
	}
	if (unlikely(ibv_post_recv(pair->qp, requests, &refused) != 0)) {
		posted = refused != NULL ? (uint32_t)(refused - requests) : 0;
		for (uint32_t i = posted; i < REFILL_BATCH; i++)
			rte_pktmbuf_free(frames[i]);
		self->saw_error = true;
	}
	work_add(&pair->receives, frames, posted);
	return posted == REFILL_BATCH;
}

void
verbs_queue_refill(struct port_queue *queue)
{
	struct queue_pair *pair = pair_of(queue);

	while (work_room(&pair->receives, REFILL_BATCH) == REFILL_BATCH &&
	       post_receives(self_of(queue), pair))
		continue;
}

/* On RoCE v2 the route header is IPv6's, or ends in IPv4's. */
static void
read_route_header(const struct rdma_endpoint *own, const uint8_t *header, struct packet *packet)
{
	const struct ibv_grh *grh = (const struct ibv_grh *)header;
	const struct iphdr *ip = (const struct iphdr *)(grh + 1) - 1;

	if (own->fabric == RDMA_ROCE_V2 && IN6_IS_ADDR_V4MAPPED(&own->gid.in6)) {
		packet->ecn = ip->tos & ECN_CE;
		packet->source_ip = ntohl(ip->saddr);
		return;
	}
	if (own->fabric == RDMA_ROCE_V2)
		packet->ecn = ntohl(grh->version_tclass_flow) >> 20 & ECN_CE;
	packet->source_ip = (uint32_t)be64toh(grh->sgid.global.interface_id);
}

/* Fills in the frame's packet, and returns whether it is a datagram. */
static bool
unwrap(struct port_queue *queue, struct rte_mbuf *frame, const struct ibv_wc *arrival)
{
	struct verbs_port *self = self_of(queue);
	uint8_t *data = (uint8_t *)frame + self->port.pool.payload_offset;
	struct packet *packet = packet_of(frame);
	uint16_t lane;

	if (unlikely(arrival->status != IBV_WC_SUCCESS)) {
		note_error(self, &self->rx_errors);
		return false;
	}
	memcpy(&lane, data - LANE_BYTES, LANE_BYTES);
	if (unlikely(arrival->byte_len <= FRAME_HEADER_BYTES || lane >= IPC_MAX_LANES)) {
		QUEUE_COUNT(queue, rx_malformed, 1);
		return false;
	}
	*packet = (struct packet){.data = data,
				  .bytes = arrival->byte_len - FRAME_HEADER_BYTES,
				  .lane = (uint8_t)lane};
	if (arrival->wc_flags & IBV_WC_GRH)
		read_route_header(&self->device.link.endpoint, data - FRAME_HEADER_BYTES, packet);
	frame_set_bounds(frame, data - FRAME_HEADER_BYTES, packet);
	return true;
}

static int
receive_burst(struct port_queue *queue, struct rte_mbuf **frames, uint16_t room)
{
	struct queue_pair *pair = pair_of(queue);
	struct ibv_wc arrivals[TRANSPORT_BURST];
	int arrived = ibv_poll_cq(pair->receives.completions, room, arrivals);
	int count = 0;

	for (int i = 0; i < arrived; i++) {
		frames[count] = work_take(&pair->receives, arrivals[i].wr_id);
		if (likely(unwrap(queue, frames[count], &arrivals[i])))
			count++;
		else
			rte_pktmbuf_free(frames[count]);
	}
	reap_sends(queue);
	verbs_queue_refill(queue);
	if (pair->sends.outstanding == 0 && queue->waiting == 0)
		rte_rcu_qsbr_quiescent(self_of(queue)->paths.idle_queues, queue->index);
	return count;
}

/* A capture shows UDP datagrams, which tools can read, between the GIDs' last four bytes. */
static void
write_headers(struct port_queue *queue, struct rte_mbuf *frame, bool sent)
{
	const struct packet *packet = packet_of(frame);
	uint32_t own = gid_tail(&self_of(queue)->device.link.endpoint.gid);
	uint16_t port = (uint16_t)(queue->port->config.port.udp_port +
				   (sent ? envelope_of(frame)->lane : packet->lane));

	frame_wrap_datagram(
		&(struct local_address){.ip = sent ? own : packet->source_ip}, packet,
		&(struct frame_route){0, sent ? envelope_of(frame)->gid_tail : own, port, port},
		false);
}

/* The channel stays in the epoll set. A queue signals once, and again only after that is read. */
static bool
watch(struct port_queue *queue, bool on)
{
	struct queue_pair *pair = pair_of(queue);
	struct ibv_cq *signalled;
	void *context;

	if (!on)
		return false;
	if (ibv.get_cq_event(pair->channel, &signalled, &context) == 0)
		ibv.ack_cq_events(signalled, 1);
	return ibv_req_notify_cq(pair->receives.completions, 0) == 0;
}

void
verbs_queues_init(struct port *port)
{
	port->ops.send = send_packet;
	port->receive_burst = receive_burst;
	port->send_burst = send_burst;
	port->watch = watch;
	port->write_headers = write_headers;
}
