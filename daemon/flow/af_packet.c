/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/af_packet.h"

#include "core/util.h"
#include "flow/driver_sockets.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <netinet/in.h>
#include <sys/socket.h>

#define SEND_BUFFER_BYTES (4 << 20)

/* The daemon has opened none of its own by then. */
static bool
is_packet_socket(int fd, const void *unused)
{
	int domain;
	socklen_t bytes = sizeof(domain);

	return getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &bytes) == 0 && domain == AF_PACKET;
}

/* Incoming ARP, and ICMP and the UDP ports for our address. The kernel has taken off any tag. */
static void
attach_filter(int socket, const struct station *station)
{
	const struct port_range *lanes = &station->ports[PORTS_LANES];
	const struct port_range *switchml = &station->ports[PORTS_SWITCHML];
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
		[6] = BPF_JUMP(BPF_JMP | BPF_JEQ, station->ip, 0, TO(REJECT, 6)),
		[7] = BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ETH_HLEN + 9), /* protocol */
		[8] = BPF_JUMP(BPF_JMP | BPF_JEQ, IPPROTO_ICMP, TO(ACCEPT, 8), 0),
		[9] = BPF_JUMP(BPF_JMP | BPF_JEQ, IPPROTO_UDP, 0, TO(REJECT, 9)),
		[10] = BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, ETH_HLEN),
		[11] = BPF_STMT(BPF_LD | BPF_H | BPF_IND, ETH_HLEN + 2), /* destination port */
		[12] = BPF_STMT(BPF_ALU | BPF_SUB, lanes->first),
		[13] = BPF_JUMP(BPF_JMP | BPF_JGE, lanes->count, 0, TO(ACCEPT, 13)),
		[14] = BPF_STMT(BPF_ALU | BPF_ADD, (uint32_t)lanes->first - switchml->first),
		[15] = BPF_JUMP(BPF_JMP | BPF_JGE, switchml->count, TO(REJECT, 15), 0),
		[ACCEPT] = BPF_STMT(BPF_RET, UINT32_MAX),
		[REJECT] = BPF_STMT(BPF_RET, 0),
	};
#undef TO
	struct sock_fprog program = {ARRAY_SIZE(code), code};

	setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

/* These only save work, so the port runs without any that the kernel refuses. */
void
af_packet_tune(int socket, const struct station *station)
{
	int bytes = SEND_BUFFER_BYTES;

	attach_filter(socket, station);
	if (setsockopt(socket, SOL_SOCKET, SO_SNDBUFFORCE, &bytes, sizeof(bytes)) != 0)
		setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof(bytes));
}

void
af_packet_mute(int socket)
{
	struct sock_filter reject = BPF_STMT(BPF_RET, 0);
	struct sock_fprog program = {1, &reject};

	setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

bool
af_packet_adopt(int *sockets, uint32_t queues, const struct station *station)
{
	if (driver_sockets_find(is_packet_socket, NULL, sockets, queues) != queues)
		return false;
	for (uint32_t queue = 0; queue < queues; queue++)
		af_packet_tune(sockets[queue], station);
	return true;
}

uint64_t
af_packet_take_missed(int socket)
{
	struct tpacket_stats stats = {0};
	int pending_error;
	socklen_t bytes = sizeof(pending_error);

	getsockopt(socket, SOL_SOCKET, SO_ERROR, &pending_error, &bytes);
	bytes = sizeof(stats);
	getsockopt(socket, SOL_PACKET, PACKET_STATISTICS, &stats, &bytes);
	return stats.tp_drops;
}

bool
af_packet_was_pushed_back(int error_number)
{
	return error_number == EAGAIN || error_number == ENOBUFS;
}

bool
af_packet_resume(int socket)
{
	/* Success with bytes sent may still have stopped short. */
	ssize_t sent = send(socket, NULL, 0, MSG_DONTWAIT);

	return sent > 0 || (sent < 0 && af_packet_was_pushed_back(errno));
}
