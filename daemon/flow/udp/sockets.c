/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/udp/sockets.h"

#include "flow/sockopt.h"

#include <errno.h>
#include <linux/sock_diag.h>
#include <netinet/udp.h>
#include <unistd.h>

#define FREE_PORT_TRIES 200

/* An IPv4 socket refuses IPv6's options, and an IPv6 socket that carries both needs both. */
static void
configure(struct udp_sockets *sockets, int fd, int buffer_bytes)
{
	sockopt_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	/* Never fragments, and leaves finding the path's MTU to the protocol's probes. */
	sockopt_set(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
	sockopt_set(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE);
	sockopt_set(fd, IPPROTO_IPV6, IPV6_DONTFRAG, 1);
	sockopt_set(fd, IPPROTO_IP, IP_RECVTOS, 1);
	sockopt_set(fd, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
	sockets->has_trains = sockopt_set(fd, IPPROTO_UDP, UDP_GRO, 1);
	sockets->receive_bytes = (uint32_t)sockopt_size_receive_buffer(fd, buffer_bytes);
	sockopt_size_send_buffer(fd, buffer_bytes);
}

/* With a first_port of 0, the kernel chooses it. Returns 0 or a negative errno. */
static int
open_next(struct udp_sockets *sockets, uint32_t ip, int buffer_bytes)
{
	const int type = SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
	uint32_t port = sockets->first_port + sockets->count;
	struct ip_address address = address_of_ipv4(ip);
	union socket_address local = address_to_socket(&address, (uint16_t)port);
	socklen_t bytes = sizeof(local);
	int fd;

	if (port > UINT16_MAX)
		return -EADDRINUSE;
	fd = socket(local.any.sa_family, type, 0);
	if (fd < 0 && errno == EAFNOSUPPORT) /* a kernel without IPv6 */
		fd = socket(local.any.sa_family = AF_INET, type, 0);
	if (fd < 0)
		return -errno;
	sockets->fds[sockets->count++] = fd;
	configure(sockets, fd, buffer_bytes);
	if (bind(fd, &local.any, bytes) != 0 || getsockname(fd, &local.any, &bytes) != 0)
		return -errno;
	if (port == 0)
		sockets->first_port = ntohs(local.in.sin_port);
	return 0;
}

int
sockets_open(struct udp_sockets *sockets, const struct port_settings *settings, int buffer_bytes,
	     struct error *error)
{
	struct ip_address address = address_of_ipv4(settings->address.ip);
	int tries = settings->udp_port == 0 ? FREE_PORT_TRIES : 1;
	char text[ADDRESS_TEXT_BYTES];
	int result;

	do {
		sockets_close(sockets);
		sockets->first_port = (uint16_t)settings->udp_port;
		do
			result = open_next(sockets, settings->address.ip, buffer_bytes);
		while (result == 0 && sockets->count < IPC_MAX_LANES);
	} while (result == -EADDRINUSE && --tries > 0);
	if (result == 0)
		return 0;
	if (result == -EADDRNOTAVAIL)
		return error_set(error, result,
				 "this host does not have the address %s; set port.address to one "
				 "that `ip address` lists, or leave it out",
				 address_text(&address, text));
	if (result == -EADDRINUSE && settings->udp_port == 0)
		return error_set(error, result,
				 "found no %d free UDP ports in a row; set port.udp_port, or widen "
				 "net.ipv4.ip_local_port_range",
				 IPC_MAX_LANES);
	if (result == -EADDRINUSE || result == -EACCES)
		return error_set(error, result,
				 "cannot take UDP port %u: %s; stop any program that has it (`ss "
				 "-uap` names it), or change port.udp_port",
				 sockets->first_port + sockets->count - 1, strerror(-result));
	return error_set(error, result, "cannot open a UDP socket: %s", strerror(-result));
}

void
sockets_close(struct udp_sockets *sockets)
{
	while (sockets->count > 0)
		close(sockets->fds[--sockets->count]);
}

uint64_t
sockets_count_drops(const struct udp_sockets *sockets)
{
	uint64_t drops = 0;

	for (uint32_t i = 0; i < sockets->count; i++) {
		uint32_t memory[SK_MEMINFO_VARS] = {0};
		socklen_t bytes = sizeof(memory);

		getsockopt(sockets->fds[i], SOL_SOCKET, SO_MEMINFO, memory, &bytes);
		drops += memory[SK_MEMINFO_DROPS];
	}
	return drops;
}
