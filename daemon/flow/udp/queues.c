/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/udp/queues.h"

#include "flow/train_reader.h"
#include "util/alloc.h"
#include "util/util.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <sys/epoll.h>

#define BATCH 16 /* messages in one system call */
#define MAX_STREAK 8
#define SEND_VECTORS (8 * TRAIN_MAX_FRAMES)
#define TRAIN_RETRY_NS (10 * NS_PER_S)

/* A datagram's other end. It lies at the start of the frame's headroom, since a path may close. */
struct envelope {
	union socket_address peer;
	uint8_t lane;
};

/* Room for a traffic class and a train's size. */
struct ancillary {
	alignas(struct cmsghdr) char bytes[2 * CMSG_SPACE(sizeof(int))];
};

struct udp_lcore {
	uint64_t singles_until_ns; /* the kernel has refused a train */
	uint32_t singles;	   /* large datagrams that have come alone since the last train */
	uint32_t streak;	   /* trains that have come on the same socket in a row */
	uint8_t lane;		   /* of the messages */
	uint32_t next;		   /* message to cut up */
	uint32_t count;
	struct mmsghdr messages[BATCH];
	union socket_address sources[BATCH];
	struct ancillary controls[BATCH];
	struct iovec vectors[BATCH];
	uint8_t staging[BATCH][TRAIN_ROOM_BYTES]; /* only what is touched becomes resident */
};

static struct udp_port *
self_of(const struct port_queue *queue)
{
	return (struct udp_port *)queue->port;
}

static struct envelope *
envelope_of(const struct rte_mbuf *frame)
{
	return frame->buf_addr;
}

/* A frame's bounds take in the headers that it has on the wire, for the counters and a capture. */
static uint32_t
header_bytes(const union socket_address *peer)
{
	bool is_ipv6 =
		peer->any.sa_family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(&peer->in6.sin6_addr);

	return FRAME_HEADER_BYTES + (is_ipv6 ? IPV6_EXTRA_BYTES : 0);
}

static void
send_packet(struct transport_queue *base, struct packet *packet, const struct destination *to,
	    bool keep)
{
	struct port_queue *queue = (struct port_queue *)base;
	const struct udp_path *path = (const struct udp_path *)to->path;
	struct rte_mbuf *frame = mbuf_of(packet);
	struct envelope *envelope = envelope_of(frame);

	*envelope = (struct envelope){path->address, (uint8_t)to->lane};
	envelope->peer.in.sin_port = htons(ntohs(path->address.in.sin_port) + to->lane);
	frame_set_bounds(frame, packet->data - header_bytes(&path->address), packet);
	frame->data_len -= packet->external_bytes;
	if (keep)
		rte_mbuf_refcnt_update(frame, 1);
	if (path->single_frames || !self_of(queue)->sends_trains)
		port_send_frames(queue, &frame, 1);
	else
		train_add(queue, frame, to, keep);
}

static void
add_control(struct msghdr *message, int level, int type, const void *value, size_t bytes)
{
	struct cmsghdr *header = RTE_PTR_ADD(message->msg_control, message->msg_controllen);

	*header = (struct cmsghdr){
		.cmsg_len = CMSG_LEN(bytes), .cmsg_level = level, .cmsg_type = type};
	memcpy(CMSG_DATA(header), value, bytes);
	message->msg_controllen += CMSG_SPACE(bytes);
}

static struct msghdr
describe(const struct port *port, struct rte_mbuf **frames, uint32_t length, struct iovec *vectors,
	 struct ancillary *control)
{
	union socket_address *peer = &envelope_of(*frames)->peer;
	bool is_ipv4 = peer->any.sa_family == AF_INET;
	int class = (int)port->config.port.dscp << 2 | packet_of(*frames)->ecn;
	uint16_t size = (uint16_t)packet_of(*frames)->bytes;
	struct msghdr message = {.msg_name = peer,
				 .msg_namelen = sizeof(*peer),
				 .msg_iov = vectors,
				 .msg_iovlen = train_describe(frames, length, vectors) - vectors,
				 .msg_control = control};

	if (class != 0)
		add_control(&message, is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6,
			    is_ipv4 ? IP_TOS : IPV6_TCLASS, &class, sizeof(class));
	if (length > 1)
		add_control(&message, IPPROTO_UDP, UDP_SEGMENT, &size, sizeof(size));
	return message;
}

/* Sends some trains of the first frame's lane. Returns how many frames are done with; -1: full. */
static int
send_batch(struct port_queue *queue, struct rte_mbuf **frames, uint32_t count)
{
	struct udp_port *self = self_of(queue);
	struct udp_lcore *lcore = self->lcores[queue->index];
	uint32_t most = queue->now_ns < lcore->singles_until_ns ? 1 : TRAIN_MAX_FRAMES;
	uint8_t lane = envelope_of(*frames)->lane;
	struct iovec vectors[SEND_VECTORS];
	struct ancillary controls[BATCH];
	struct mmsghdr messages[BATCH];
	uint32_t ends[BATCH + 1] = {0};
	uint32_t batched = 0;
	int sent;

	for (uint32_t at = 0; batched < BATCH && at < count; at = ends[++batched]) {
		uint32_t length = CLAMP(train_length(frames[at]), 1, most);

		if (envelope_of(frames[at])->lane != lane || 2 * (at + length) > SEND_VECTORS)
			break;
		messages[batched].msg_hdr = describe(queue->port, frames + at, length,
						     vectors + 2 * at, &controls[batched]);
		ends[batched + 1] = at + length;
	}
	sent = sendmmsg(self->sockets.fds[lane], messages, batched, 0);
	if (sent > 0)
		return (int)ends[sent];
	if (errno == EAGAIN || errno == ENOBUFS)
		return -1;
	/* Such as on a route without transmit checksums or through IPsec. That may change. */
	if (ends[1] > 1 && (errno == EIO || errno == EINVAL)) {
		if (lcore->singles_until_ns == 0)
			log_info("udp sends single datagrams, since the kernel refuses a train: %s",
				 strerror(errno));
		lcore->singles_until_ns = queue->now_ns + TRAIN_RETRY_NS;
		return 0;
	}
	self->tx_errors += ends[1];
	return (int)ends[1];
}

static int
send_burst(struct port_queue *queue, struct rte_mbuf **frames, uint16_t count)
{
	int done = 0;

	for (int more;
	     done < count && (more = send_batch(queue, frames + done, count - done)) >= 0;)
		done += more;
	port_free_copied(frames, (uint32_t)done);
	return done;
}

/*
 * Reads from the next socket that has something. A train is worth a call of its own, and can then
 * be lent. Where datagrams come alone, a batch of them is read and then copied.
 */
static bool
read_messages(struct port_queue *queue, struct udp_lcore *lcore)
{
	uint32_t wanted = lcore->singles >= BATCH ? BATCH : 1;
	struct epoll_event ready = {.data.u32 = lcore->lane};
	int count;

	/* Another train is likely to follow, but the other sockets get their turn. */
	if (lcore->streak % MAX_STREAK == 0 && epoll_wait(queue->epoll_fd, &ready, 1, 0) != 1)
		return false;
	for (uint32_t i = 0; i < wanted; i++) {
		lcore->vectors[i] = (struct iovec){
			wanted > 1 ? lcore->staging[i] : train_room(queue), TRAIN_ROOM_BYTES};
		lcore->messages[i].msg_hdr =
			(struct msghdr){.msg_name = &lcore->sources[i],
					.msg_namelen = sizeof(lcore->sources[i]),
					.msg_iov = &lcore->vectors[i],
					.msg_iovlen = 1,
					.msg_control = &lcore->controls[i],
					.msg_controllen = sizeof(lcore->controls[i])};
	}
	lcore->lane = (uint8_t)ready.data.u32;
	count = recvmmsg(self_of(queue)->sockets.fds[lcore->lane], lcore->messages, wanted, 0,
			 NULL);
	lcore->next = 0;
	lcore->count = (uint32_t)MAX(count, 0);
	lcore->streak = count > 0 && lcore->messages[0].msg_len > queue->port->config.port.mtu
				? lcore->streak + 1
				: 0;
	return count > 0;
}

static void
take_message(struct port_queue *queue, struct udp_lcore *lcore, struct mmsghdr *received)
{
	struct msghdr *message = &received->msg_hdr;
	struct arrival arrival = {.data = message->msg_iov->iov_base,
				  .bytes = received->msg_len,
				  .size = received->msg_len,
				  .header_bytes = header_bytes(message->msg_name),
				  .is_checked = true,
				  .model.lane = lcore->lane};

	for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header != NULL;
	     header = CMSG_NXTHDR(message, header)) {
		const void *value = CMSG_DATA(header);

		if (header->cmsg_level == IPPROTO_UDP)
			arrival.size = *(const uint32_t *)value;
		else if (header->cmsg_level == IPPROTO_IP)
			arrival.model.ecn = *(const uint8_t *)value & ECN_CE;
		else
			arrival.model.ecn = *(const int *)value & ECN_CE;
	}
	if (arrival.size < arrival.bytes)
		lcore->singles = 0;
	else if (arrival.size > queue->port->config.port.mtu / 2 && lcore->singles < BATCH)
		lcore->singles++;
	/* An empty datagram comes from a peer's kernel_ask_neighbour(). */
	if (arrival.bytes == 0)
		QUEUE_COUNT(queue, rx_foreign, 1);
	else if (!train_arrive(queue, &arrival))
		QUEUE_COUNT(queue, rx_malformed, 1);
}

static int
receive_burst(struct port_queue *queue, struct rte_mbuf **frames, uint16_t room)
{
	struct udp_lcore *lcore = self_of(queue)->lcores[queue->index];
	uint32_t count = 0;

	/* Bounded, so that a flood of invalid datagrams cannot hold the lcore. */
	for (uint32_t reads = 0;; reads++) {
		uint32_t end = count + train_copy_out(queue, frames + count, room - count);

		for (; count < end; count++)
			*envelope_of(frames[count]) =
				(struct envelope){lcore->sources[lcore->next - 1], lcore->lane};
		if (count == room || reads == room || train_is_pending(queue) ||
		    (lcore->next == lcore->count && !read_messages(queue, lcore)))
			return (int)count;
		take_message(queue, lcore, &lcore->messages[lcore->next++]);
	}
}

/* The kernel does not show the real ones. These have no MACs, and no address that it chose. */
static void
write_headers(struct port_queue *queue, struct rte_mbuf *frame, bool sent)
{
	const struct envelope *envelope = envelope_of(frame);
	const struct packet *packet = packet_of(frame);
	const struct port_settings *settings = &queue->port->config.port;
	struct ip_address ends[] = {address_of_ipv4(settings->address.ip),
				    address_of_socket(&envelope->peer.any)};
	uint16_t ports[] = {self_of(queue)->sockets.first_port + envelope->lane,
			    ntohs(envelope->peer.in.sin_port)};
	struct local_address from = {.ip = address_ipv4(&ends[!sent]),
				     .dscp = (uint8_t)settings->dscp};
	struct frame_route to = {0, address_ipv4(&ends[sent]), ports[!sent], ports[sent]};
	struct ip6_hdr ip6 = {.ip6_flow =
				      htonl(6U << 28 | (settings->dscp << 2 | packet->ecn) << 20),
			      .ip6_plen = htons((uint16_t)(sizeof(struct udphdr) + packet->bytes)),
			      .ip6_nxt = IPPROTO_UDP,
			      .ip6_hlim = IPDEFTTL,
			      .ip6_src = ends[!sent].in6,
			      .ip6_dst = ends[sent].in6};
	struct rte_ether_hdr ether = {.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV6)};

	frame_wrap_datagram(&from, packet, &to, false);
	if (address_ipv4(&ends[1]) == 0) {
		memcpy(rte_pktmbuf_mtod(frame, void *), &ether, sizeof(ether));
		memcpy(rte_pktmbuf_mtod_offset(frame, void *, sizeof(ether)), &ip6, sizeof(ip6));
	}
}

/* The sockets stay in the epoll set, which is also how read_messages() finds them. */
static bool
arm(struct transport_queue *base)
{
	return ((struct port_queue *)base)->waiting == 0;
}

static void
disarm(struct transport_queue *base)
{
}

int
udp_queues_open(struct udp_port *self, struct error *error)
{
	struct port *port = &self->port;

	for (uint32_t i = 0; i < port->config.lcores; i++) {
		self->lcores[i] = must_alloc(1, sizeof(struct udp_lcore));
		for (uint32_t lane = i; lane < IPC_MAX_LANES; lane += port->config.lcores)
			if (epoll_ctl(port->queues[i].epoll_fd, EPOLL_CTL_ADD,
				      self->sockets.fds[lane],
				      &(struct epoll_event){.events = EPOLLIN, .data.u32 = lane}) !=
			    0)
				return error_set(error, -errno, "cannot watch a UDP socket: %s",
						 strerror(errno));
	}
	trains_enable(port);
	train_readers_enable(port);
	port->ops.send = send_packet;
	port->ops.arm = arm;
	port->ops.disarm = disarm;
	port->receive_burst = receive_burst;
	port->send_burst = send_burst;
	port->write_headers = write_headers;
	return 0;
}
