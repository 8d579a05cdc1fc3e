/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/packet/gso.h"

#include "flow/inet/datapath.h"
#include "flow/train_reader.h"
#include "util/util.h"

#include <linux/if_ether.h>
#include <linux/if_packet.h>

#ifndef VIRTIO_NET_HDR_GSO_UDP_L4
#define VIRTIO_NET_HDR_GSO_UDP_L4 5
#endif

#define UDP_CHECKSUM_OFFSET 6

static uint8_t *
data_of(const struct rte_mbuf *frame)
{
	return rte_pktmbuf_mtod(frame, uint8_t *);
}

void
gso_init(struct gso_queue *queue, int socket, bool has_vnet_header)
{
	queue->socket = socket;
	queue->has_vnet_header = has_vnet_header;
}

static void
write_train_header(struct rte_mbuf *const *frames, uint32_t length, struct train_header *header)
{
	uint32_t size = packet_of(frames[0])->bytes;

	memcpy(header->frame, data_of(frames[0]), FRAME_HEADER_BYTES);
	frame_resize_udp(header->frame, (length - 1) * size + packet_of(frames[length - 1])->bytes);
	header->vnet = (struct virtio_net_hdr){
		.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
		.gso_type = length > 1 ? VIRTIO_NET_HDR_GSO_UDP_L4 : VIRTIO_NET_HDR_GSO_NONE,
		.hdr_len = FRAME_HEADER_BYTES,
		.gso_size = length > 1 ? (uint16_t)size : 0,
		.csum_start = ETH_HLEN + FRAME_IP_BYTES,
		.csum_offset = UDP_CHECKSUM_OFFSET,
	};
}

uint16_t
gso_send(struct gso_queue *queue, struct rte_mbuf **frames, uint16_t count)
{
	uint32_t done = 0;

	while (done < count) {
		struct rte_mbuf **train = frames + done;
		uint32_t length = queue->kernel_refuses ? 1 : MAX(train_length(*train), 1);
		struct iovec vectors[1 + 2 * TRAIN_MAX_FRAMES];
		struct msghdr message = {.msg_iov = vectors, .msg_iovlen = 2};
		struct train_header header = {0};

		if (train_length(*train) > 0) {
			write_train_header(train, length, &header);
			vectors[0] = (struct iovec){&header, sizeof(header)};
			message.msg_iovlen = train_describe(train, length, vectors + 1) - vectors;
		} else {
			vectors[0] = (struct iovec){
				&header, queue->has_vnet_header ? sizeof(header.vnet) : 0};
			vectors[1] = (struct iovec){data_of(*train), (*train)->data_len};
		}
		if (sendmsg(queue->socket, &message, 0) < 0) {
			if (errno == EAGAIN || errno == ENOBUFS)
				break;
			if (errno == EINVAL && length > 1) {
				log_info("af_packet sends single frames, since larger ones need "
					 "Linux 6.2");
				queue->kernel_refuses = true;
				continue;
			}
			queue->tx_errors += length;
		}
		done += length;
	}
	port_free_copied(frames, done);
	return (uint16_t)done;
}

void
gso_write_headers(struct port_queue *queue, struct rte_mbuf *frame, bool sent)
{
	if (!sent && (frame->ol_flags & FRAME_IS_PARSED))
		frame_resize_udp(data_of(frame), packet_of(frame)->bytes);
}

/* A train's headers are checked once, for all its datagrams. Anything else stays one frame. */
static void
take_frame(struct gso_queue *gso, struct port_queue *queue, const uint8_t *payload, uint32_t bytes)
{
	struct train_header *header = &gso->received;
	struct frame whole = {header->frame, FRAME_HEADER_BYTES + bytes, 0, true};
	bool is_train = header->vnet.gso_type != VIRTIO_NET_HDR_GSO_NONE;
	struct frame_contents contents = {0};

	if (is_train && (!frame_is_plain_udp(header->frame) ||
			 frame_parse(&((struct inet_port *)queue->port)->local, &whole,
				     &contents) != FRAME_DATAGRAM))
		QUEUE_COUNT(queue, rx_foreign, 1);
	else if (!train_arrive(queue,
			       &(struct arrival){payload, bytes,
						 is_train ? header->vnet.gso_size : bytes,
						 FRAME_HEADER_BYTES, is_train, contents.packet}))
		QUEUE_COUNT(queue, rx_malformed, 1);
}

/* Returns false when the socket is empty. */
static bool
read_frame(struct gso_queue *gso, struct port_queue *queue)
{
	alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct tpacket_auxdata))];
	struct iovec vectors[] = {{&gso->received, sizeof(gso->received)},
				  {train_room(queue), TRAIN_ROOM_BYTES}};
	struct msghdr message = {.msg_iov = vectors,
				 .msg_iovlen = ARRAY_SIZE(vectors),
				 .msg_control = control,
				 .msg_controllen = sizeof(control)};
	ssize_t bytes = recvmsg(gso->socket, &message, 0);
	struct tpacket_auxdata tag;

	if (bytes < 0)
		return false;
	memcpy(&tag, CMSG_DATA((struct cmsghdr *)control), sizeof(tag));
	if (bytes >= (ssize_t)sizeof(gso->received) && !(message.msg_flags & MSG_TRUNC) &&
	    (tag.tp_vlan_tci & RTE_ETHER_MAX_VLAN_ID) == 0)
		take_frame(gso, queue, vectors[1].iov_base,
			   (uint32_t)(bytes - sizeof(gso->received)));
	return true;
}

static void
complete_frame(const struct train_header *header, struct rte_mbuf *frame)
{
	memcpy(data_of(frame), header->frame, FRAME_HEADER_BYTES);
	if (header->vnet.gso_type != VIRTIO_NET_HDR_GSO_NONE)
		frame->ol_flags = FRAME_IS_PARSED;
	else if (header->vnet.flags != 0) /* a NIC checked it, or it never left the machine */
		frame->ol_flags = RTE_MBUF_F_RX_L4_CKSUM_GOOD;
}

uint16_t
gso_receive(struct gso_queue *gso, struct port_queue *queue, struct rte_mbuf **frames,
	    uint16_t room)
{
	uint32_t count = 0;

	/* Bounded, so that a flood of invalid frames cannot hold the lcore. */
	for (uint32_t reads = 0;; reads++) {
		uint32_t end = count + train_copy_out(queue, frames + count, room - count);

		for (; count < end; count++)
			complete_frame(&gso->received, frames[count]);
		if (count == room || reads == room || train_is_pending(queue) ||
		    !read_frame(gso, queue))
			return (uint16_t)count;
	}
}
