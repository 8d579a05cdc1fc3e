/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/ethdev/kernel_arp.h"

#include "util/alloc.h"

#include <linux/if_packet.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

struct kernel_arp {
	struct inet_port *inet;
	int interface_index;
	int socket;
	int stop_fd;
	pthread_t thread;
};

static void
receive_frame(const struct kernel_arp *copier)
{
	struct inet_port *inet = copier->inet;
	uint8_t bytes[FRAME_ARP_BYTES];
	struct sockaddr_ll from = {0};
	ssize_t length = recvfrom(copier->socket, bytes, sizeof(bytes), MSG_DONTWAIT,
				  (struct sockaddr *)&from, &(socklen_t){sizeof(from)});
	struct frame frame = {.data = bytes, .bytes = (uint32_t)length};
	struct frame_contents contents = {0};
	const struct arp *arp = &contents.arp;

	/* A VLAN's frames come without their tag, as another interface's or another host's. */
	if (length <= 0 || from.sll_ifindex != copier->interface_index ||
	    from.sll_pkttype == PACKET_OTHERHOST ||
	    frame_parse(&inet->local, &frame, &contents) != FRAME_ARP ||
	    !neighbours_receive(&inet->neighbours, arp, clock_now_ns()))
		return;
	frame_write_arp(&inet->local, bytes,
			&(struct arp){false, inet->local.mac, inet->local.ip, arp->sender_ip},
			arp->sender_mac);
	send(copier->socket, bytes, sizeof(bytes), MSG_DONTWAIT);
}

static void *
run(void *argument)
{
	const struct kernel_arp *copier = argument;
	struct pollfd fds[] = {{copier->stop_fd, POLLIN, 0}, {copier->socket, POLLIN, 0}};

	while (fds[0].revents == 0)
		if (poll(fds, RTE_DIM(fds), -1) > 0)
			receive_frame(copier);
	return NULL;
}

static void
free_copier(struct kernel_arp *copier)
{
	close(copier->socket);
	close(copier->stop_fd);
	free(copier);
}

int
kernel_arp_start(struct inet_port *inet, const char *interface, struct kernel_arp **started,
		 struct error *error)
{
	struct kernel_arp *copier = must_alloc(1, sizeof(*copier));
	struct sockaddr_ll address = {.sll_family = AF_PACKET,
				      .sll_protocol = RTE_BE16(RTE_ETHER_TYPE_ARP),
				      .sll_ifindex = (int)if_nametoindex(interface)};
	int code;

	copier->inet = inet;
	copier->interface_index = address.sll_ifindex;
	copier->stop_fd = eventfd(0, EFD_CLOEXEC);
	copier->socket = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
	if (copier->stop_fd < 0 || copier->socket < 0 ||
	    bind(copier->socket, (struct sockaddr *)&address, sizeof(address)) != 0)
		code = errno;
	else
		code = pthread_create(&copier->thread, NULL, run, copier);
	if (code != 0) {
		free_copier(copier);
		return error_set(error, -code, "cannot read ARP from %s: %s; it needs CAP_NET_RAW",
				 interface, strerror(code));
	}
	*started = copier;
	return 0;
}

void
kernel_arp_stop(struct kernel_arp *copier)
{
	eventfd_write(copier->stop_fd, 1);
	pthread_join(copier->thread, NULL);
	free_copier(copier);
}
