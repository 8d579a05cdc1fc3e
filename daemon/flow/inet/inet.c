/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/inet/inet.h"

#include "util/alloc.h"

/* An address that the device's own interface has is shared, whether or not the settings say so. */
static int
share_with_kernel(struct inet_port *inet, const struct inet_device *device, struct error *error)
{
	const char *named = inet->port.config.port.kernel_interface;
	const char *interface = named[0] != '\0' ? named : device->interface;

	inet->neighbours.kernel_answers = kernel_has_address(interface, inet->local.ip);
	if (inet->neighbours.kernel_answers)
		return kernel_share_address(&inet->kernel, interface, &inet->local, error);
	if (named[0] != '\0')
		return error_set(error, -EADDRNOTAVAIL,
				 "port.kernel_interface is %s, which does not have the address %s; "
				 "set port.address to its address (`ip address show %s`), or leave "
				 "port.kernel_interface out",
				 named, IP_TEXT(inet->local.ip), named);
	return 0;
}

int
inet_open(struct inet_port *inet, const struct inet_device *device, struct error *error)
{
	const struct port_settings *settings = &inet->port.config.port;
	struct transport_info *info = &inet->port.info;
	struct link_state link = {0};

	if (device->is_virtual && kernel_read_link(&inet->kernel, device->interface, &link) &&
	    link.mtu < info->mtu)
		return error_set(error, -EINVAL,
				 "port.mtu is %u, but %s has an MTU of %u; lower port.mtu, or run "
				 "`ip link set %s mtu %u`",
				 info->mtu, device->interface, link.mtu, device->interface,
				 info->mtu);
	snprintf(info->device, sizeof(info->device), "%s", device->name);
	snprintf(info->driver, sizeof(info->driver), "%s", device->driver);
	info->endpoint.ip = settings->address.ip;
	info->endpoint.udp_port = settings->udp_port;
	mac_store(info->mac, device->mac != 0 ? device->mac : link.mac);
	if (mac_load(info->mac) == 0)
		rte_eth_random_addr(info->mac);
	inet->link_interface = device->is_virtual ? device->interface : "";
	inet->local = (struct local_address){
		.mac = mac_load(info->mac),
		.ip = settings->address.ip,
		.vlan = (uint16_t)settings->vlan,
		.dscp = (uint8_t)settings->dscp,
		.ports[PORTS_LANES] = {(uint16_t)settings->udp_port, IPC_MAX_LANES},
		.ports[PORTS_SWITCH] = inet->port.config.switch_ports,
	};
	inet->neighbours.local = &inet->local;
	inet->neighbours.subnet = settings->address;
	inet->neighbours.gateway = settings->gateway;
	if (share_with_kernel(inet, device, error) != 0)
		return error->code;
	return port_open(&inet->port, device->copies, device->numa_node, error);
}

void
inet_log_start(const struct inet_port *inet)
{
	const struct transport_info *info = &inet->port.info;
	const char *notes = info->steering_notes;

	log_info("port %s (%s, %s): %s/%u, MTU %u, %u queue%s, steering \"%s\"%s%s%s", info->device,
		 info->driver, MAC_TEXT(inet->local.mac), IP_TEXT(inet->local.ip),
		 inet->neighbours.subnet.prefix_bits, info->mtu, info->queues,
		 info->queues > 1 ? "s" : "", info->steering, notes[0] ? " (" : "", notes,
		 notes[0] ? ")" : "");
}

void
inet_announce(struct inet_port *inet)
{
	inet->port.may_send = true;
	neighbours_restart(&inet->neighbours);
	for (uint32_t i = 0; i < inet->port.config.lcores; i++)
		port_wake(&inet->port.queues[i]);
}

void
inet_follow_link(struct inet_port *inet)
{
	struct port *port = &inet->port;
	struct link_state link = {.speed_mbps = port->info.speed_mbps};
	bool is_up = port->is_running;

	if (inet->link_interface[0] != '\0')
		kernel_read_link(&inet->kernel, inet->link_interface, &link);
	else if (is_up)
		inet->read_link(inet, &link);
	if (!port_note_link(port, is_up && link.is_up, link.speed_mbps))
		return;
	if (port->info.link_up)
		inet_announce(inet);
	else
		port->may_send = false;
}

static void
ask_kernel(void *context, const struct arp *request)
{
	struct inet_port *inet = context;

	if (request->target_ip != inet->local.ip)
		kernel_ask_neighbour(&inet->kernel, request->target_ip,
				     inet->local.ports[PORTS_LANES].first);
}

/* A port that sees ARP itself reads the kernel's table only for what it has not learnt. */
static void
read_kernel_neighbour(struct inet_port *inet, const struct neighbour *neighbour)
{
	struct arp answer = {0};

	if (neighbour->references == 0 || !inet->neighbours.kernel_answers ||
	    (!inet->kernel_resolves && neighbour->mac != 0))
		return;
	answer.sender_ip = neighbour->ip;
	answer.sender_mac = kernel_find_neighbour(&inet->kernel, neighbour->ip);
	if (answer.sender_mac != 0 && answer.sender_mac != neighbour->mac)
		neighbours_receive(&inet->neighbours, &answer, clock_now_ns());
}

static void
send_requests(struct inet_port *inet)
{
	if (inet->kernel_resolves)
		neighbours_send_requests(&inet->neighbours, clock_now_ns(), UINT32_MAX, ask_kernel,
					 inet);
	else if (clock_now_ns() >= inet->neighbours.due_ns)
		port_wake(&inet->port.queues[0]);
}

void
inet_maintain(struct inet_port *inet)
{
	struct neighbours *table = &inet->neighbours;
	struct error conflict;
	bool has_conflict = neighbours_check(table, &table->self, clock_now_ns(), &conflict) != 0;

	if (has_conflict && !inet->port.info.address_conflict)
		log_error("%s", conflict.text);
	inet->port.info.address_conflict = has_conflict;
	inet_follow_link(inet);
	if (!inet->port.info.link_up)
		return;
	for (uint32_t i = 0; i < inet->neighbours.used; i++)
		read_kernel_neighbour(inet, &inet->neighbours.entries[i]);
	send_requests(inet);
}

static int
open_path(struct transport *transport, const struct endpoint *endpoint, const uint8_t *switch_mac,
	  struct path **path, struct error *error)
{
	struct inet_port *inet = (struct inet_port *)transport;
	struct neighbour *neighbour;
	char text[ENDPOINT_TEXT_BYTES];

	if (endpoint->ip == 0)
		return error_set(
			error, -EAFNOSUPPORT,
			"%s is an IPv6 address, and %s carries only IPv4; give that host an IPv4 "
			"address, or set port.device = \"udp\" here",
			endpoint_address(endpoint, text), inet->port.info.device);
	if (neighbours_get(&inet->neighbours, endpoint->ip,
			   switch_mac != NULL ? mac_load(switch_mac) : 0, clock_now_ns(),
			   &neighbour, error) != 0)
		return error->code;
	send_requests(inet);
	read_kernel_neighbour(inet, neighbour);
	*path = must_alloc(1, sizeof(struct inet_path));
	*(struct inet_path *)*path = (struct inet_path){neighbour, *endpoint, switch_mac != NULL};
	return 0;
}

static void
close_path(struct transport *transport, struct path *path)
{
	neighbours_put(&((struct inet_port *)transport)->neighbours,
		       ((struct inet_path *)path)->neighbour);
	free(path);
}

static int
check_path(struct transport *transport, const struct path *path, struct error *error)
{
	struct inet_port *inet = (struct inet_port *)transport;
	const struct neighbour *neighbour = ((const struct inet_path *)path)->neighbour;

	inet_follow_link(inet);
	if (!inet->port.info.link_up)
		return error_set(error, -ENETDOWN, "the link of %s is down; check %s",
				 inet->port.info.device, inet->link_advice);
	read_kernel_neighbour(inet, neighbour);
	if (neighbours_check(&inet->neighbours, &inet->neighbours.self, clock_now_ns(), error) != 0)
		return error->code;
	return neighbours_check(&inet->neighbours, neighbour, clock_now_ns(), error);
}

void *
inet_create(size_t bytes, const struct transport_ops *ops, const struct nic_config *config)
{
	struct inet_port *inet = port_create(bytes, ops, config);

	inet->port.ops.open_path = open_path;
	inet->port.ops.close_path = close_path;
	inet->port.ops.check_path = check_path;
	inet->link_advice = "the cable and the switch port";
	pthread_mutex_init(&inet->neighbours.lock, NULL);
	kernel_init(&inet->kernel);
	return inet;
}

void
inet_destroy(struct inet_port *inet)
{
	kernel_close(&inet->kernel);
	port_destroy(&inet->port);
}
