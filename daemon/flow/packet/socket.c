/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/packet/socket.h"

#include "flow/sockopt.h"
#include "util/util.h"

#include <linux/filter.h>
#include <linux/if_ether.h>
#include <sys/mman.h>
#include <unistd.h>

#define SEND_BUFFER_BYTES (4 << 20)

/* Incoming ARP, and ICMP and the UDP ports for our address. The kernel has taken off any tag. */
static void
attach_filter(int fd, const struct local_address *local)
{
	const struct port_range *lanes = &local->ports[PORTS_LANES];
	const struct port_range *second = &local->ports[PORTS_SWITCH];
	/* Jumps count from the next instruction. */
	enum { ACCEPT = 16, REJECT = 17 };
#define TO(target, from) ((target) - (from)-1)
	struct sock_filter code[] = {
		[0] = BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_PKTTYPE),
		[1] = BPF_JUMP(BPF_JMP | BPF_JEQ, PACKET_OUTGOING, TO(REJECT, 1), 0),
		[2] = BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 2 * ETH_ALEN),
		[3] = BPF_JUMP(BPF_JMP | BPF_JEQ, ETH_P_ARP, TO(ACCEPT, 3), 0),
		[4] = BPF_JUMP(BPF_JMP | BPF_JEQ, ETH_P_IP, 0, TO(REJECT, 4)),
		[5] = BPF_STMT(BPF_LD | BPF_W | BPF_ABS, ETH_HLEN + 16), /* destination */
		[6] = BPF_JUMP(BPF_JMP | BPF_JEQ, local->ip, 0, TO(REJECT, 6)),
		[7] = BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ETH_HLEN + 9), /* protocol */
		[8] = BPF_JUMP(BPF_JMP | BPF_JEQ, IPPROTO_ICMP, TO(ACCEPT, 8), 0),
		[9] = BPF_JUMP(BPF_JMP | BPF_JEQ, IPPROTO_UDP, 0, TO(REJECT, 9)),
		[10] = BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, ETH_HLEN),
		[11] = BPF_STMT(BPF_LD | BPF_H | BPF_IND, ETH_HLEN + 2), /* destination port */
		[12] = BPF_STMT(BPF_ALU | BPF_SUB, lanes->first),
		[13] = BPF_JUMP(BPF_JMP | BPF_JGE, lanes->count, 0, TO(ACCEPT, 13)),
		[14] = BPF_STMT(BPF_ALU | BPF_ADD, (uint32_t)lanes->first - second->first),
		[15] = BPF_JUMP(BPF_JMP | BPF_JGE, second->count, TO(REJECT, 15), 0),
		[ACCEPT] = BPF_STMT(BPF_RET, UINT32_MAX),
		[REJECT] = BPF_STMT(BPF_RET, 0),
	};
#undef TO
	struct sock_fprog program = {ARRAY_SIZE(code), code};

	setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

/* Lane n goes to socket n modulo their number, so no lcore has to hand it over. */
static bool
join_fanout(int fd, int *fanout, const struct local_address *local)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, SKF_NET_OFF + FRAME_IP_BYTES + 2),
		BPF_STMT(BPF_ALU | BPF_SUB, local->ports[PORTS_LANES].first),
		BPF_STMT(BPF_RET | BPF_A, 0),
	};
	struct sock_fprog program = {ARRAY_SIZE(code), code};
	socklen_t bytes = sizeof(*fanout);

	if (*fanout == 0)
		*fanout = (PACKET_FANOUT_CBPF | PACKET_FANOUT_FLAG_UNIQUEID) << 16;
	return sockopt_set(fd, SOL_PACKET, PACKET_FANOUT, *fanout) &&
	       getsockopt(fd, SOL_PACKET, PACKET_FANOUT, fanout, &bytes) == 0 &&
	       setsockopt(fd, SOL_PACKET, PACKET_FANOUT_DATA, &program, sizeof(program)) == 0;
}

static bool
map_ring(struct packet_socket *self, const struct tpacket_req *shape)
{
	void *ring;

	if (!sockopt_set(self->fd, SOL_PACKET, PACKET_VERSION, TPACKET_V2) ||
	    setsockopt(self->fd, SOL_PACKET, PACKET_RX_RING, shape, sizeof(*shape)) != 0)
		return false;
	self->slot_bytes = shape->tp_frame_size;
	self->slots = shape->tp_frame_nr;
	ring = mmap(NULL, (size_t)self->slots * self->slot_bytes, PROT_READ | PROT_WRITE,
		    MAP_SHARED, self->fd, 0);
	self->ring = ring != MAP_FAILED ? ring : NULL;
	return self->ring != NULL;
}

int
socket_open(struct packet_socket *self, const struct packet_options *options,
	    const struct local_address *local, int *fanout, struct error *error)
{
	struct sockaddr_ll address = {.sll_family = AF_PACKET,
				      .sll_protocol = htons(ETH_P_ALL),
				      .sll_ifindex = (int)if_nametoindex(options->interface)};
	int fd = self->fd = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return error_set(error, -errno,
				 "cannot open a packet socket on %s: %s; it needs CAP_NET_RAW",
				 options->interface, strerror(errno));
	/* These only save work, so the port runs without any that the kernel refuses. */
	attach_filter(fd, local);
	sockopt_set(fd, SOL_PACKET, PACKET_QDISC_BYPASS, options->bypasses_qdisc);
	sockopt_size_send_buffer(fd, SEND_BUFFER_BYTES);

	if (options->gso && !packet_enlarge_receive_buffer(fd))
		return error_set(error, -EPERM,
				 "gso=1 needs a larger receive buffer; run `sysctl "
				 "net.core.rmem_max=%d`, or grant CAP_NET_ADMIN",
				 PACKET_RECEIVE_BUFFER_BYTES);
	if ((options->gso ? sockopt_set(fd, SOL_PACKET, PACKET_VNET_HDR, 1) &&
				    sockopt_set(fd, SOL_PACKET, PACKET_AUXDATA, 1)
			  : map_ring(self, &options->ring)) &&
	    bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
	    (options->sockets == 1 || join_fanout(fd, fanout, local)))
		return 0;
	return error_set(error, -errno, "cannot set up a packet socket on %s: %s; %s",
			 options->interface, strerror(errno),
			 options->gso ? "add gso=0 to port.device"
				      : "check that it is up, and any framecnt in port.device");
}

void
socket_close(struct packet_socket *self)
{
	if (self->ring != NULL)
		munmap(self->ring, (size_t)self->slots * self->slot_bytes);
	close(self->fd);
}

uint64_t
socket_take_missed(const struct packet_socket *self)
{
	struct tpacket_stats stats = {0};
	int pending_error;
	socklen_t bytes = sizeof(pending_error);

	getsockopt(self->fd, SOL_SOCKET, SO_ERROR, &pending_error, &bytes);
	bytes = sizeof(stats);
	getsockopt(self->fd, SOL_PACKET, PACKET_STATISTICS, &stats, &bytes);
	return stats.tp_drops;
}

int
socket_read_ring(struct packet_socket *self, struct rte_mempool *pool, struct rte_mbuf **frames,
		 uint16_t room)
{
	int count = 0;

	for (; count < room; count++) {
		struct tpacket2_hdr *slot =
			RTE_PTR_ADD(self->ring, (size_t)self->next_slot * self->slot_bytes);
		uint32_t status = __atomic_load_n(&slot->tp_status, __ATOMIC_ACQUIRE);
		struct rte_mbuf *frame = status & TP_STATUS_USER ? rte_pktmbuf_alloc(pool) : NULL;

		if (frame == NULL)
			break;
		/* A frame that is too long is cut short, and then counted as malformed. */
		frame->pkt_len = frame->data_len =
			(uint16_t)MIN(slot->tp_snaplen, rte_pktmbuf_tailroom(frame));
		memcpy(rte_pktmbuf_mtod(frame, void *), RTE_PTR_ADD(slot, slot->tp_mac),
		       frame->data_len);
		frame->vlan_tci = slot->tp_vlan_tci;
		frame->ol_flags = status & TP_STATUS_VLAN_VALID ? RTE_MBUF_F_RX_VLAN_STRIPPED : 0;
		frames[count] = frame;
		__atomic_store_n(&slot->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
		self->next_slot = self->next_slot + 1 < self->slots ? self->next_slot + 1 : 0;
	}
	return count;
}
