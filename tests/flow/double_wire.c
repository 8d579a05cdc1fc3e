/* SPDX-License-Identifier: Apache-2.0 */
/* The NIC double's data path: a thread that stands for the hardware, and the burst functions. */
#include "double.h"

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <poll.h>
#include <rte_ip.h>
#include <rte_net.h>
#include <rte_udp.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_FRAME_BYTES 16384
#define DESCRIPTORS_PER_LINE 4
#define CHAINED_BYTES 2048

static uint16_t
receive_burst(void *argument, struct rte_mbuf **frames, uint16_t count)
{
	struct queue *queue = argument;

	REQUIRE(nic.is_started && queue < nic.queues + nic.queue_count);
	if (queue->holds_frames)
		count = RTE_ALIGN_FLOOR(RTE_MIN(count, rte_ring_count(queue->frames)),
					DESCRIPTORS_PER_LINE);
	return (uint16_t)rte_ring_dequeue_burst(queue->frames, (void **)frames, count, NULL);
}

static uint16_t
prepare_burst(void *argument, struct rte_mbuf **frames, uint16_t count)
{
	for (uint16_t i = 0; i < count && nic_has(PREPARES_CHECKSUM); i++)
		REQUIRE(rte_net_intel_cksum_prepare(frames[i]) == 0);
	return count;
}

static void
fill_in_checksum(struct rte_ipv4_hdr *ip, struct rte_udp_hdr *udp)
{
	if (nic_has(ADDS_TO_CHECKSUM)) {
		udp->dgram_cksum = ~rte_raw_cksum(udp, rte_be_to_cpu_16(udp->dgram_len));
	} else {
		udp->dgram_cksum = 0;
		udp->dgram_cksum = rte_ipv4_udptcp_cksum(ip, udp);
	}
}

static uint16_t
send_burst(void *argument, struct rte_mbuf **frames, uint16_t count)
{
	REQUIRE(nic.is_started && (struct queue *)argument < nic.queues + nic.queue_count);
	for (uint16_t i = 0; i < count; i++) {
		uint8_t bytes[MAX_FRAME_BYTES];

		memcpy(bytes, rte_pktmbuf_mtod(frames[i], void *), frames[i]->data_len);
		if (frames[i]->ol_flags & RTE_MBUF_F_TX_UDP_CKSUM) {
			struct rte_ipv4_hdr *ip = (void *)(bytes + frames[i]->l2_len);
			struct rte_udp_hdr *udp = (void *)((char *)ip + frames[i]->l3_len);

			REQUIRE(nic.conf.txmode.offloads & RTE_ETH_TX_OFFLOAD_UDP_CKSUM);
			fill_in_checksum(ip, udp);
			if (nic_suffers("checksums") && frames[i]->data_len % 2 == 1)
				udp->dgram_cksum ^= 1;
		}
		if (!nic.is_wedged &&
		    memcmp(bytes + sizeof(nic.mac), &nic.mac, sizeof(nic.mac)) == 0)
			send(nic.socket, bytes, frames[i]->data_len, 0);
		rte_pktmbuf_free(frames[i]);
	}
	return count;
}

void
wire_set_burst_functions(uint16_t port_id)
{
	static void *queues[MAX_QUEUES];
	static void *no_callbacks[MAX_QUEUES];

	for (int i = 0; i < MAX_QUEUES; i++)
		queues[i] = &nic.queues[i];
	rte_eth_fp_ops[port_id] = (struct rte_eth_fp_ops){
		.rx_pkt_burst = receive_burst,
		.tx_pkt_prepare = prepare_burst,
		.tx_pkt_burst = send_burst,
		.rxq = {queues, no_callbacks},
		.txq = {queues, no_callbacks},
	};
}

/* NULL if the pool is empty. */
static struct rte_mbuf *
fill_buffers(struct rte_mempool *pool, const uint8_t *bytes, uint16_t length)
{
	uint16_t most = nic_has(CHAINS_FRAMES) ? CHAINED_BYTES : length;
	struct rte_mbuf *frame = NULL;

	for (uint16_t done = 0, part; done < length; done += part) {
		struct rte_mbuf *segment = rte_pktmbuf_alloc(pool);

		if (segment == NULL) {
			rte_pktmbuf_free(frame);
			return NULL;
		}
		part = RTE_MIN(length - done, most);
		memcpy(rte_pktmbuf_append(segment, part), bytes + done, part);
		if (frame == NULL)
			frame = segment;
		else
			rte_pktmbuf_chain(frame, segment);
	}
	return frame;
}

/* The kernel has stripped any tag, so the frame arrives as it would with that offload. */
static void
deliver(const uint8_t *bytes, uint16_t length, uint16_t vlan)
{
	const struct rte_ether_hdr *ether = (const void *)bytes;
	const struct rte_ipv4_hdr *ip = (const void *)(ether + 1);
	const struct rte_udp_hdr *udp = (const void *)(ip + 1);
	struct match fields = {.ether_type = ether->ether_type, .vlan = rte_cpu_to_be_16(vlan)};
	uint64_t flags = vlan != 0 ? RTE_MBUF_F_RX_VLAN_STRIPPED : 0;
	struct rte_mbuf *frame;
	struct queue *queue;
	int index;

	if (fields.ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV4)) {
		fields.address = ip->dst_addr;
		fields.protocol = ip->next_proto_id;
	}
	/* The daemons' own connections would use another NIC. */
	if (fields.protocol == IPPROTO_TCP)
		return;
	if (fields.protocol == IPPROTO_UDP) {
		fields.port = udp->dst_port;
		if ((nic.conf.rxmode.offloads & RTE_ETH_RX_OFFLOAD_UDP_CKSUM) &&
		    rte_ipv4_udptcp_cksum_verify(ip, udp) == 0)
			flags |= RTE_MBUF_F_RX_L4_CKSUM_GOOD;
	}
	/* A hash that sends every lane to the wrong queue. */
	index = steer(&fields, fields.port != 0 ? rte_be_to_cpu_16(fields.port) + 1 : 0);
	if (index < 0 || (vlan != 0 && vlan != nic.vlan_filter) ||
	    length > (nic_suffers("jumbo") ? RTE_ETHER_MTU : nic.conf.rxmode.mtu) +
			     RTE_ETHER_HDR_LEN ||
	    !(rte_is_broadcast_ether_addr(&ether->dst_addr) ||
	      rte_is_same_ether_addr(&ether->dst_addr, &nic.mac)))
		return;
	queue = &nic.queues[index];
	frame = fill_buffers(queue->pool, bytes, length);
	if (frame == NULL)
		return;
	if (nic_suffers("corruption") && length > RTE_ETHER_MTU / 2)
		rte_pktmbuf_mtod(frame, uint8_t *)[frame->data_len - 1] ^= 1;
	frame->ol_flags = flags;
	frame->vlan_tci = vlan;
	if (rte_ring_enqueue(queue->frames, frame) != 0)
		rte_pktmbuf_free(frame);
	atomic_thread_fence(memory_order_seq_cst);
	queue = nic_interrupt_of((uint16_t)index);
	if (queue->interrupt_enabled && !nic_has(NEVER_INTERRUPTS) && !nic_suffers("interrupts"))
		eventfd_write(queue->interrupt_fd, 1);
}

static void
receive_frame(void)
{
	uint8_t bytes[MAX_FRAME_BYTES];
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(sizeof(struct tpacket_auxdata))];
	} control;
	struct iovec vector = {bytes, sizeof(bytes)};
	struct msghdr message = {.msg_iov = &vector,
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = sizeof(control)};
	ssize_t length = recvmsg(nic.socket, &message, MSG_DONTWAIT);
	struct rte_ipv4_hdr *ip = RTE_PTR_ADD(bytes, RTE_ETHER_HDR_LEN);
	struct rte_udp_hdr *udp = (struct rte_udp_hdr *)(ip + 1);
	struct tpacket_auxdata about;

	if (length <= 0 || (message.msg_flags & MSG_TRUNC))
		return;
	memcpy(&about, CMSG_DATA(&control.header), sizeof(about));
	/* A kernel that sends leaves the checksum to its own NIC, which a veth does not have. */
	if ((about.tp_status & TP_STATUS_CSUMNOTREADY) && ip->version_ihl == RTE_IPV4_VHL_DEF &&
	    ip->next_proto_id == IPPROTO_UDP) {
		udp->dgram_cksum = 0;
		udp->dgram_cksum = rte_ipv4_udptcp_cksum(ip, udp);
	}
	pthread_mutex_lock(&nic.lock);
	if (nic.is_started && !nic.is_wedged)
		deliver(bytes, (uint16_t)length, about.tp_vlan_tci & RTE_ETHER_MAX_VLAN_ID);
	pthread_mutex_unlock(&nic.lock);
}

static void *
run_wire(void *unused)
{
	const char *reset_file = getenv("DOUBLE_RESET");

	while (!nic.closing) {
		if (poll(&(struct pollfd){nic.socket, POLLIN, 0}, 1, 50) > 0)
			receive_frame();
		if (reset_file != NULL && unlink(reset_file) == 0)
			nic_fail();
	}
	return NULL;
}

void
wire_open(void)
{
	struct sockaddr_ll address = {.sll_family = AF_PACKET,
				      .sll_protocol = RTE_BE16(ETH_P_ALL),
				      .sll_ifindex = (int)if_nametoindex(DOUBLE_INTERFACE)};
	int buffer_bytes = 8 << 20;
	int on = 1;

	nic.socket = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
	REQUIRE(address.sll_ifindex != 0 && nic.socket >= 0);
	setsockopt(nic.socket, SOL_SOCKET, SO_RCVBUFFORCE, &buffer_bytes, sizeof(buffer_bytes));
	setsockopt(nic.socket, SOL_PACKET, PACKET_IGNORE_OUTGOING, &on, sizeof(on));
	REQUIRE(setsockopt(nic.socket, SOL_PACKET, PACKET_AUXDATA, &on, sizeof(on)) == 0);
	REQUIRE(bind(nic.socket, (struct sockaddr *)&address, sizeof(address)) == 0);
	REQUIRE(pthread_create(&nic.wire_thread, NULL, run_wire, NULL) == 0);
}

void
wire_close(void)
{
	nic.closing = true;
	pthread_join(nic.wire_thread, NULL);
	close(nic.socket);
}
