/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/inet/kernel.h"

#include "flow/sockopt.h"

#include <errno.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>
#include <unistd.h>

static struct sockaddr_in
socket_address(uint32_t ip, uint16_t port)
{
	return (struct sockaddr_in){
		.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(ip)};
}

static int
open_udp_socket(void)
{
	return socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

void
kernel_init(struct kernel_side *kernel)
{
	*kernel = (struct kernel_side){.query_socket = open_udp_socket()};
}

void
kernel_close(struct kernel_side *kernel)
{
	while (kernel->sink_count > 0)
		close(kernel->sinks[--kernel->sink_count]);
	close(kernel->query_socket);
}

bool
kernel_has_address(const char *interface, uint32_t ip)
{
	struct ifaddrs *all;
	bool found = false;

	if (interface[0] == '\0' || getifaddrs(&all) != 0)
		return false;
	for (const struct ifaddrs *entry = all; entry != NULL && !found; entry = entry->ifa_next) {
		const struct sockaddr_in *address = (const struct sockaddr_in *)entry->ifa_addr;
		size_t name_bytes = strcspn(entry->ifa_name, ":"); /* "eth0:1" is a label */

		found = address != NULL && address->sin_family == AF_INET &&
			address->sin_addr.s_addr == htonl(ip) && name_bytes == strlen(interface) &&
			strncmp(entry->ifa_name, interface, name_bytes) == 0;
	}
	freeifaddrs(all);
	return found;
}

bool
kernel_read_link(struct kernel_side *kernel, const char *interface, struct link_state *link)
{
	struct ethtool_cmd ethtool = {.cmd = ETHTOOL_GSET};
	struct ifreq request = {0};

	*link = (struct link_state){0};
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
	if (ioctl(kernel->query_socket, SIOCGIFFLAGS, &request) != 0)
		return false;
	link->is_up = (request.ifr_flags & IFF_RUNNING) != 0;
	if (ioctl(kernel->query_socket, SIOCGIFMTU, &request) == 0)
		link->mtu = (uint32_t)request.ifr_mtu;
	if (ioctl(kernel->query_socket, SIOCGIFHWADDR, &request) == 0)
		link->mac = mac_load((const uint8_t *)request.ifr_hwaddr.sa_data);
	request.ifr_data = (void *)&ethtool;
	if (ioctl(kernel->query_socket, SIOCETHTOOL, &request) == 0 &&
	    ethtool_cmd_speed(&ethtool) != (uint32_t)SPEED_UNKNOWN)
		link->speed_mbps = ethtool_cmd_speed(&ethtool);
	return true;
}

int
kernel_share_address(struct kernel_side *kernel, const char *interface,
		     const struct local_address *local, struct error *error)
{
	static const char *const keys[PORT_RANGES] = {"port.udp_port", "switchml.worker_port"};

	for (int range = 0; range < PORT_RANGES; range++) {
		for (uint16_t i = 0; i < local->ports[range].count; i++) {
			uint16_t port = local->ports[range].first + i;
			struct sockaddr_in address = socket_address(local->ip, port);
			int fd = kernel->sinks[kernel->sink_count++] = open_udp_socket();

			/* It is never read, and a tiny buffer makes the kernel's drops cheap. */
			if (fd < 0 || !sockopt_set(fd, SOL_SOCKET, SO_RCVBUF, 0) ||
			    bind(fd, (struct sockaddr *)&address, sizeof(address)) != 0)
				return error_set(
					error, -errno,
					"cannot take UDP port %u on %s: %s; stop the program "
					"that has it (`ss -uap` names it), or change %s",
					port, IP_TEXT(local->ip), strerror(errno), keys[range]);
		}
	}
	snprintf(kernel->interface, sizeof(kernel->interface), "%s", interface);
	/* Neighbours are asked for on this interface, whatever the routes say. */
	setsockopt(kernel->query_socket, SOL_SOCKET, SO_BINDTODEVICE, interface,
		   (socklen_t)strlen(interface));
	return 0;
}

uint64_t
kernel_find_neighbour(struct kernel_side *kernel, uint32_t ip)
{
	struct sockaddr_in address = socket_address(ip, 0);
	struct arpreq request = {0};

	memcpy(&request.arp_pa, &address, sizeof(address));
	memcpy(request.arp_dev, kernel->interface, sizeof(request.arp_dev));
	if (ioctl(kernel->query_socket, SIOCGARP, &request) != 0 || !(request.arp_flags & ATF_COM))
		return 0;
	return mac_load((const uint8_t *)request.arp_ha.sa_data);
}

/* Sends an empty datagram, because a netlink request would need CAP_NET_ADMIN. */
void
kernel_ask_neighbour(struct kernel_side *kernel, uint32_t ip, uint16_t port)
{
	struct sockaddr_in address = socket_address(ip, port);

	sendto(kernel->query_socket, "", 0, MSG_DONTROUTE, (struct sockaddr *)&address,
	       sizeof(address));
}
