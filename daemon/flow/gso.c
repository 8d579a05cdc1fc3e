/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/gso.h"

#include "core/util.h"
#include "flow/af_packet.h"

#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#ifndef VIRTIO_NET_HDR_GSO_UDP_L4
#define VIRTIO_NET_HDR_GSO_UDP_L4 5
#endif

#define HEADER_BYTES (ETH_HLEN + IP_UDP_HEADER_BYTES)
#define UDP_CHECKSUM_OFFSET 6
#define MAX_RUN_BYTES (UINT16_MAX - HEADER_BYTES)
#define RECEIVE_BUFFER_BYTES (4 << 20)

/* What stands in front of a run's payloads. */
struct run_header {
	struct virtio_net_hdr about;
	uint8_t frame[HEADER_BYTES];
};

static uint8_t *
data_of(const struct rte_mbuf *frame)
{
	return rte_pktmbuf_mtod(frame, uint8_t *);
}

/* Lane n goes to socket n modulo their number, so no frame of a lane changes hands. */
static int
join_group(int socket, int *group, const struct station *station)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, SKF_NET_OFF + FRAME_IP_BYTES + 2),
		BPF_STMT(BPF_ALU | BPF_SUB, station->ports[PORTS_LANES].first),
		BPF_STMT(BPF_RET | BPF_A, 0),
	};
	struct sock_fprog program = {ARRAY_SIZE(code), code};
	socklen_t bytes = sizeof(*group);

	if (setsockopt(socket, SOL_PACKET, PACKET_FANOUT, group, bytes) != 0 ||
	    getsockopt(socket, SOL_PACKET, PACKET_FANOUT, group, &bytes) != 0)
		return -1;
	return setsockopt(socket, SOL_PACKET, PACKET_FANOUT_DATA, &program, sizeof(program));
}

static bool
enlarge_receive_buffer(int fd)
{
	int buffer_bytes = RECEIVE_BUFFER_BYTES;
	socklen_t bytes = sizeof(buffer_bytes);

	if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &buffer_bytes, bytes) != 0)
		setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer_bytes, bytes);
	return getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer_bytes, &bytes) == 0 &&
	       buffer_bytes >= RECEIVE_BUFFER_BYTES;
}

bool
gso_is_allowed(void)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool allowed = enlarge_receive_buffer(fd);

	close(fd);
	return allowed;
}

static int
open_socket(struct gso_queue *queue, const char *interface, int *group, struct error *error)
{
	struct sockaddr_ll address = {.sll_family = AF_PACKET,
				      .sll_protocol = htons(ETH_P_ALL),
				      .sll_ifindex = (int)if_nametoindex(interface)};
	int fd = queue->socket = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int on = 1;

	af_packet_tune(fd, queue->station);
	if (setsockopt(fd, SOL_PACKET, PACKET_VNET_HDR, &on, sizeof(on)) != 0 ||
	    setsockopt(fd, SOL_PACKET, PACKET_AUXDATA, &on, sizeof(on)) != 0 ||
	    bind(fd, (struct sockaddr *)&address, sizeof(address)) != 0 ||
	    join_group(fd, group, queue->station) != 0)
		return error_set(
			error, -errno,
			"cannot open a socket for large frames on %s: %s; add gso=0 to port.device",
			interface, strerror(errno));
	if (!enlarge_receive_buffer(fd))
		return error_set(error, -EPERM,
				 "gso=1 needs a larger receive buffer; run `sysctl "
				 "net.core.rmem_max=%d`, or grant CAP_NET_ADMIN",
				 RECEIVE_BUFFER_BYTES);
	return 0;
}

struct gso_queue *
gso_open(int *sockets, const struct device *device, const struct station *station,
	 struct error *error)
{
	uint32_t count = device->plan.queues;
	struct gso_queue *queues =
		aligned_alloc(alignof(struct gso_queue), count * sizeof(*queues));
	int group = (PACKET_FANOUT_CBPF | PACKET_FANOUT_FLAG_UNIQUEID) << 16;

	if (queues == NULL) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	memset(queues, 0, count * sizeof(*queues));
	for (uint32_t i = 0; i < count; i++) {
		struct gso_queue *queue = &queues[i];

		queue->station = station;
		queue->pool = device->pool->mempool;
		queue->stride = queue->max_payload =
			device->settings->port.mtu - IP_UDP_HEADER_BYTES;
		queue->next = queue->filled = GSO_MAX_SEGMENTS;
		if (open_socket(queue, device->devargs->interface, &group, error) != 0) {
			gso_close(queues, i + 1);
			return NULL;
		}
		af_packet_mute(sockets[i]);
		sockets[i] = queue->socket;
	}
	return queues;
}

void
gso_close(struct gso_queue *queues, uint32_t count)
{
	for (uint32_t i = 0; queues != NULL && i < count; i++)
		close(queues[i].socket);
	free(queues);
}

/*
 * Moves to the front the datagrams of the first one's flow and size, of which the last may be
 * shorter, and returns how many. Each flow keeps its order.
 */
static uint32_t
gather_run(const struct gso_queue *queue, struct rte_mbuf **frames, uint32_t count)
{
	uint32_t size = frames[0]->pkt_len - HEADER_BYTES;
	uint32_t length = 1;
	uint32_t most;

	/* Small ones would upset the receiver's stride, and gain little. */
	if (queue->kernel_refuses || size <= queue->max_payload / 4)
		return 1;
	most = MIN(GSO_MAX_SEGMENTS, MAX_RUN_BYTES / size);
	for (uint32_t i = 1; i < count && length < most; i++) {
		struct rte_mbuf *next = frames[i];

		if (!frame_is_same_flow(data_of(frames[0]), data_of(next)))
			continue;
		if (next->pkt_len > frames[0]->pkt_len || !gso_may_join(next))
			break;
		memmove(&frames[length + 1], &frames[length],
			(i - length) * sizeof(struct rte_mbuf *));
		frames[length++] = next;
		if (next->pkt_len < frames[0]->pkt_len)
			break;
	}
	return length;
}

/* Fills in the header, a vector for it and two for each frame. Returns how many frames. */
static uint32_t
describe_run(const struct gso_queue *queue, struct rte_mbuf **frames, uint32_t count,
	     struct run_header *header, struct iovec *vectors)
{
	bool may_join = gso_may_join(frames[0]);
	uint32_t length = may_join ? gather_run(queue, frames, count) : 1;
	uint32_t bytes = 0;

	header->about = (struct virtio_net_hdr){0};
	memcpy(header->frame, data_of(frames[0]), HEADER_BYTES);
	vectors[0] = (struct iovec){header, sizeof(*header)};
	for (uint32_t i = 0; i < length; i++) {
		uint32_t borrowed_bytes = frames[i]->pkt_len - frames[i]->data_len;

		*++vectors = (struct iovec){data_of(frames[i]) + HEADER_BYTES,
					    frames[i]->data_len - HEADER_BYTES};
		*++vectors = (struct iovec){
			borrowed_bytes > 0 ? (void *)packet_of(frames[i])->borrowed : NULL,
			borrowed_bytes};
		bytes += frames[i]->pkt_len - HEADER_BYTES;
	}
	if (!may_join)
		return 1;
	frame_resize_udp(header->frame, bytes);
	header->about = (struct virtio_net_hdr){
		.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
		.gso_type = length > 1 ? VIRTIO_NET_HDR_GSO_UDP_L4 : VIRTIO_NET_HDR_GSO_NONE,
		.hdr_len = HEADER_BYTES,
		.gso_size = length > 1 ? (uint16_t)(frames[0]->pkt_len - HEADER_BYTES) : 0,
		.csum_start = ETH_HLEN + FRAME_IP_BYTES,
		.csum_offset = UDP_CHECKSUM_OFFSET,
	};
	return length;
}

uint16_t
gso_send(struct gso_queue *queue, struct rte_mbuf **frames, uint16_t count)
{
	uint32_t done = 0;

	while (done < count) {
		struct iovec vectors[1 + 2 * GSO_MAX_SEGMENTS];
		struct run_header header;
		uint32_t length =
			describe_run(queue, frames + done, count - done, &header, vectors);
		struct msghdr message = {.msg_iov = vectors, .msg_iovlen = 1 + 2 * length};

		if (sendmsg(queue->socket, &message, 0) < 0) {
			if (af_packet_was_pushed_back(errno))
				break;
			if (errno == EINVAL && length > 1) {
				log_info("af_packet sends single frames, since larger ones need "
					 "Linux 6.2");
				queue->kernel_refuses = true;
				continue;
			}
			counter_add(&queue->tx_errors, length);
		}
		done += length;
	}
	rte_pktmbuf_free_bulk(frames, done);
	return (uint16_t)done;
}

/*
 * Lays the buffers out so that each datagram lands in its own if they are as long as last time.
 * Returns how many buffers that takes; anything beyond them goes to the overflow's second half.
 */
static uint32_t
lay_out(struct gso_queue *queue, struct virtio_net_hdr *about, struct iovec *vectors)
{
	uint32_t count = MIN(howmany(UINT16_MAX, queue->stride), GSO_MAX_SEGMENTS);

	vectors[0] = (struct iovec){about, sizeof(*about)};
	vectors[1] = (struct iovec){data_of(queue->frames[0]), HEADER_BYTES + queue->stride};
	for (uint32_t i = 1; i < count; i++)
		vectors[1 + i] =
			(struct iovec){data_of(queue->frames[i]) + HEADER_BYTES, queue->stride};
	vectors[1 + count] = (struct iovec){queue->overflow + sizeof(queue->overflow) / 2,
					    sizeof(queue->overflow) / 2};
	return count;
}

/* The guess was wrong: gathers the payload, and deals it out again in pieces of this size. */
static void
deal_again(struct gso_queue *queue, const struct iovec *vectors, uint32_t bytes, uint32_t size)
{
	uint32_t total = HEADER_BYTES + bytes;

	for (uint32_t at = 0; at < total; at += vectors++->iov_len)
		memcpy(queue->overflow + at, vectors->iov_base, MIN(vectors->iov_len, total - at));
	for (uint32_t at = 0, i = 0; at < bytes; at += size, i++)
		memcpy(data_of(queue->frames[i]) + HEADER_BYTES,
		       queue->overflow + HEADER_BYTES + at, MIN(size, bytes - at));
}

/* Makes frames of the bytes that follow the first headers. Returns how many; 0 if they are unfit.
 */
static uint32_t
cut_up(struct gso_queue *queue, const struct virtio_net_hdr *about, const struct iovec *vectors,
       uint32_t bytes)
{
	bool is_run = about->gso_type != VIRTIO_NET_HDR_GSO_NONE;
	uint32_t size = is_run ? about->gso_size : MAX(bytes, 1);
	uint32_t count = size > 0 ? MAX(howmany(bytes, size), 1) : 0;

	if (count > GSO_MAX_SEGMENTS || size > queue->max_payload ||
	    (is_run && (size == 0 || !frame_is_plain_udp(data_of(queue->frames[0])))))
		return 0;
	if (is_run ? size != queue->stride : size > queue->stride) {
		deal_again(queue, vectors, bytes, size);
		queue->stride = size;
	}
	for (uint32_t i = 0; i < count; i++) {
		struct rte_mbuf *frame = queue->frames[i];
		uint32_t payload = MIN(size, bytes - i * size);

		if (i > 0)
			memcpy(data_of(frame), data_of(queue->frames[0]), HEADER_BYTES);
		if (is_run)
			frame_resize_udp(data_of(frame), payload);
		frame->pkt_len = frame->data_len = (uint16_t)(HEADER_BYTES + payload);
		/* Either flag means that a NIC has checked it, or that it never met one. */
		frame->ol_flags = about->flags != 0 ? RTE_MBUF_F_RX_L4_CKSUM_GOOD : 0;
	}
	return count;
}

/* Returns false when the socket, or the pool, is empty. */
static bool
refill(struct gso_queue *queue)
{
	alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct tpacket_auxdata))];
	struct iovec vectors[GSO_MAX_SEGMENTS + 2];
	struct virtio_net_hdr about = {0};
	struct tpacket_auxdata tag;
	struct msghdr message = {
		.msg_iov = vectors, .msg_control = control, .msg_controllen = sizeof(control)};
	ssize_t bytes;

	if (queue->next > 0 && rte_pktmbuf_alloc_bulk(queue->pool, queue->frames, queue->next) != 0)
		return false;
	queue->next = queue->filled = 0;
	message.msg_iovlen = lay_out(queue, &about, vectors) + 2;
	bytes = recvmsg(queue->socket, &message, 0);
	if (bytes < 0)
		return false;
	bytes -= (ssize_t)sizeof(struct run_header);
	memcpy(&tag, CMSG_DATA((struct cmsghdr *)control), sizeof(tag));
	if (bytes >= 0 && bytes <= UINT16_MAX - IP_UDP_HEADER_BYTES &&
	    (tag.tp_vlan_tci & RTE_ETHER_MAX_VLAN_ID) == 0)
		queue->filled = cut_up(queue, &about, vectors + 1, (uint32_t)bytes);
	return true;
}

uint16_t
gso_receive(struct gso_queue *queue, struct rte_mbuf **frames, uint16_t room)
{
	uint16_t count = 0;

	/* Bounded, so that a flood of unfit frames cannot hold the worker. */
	for (uint32_t reads = 0; count < room;) {
		if (queue->next < queue->filled)
			frames[count++] = queue->frames[queue->next++];
		else if (reads++ == room || !refill(queue))
			break;
	}
	return count;
}
