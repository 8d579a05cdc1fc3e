/* SPDX-License-Identifier: Apache-2.0 */
/* The transport on ordinary UDP sockets. It needs no privilege, and the kernel routes. */
#include "flow/sysfs.h"
#include "flow/udp/queues.h"
#include "plan/layout.h"
#include "util/alloc.h"
#include "util/util.h"

#include <ifaddrs.h>
#include <rte_kvargs.h>
#include <unistd.h>

#define DEFAULT_BUFFER_KIB 8192
#define MIN_BUFFER_KIB 64
#define MAX_BUFFER_KIB (512 << 10)

struct udp_options {
	bool gso;
	unsigned long buffer_kib;
};

static int
parse_options(const char *device, struct udp_options *options, struct error *error)
{
	char name[NIC_NAME_BYTES];
	struct rte_kvargs *given = nic_parse_device(device, name, error);
	const char *gso, *buffer;
	char *end = "";
	bool is_valid;

	if (given == NULL)
		return error->code;
	gso = nic_argument(given, "gso", "1");
	buffer = nic_argument(given, "buffer_kib", NULL);
	options->gso = strcmp(gso, "1") == 0;
	options->buffer_kib = buffer != NULL ? strtoul(buffer, &end, 10) : DEFAULT_BUFFER_KIB;
	is_valid = strcmp(name, UDP_DEVICE) == 0 && (options->gso || strcmp(gso, "0") == 0) &&
		   *end == '\0' && options->buffer_kib >= MIN_BUFFER_KIB &&
		   options->buffer_kib <= MAX_BUFFER_KIB &&
		   rte_kvargs_count(given, NULL) ==
			   rte_kvargs_count(given, "gso") + rte_kvargs_count(given, "buffer_kib");
	rte_kvargs_free(given);
	return is_valid ? 0
			: error_set(error, -EINVAL,
				    "port.device \"%s\" is not valid; write \"udp\", then any of "
				    "\",gso=0\" and \",buffer_kib=N\" with N from %d to %d",
				    device, MIN_BUFFER_KIB, MAX_BUFFER_KIB);
}

/*
 * The MTU of the interface that has the address, whose name it stores. For an unset address, the
 * largest of any but the loopback interface. Ethernet's if there is none.
 */
static uint32_t
find_interface(struct kernel_side *kernel, const struct ip_address *address, char name[IFNAMSIZ])
{
	struct ifaddrs *all = NULL;
	uint32_t mtu = 0;

	getifaddrs(&all);
	for (const struct ifaddrs *entry = all; entry != NULL; entry = entry->ifa_next) {
		struct ip_address own = {0};
		struct link_state link;

		if (entry->ifa_addr != NULL)
			own = address_of_socket(entry->ifa_addr);
		if (address_is_set(address)
			    ? !IN6_ARE_ADDR_EQUAL(&own.in6, &address->in6)
			    : !address_is_set(&own) || (entry->ifa_flags & IFF_LOOPBACK))
			continue;
		if (address_is_set(address))
			snprintf(name, IFNAMSIZ, "%s", entry->ifa_name);
		kernel_read_link(kernel, entry->ifa_name, &link);
		mtu = MAX(mtu, link.mtu);
	}
	freeifaddrs(all);
	return mtu != 0 ? mtu : RTE_ETHER_MTU;
}

static uint32_t
path_mtu(struct transport *transport, const struct ip_address *local)
{
	struct udp_port *self = (struct udp_port *)transport;
	char name[IFNAMSIZ];
	uint32_t mtu = MIN(self->port.info.mtu, find_interface(&self->kernel, local, name));

	return MAX(mtu - (address_ipv4(local) != 0 ? 0 : IPV6_EXTRA_BYTES), GROUP_MIN_MTU);
}

/* Connecting a UDP socket looks up the route, and sends nothing. */
static int
check_path(struct transport *transport, const struct path *path, struct error *error)
{
	struct udp_port *self = (struct udp_port *)transport;
	const union socket_address *peer = &((const struct udp_path *)path)->address;
	struct ip_address address = address_of_socket(&peer->any);
	char text[ADDRESS_TEXT_BYTES];
	int fd, result;

	if (!self->port.info.link_up)
		return error_set(error, -ENETDOWN,
				 "the link of %s is down; check the cable and the switch port",
				 self->interface);
	fd = socket(peer->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	result = fd >= 0 && connect(fd, &peer->any, sizeof(*peer)) == 0 ? 0 : -errno;
	close(fd);
	if (result == 0 || result == -EMFILE || result == -ENFILE)
		return 0;
	return error_set(error, -ENETUNREACH,
			 "there is no route to %s (%s); check `ip route get %s`",
			 address_text(&address, text), strerror(-result), text);
}

static int
open_path(struct transport *transport, const struct endpoint *endpoint, const uint8_t *switch_mac,
	  struct path **path, struct error *error)
{
	struct ip_address address = endpoint_get_address(endpoint);
	struct udp_path made = {address_to_socket(&address, (uint16_t)endpoint->udp_port),
				endpoint->single_frames};
	char text[ADDRESS_TEXT_BYTES];

	if (endpoint->ip == 0 && ((struct port *)transport)->info.endpoint.ip != 0)
		return error_set(
			error, -EAFNOSUPPORT,
			"%s is an IPv6 address, and port.address keeps this daemon to IPv4; "
			"leave port.address out",
			address_text(&address, text));
	*path = memcpy(must_alloc(1, sizeof(made)), &made, sizeof(made));
	return 0;
}

static void
close_path(struct transport *transport, struct path *path)
{
	free(path);
}

static void
maintain(struct transport *transport)
{
	struct udp_port *self = (struct udp_port *)transport;
	struct port *port = &self->port;
	struct link_state link = {.is_up = true};

	if (self->interface[0] != '\0')
		kernel_read_link(&self->kernel, self->interface, &link);
	mac_store(port->info.mac, link.mac);
	port_note_link(port, link.is_up, link.speed_mbps);
	port->stats.nic_missed = sockets_count_drops(&self->sockets);
	port->stats.nic_tx_errors = self->tx_errors;
}

static void
close_port(struct transport *transport)
{
	struct udp_port *self = (struct udp_port *)transport;

	for (uint32_t i = 0; i < self->port.config.lcores; i++)
		free(self->lcores[i]);
	sockets_close(&self->sockets);
	kernel_close(&self->kernel);
	port_destroy(&self->port);
}

static void
describe(struct udp_port *self)
{
	struct transport_info *info = &self->port.info;
	uint32_t ip = self->port.config.port.address.ip;

	snprintf(info->device, sizeof(info->device), UDP_DEVICE);
	snprintf(info->driver, sizeof(info->driver), UDP_DEVICE);
	info->endpoint = (struct endpoint){.ip = ip, .udp_port = self->sockets.first_port};
	/* Each lane has its own socket, which is what flow rules do for a NIC. */
	info->steering = steering_names[STEERING_ISOLATED];
	info->queues = self->port.config.lcores;
	info->sleeps_on_interrupts = info->zero_copy = true;
	/* The kernel charges a lone datagram up to twice its size. */
	info->receive_bytes = self->sockets.receive_bytes / 2;
	log_info("port udp: %s, ports %u to %u, MTU %u, socket buffers of %u KiB",
		 ip != 0 ? IP_TEXT(ip) : "every address", info->endpoint.udp_port,
		 info->endpoint.udp_port + IPC_MAX_LANES - 1, info->mtu,
		 self->sockets.receive_bytes >> 10);
}

static int
open_port(const struct nic_config *config, struct transport **transport, struct error *error)
{
	static const struct transport_ops ops = {.close = close_port,
						 .maintain = maintain,
						 .path_mtu = path_mtu,
						 .open_path = open_path,
						 .close_path = close_path,
						 .check_path = check_path};
	struct udp_port *self = port_create(sizeof(*self), &ops, config);
	struct ip_address address = address_of_ipv4(config->port.address.ip);
	struct port *port = &self->port;
	struct udp_options options = {0};
	uint32_t mtu;

	*transport = &port->base;
	kernel_init(&self->kernel);
	if (parse_options(config->port.device, &options, error) != 0 ||
	    sockets_open(&self->sockets, &config->port, (int)(options.buffer_kib * KIB), error) !=
		    0)
		return error->code;
	mtu = find_interface(&self->kernel, &address, self->interface);
	if (self->interface[0] != '\0' && config->port.mtu > mtu)
		return error_set(error, -EINVAL,
				 "port.mtu is %u, but %s has an MTU of %u; leave port.mtu out",
				 config->port.mtu, self->interface, mtu);
	if (config->port.mtu == 0)
		port->info.mtu = port->config.port.mtu = CLAMP(mtu, GROUP_MIN_MTU, GROUP_MAX_MTU);
	self->sends_trains = options.gso && self->sockets.has_trains;
	if (port_open(port, true, SOCKET_ID_ANY, error) != 0 || udp_queues_open(self, error) != 0)
		return error->code;
	describe(self);
	port->is_running = port->may_send = true;
	maintain(&port->base);
	return 0;
}

/* Binding the ports is what keeps other daemons off them. */
static int
check_device(const struct nic_config *config, struct nic_claim *claim, struct error *error)
{
	struct ip_address address = address_of_ipv4(config->port.address.ip);
	char interface[IFNAMSIZ] = "";
	struct udp_options options;
	struct kernel_side kernel;

	kernel_init(&kernel);
	find_interface(&kernel, &address, interface);
	kernel_close(&kernel);
	claim->numa_node = sysfs_interface_node(interface);
	return parse_options(config->port.device, &options, error);
}

const struct transport_kind udp_transport = {{UDP_DEVICE}, check_device, open_port};
