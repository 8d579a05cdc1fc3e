/* SPDX-License-Identifier: Apache-2.0 */
/* The port's life on the control thread: opening, following the link, resetting and closing. */
#include "core/util.h"
#include "flow/af_packet.h"
#include "flow/dpdk_log.h"
#include "flow/memif.h"
#include "flow/port_state.h"
#include "ipc/clock.h"

#include <stdlib.h>

#define RESET_RETRY_NS NS_PER_S

static void
describe_station(struct port *port)
{
	const struct settings *settings = port->settings;
	struct rte_ether_addr mac = {0};

	rte_eth_macaddr_get(port->device.id, &mac);
	if (rte_is_zero_ether_addr(&mac)) /* a virtual device that filters nothing */
		rte_eth_random_addr(mac.addr_bytes);
	port->station = (struct station){
		.mac = mac_load(mac.addr_bytes),
		.ip = settings->port.address.ip,
		.vlan = (uint16_t)settings->port.vlan,
		.dscp = (uint8_t)settings->port.dscp,
		.ports[PORTS_LANES] = {(uint16_t)settings->port.udp_port, IPC_MAX_LANES},
		.accepts_unfinished_checksums = port->device.quirks & QUIRK_FED_BY_KERNEL,
	};
	if (settings->switchml.controller[0] != '\0')
		port->station.ports[PORTS_SWITCHML] =
			(struct port_range){(uint16_t)settings->switchml.worker_port,
					    (uint16_t)settings->switchml.threads};
	station_prepare(&port->station);
	port->neighbours.station = &port->station;
	port->neighbours.subnet = settings->port.address;
	port->neighbours.gateway = settings->port.gateway;
}

/* An address that the device's own interface has is shared, whether or not the settings say so. */
static int
meet_kernel(struct port *port, struct error *error)
{
	const char *named = port->settings->port.kernel_interface;
	uint32_t mtu = port->settings->port.mtu;
	char interface[IFNAMSIZ] = "";
	struct kernel_link link;

	if (port->devargs.interface[0] != '\0')
		memcpy(interface, port->devargs.interface, sizeof(interface));
	else if (port->device.info.if_index != 0 && !devargs_is_virtual(&port->devargs))
		if_indextoname(port->device.info.if_index, interface);
	if (devargs_is_virtual(&port->devargs) &&
	    kernel_read_link(&port->kernel, interface, &link) && link.mtu < mtu)
		return error_set(error, -EINVAL,
				 "port.mtu is %u, but %s has an MTU of %u; lower port.mtu, or run "
				 "`ip link set %s mtu %u`",
				 mtu, interface, link.mtu, interface, mtu);
	if (named[0] != '\0')
		snprintf(interface, sizeof(interface), "%s", named);
	if (kernel_has_address(interface, port->station.ip))
		return kernel_share_address(&port->kernel, interface, &port->station, error);
	if (named[0] != '\0')
		return error_set(error, -EADDRNOTAVAIL,
				 "port.kernel_interface is %s, which does not have the address %s; "
				 "set port.address to its address (`ip address show %s`), or leave "
				 "port.kernel_interface out",
				 named, ip_text(port->station.ip).text, named);
	return 0;
}

static struct rte_ring *
create_ring(const struct port_worker *worker, const char *purpose, uint32_t size)
{
	char name[RTE_RING_NAMESIZE];

	snprintf(name, sizeof(name), "%s%u", purpose, worker->index);
	return rte_ring_create(name, size, worker->port->pool.mempool->socket_id, RING_F_SC_DEQ);
}

static int
create_workers(struct port *port, struct error *error)
{
	const struct pool_budget *budget = &port->pool.budget;

	for (uint32_t index = 0; index < port->worker_count; index++) {
		struct port_worker *worker = &port->workers[index];

		worker->port = port;
		worker->index = index;
		worker->inbox = create_ring(worker, "inbox", budget->inbox);
		worker->outbox = create_ring(worker, "outbox", budget->outbox);
		worker->backlog.frames = calloc(budget->backlog, sizeof(struct rte_mbuf *));
		worker->backlog.mask = budget->backlog - 1;
		if (worker->inbox == NULL || worker->outbox == NULL ||
		    worker->backlog.frames == NULL || wake_init(worker) != 0)
			return error_set(error, -ENOMEM,
					 "out of memory or file descriptors for lcore %u; lower "
					 "lcores.count",
					 index + 1);
	}
	return 0;
}

static void
wake_all(struct port *port)
{
	for (uint32_t index = 0; index < port->worker_count; index++)
		wake_worker(&port->workers[index]);
}

/* Any thread. */
static void
greet_network(void *context)
{
	struct port *port = context;

	atomic_store(&port->link_up, true);
	neighbours_restart(&port->neighbours);
	wake_all(port);
}

/* On DPDK's interrupt thread, where a driver cannot be reset. */
static int
note_reset(uint16_t id, enum rte_eth_event_type event, void *context, void *unused)
{
	struct port *port = context;

	atomic_store(&port->needs_reset, true);
	return 0;
}

static int
start_device(struct port *port, struct error *error)
{
	struct device *device = &port->device;

	if (steering_start(device, &port->station, kernel_shares_address(&port->kernel),
			   &port->steering, error) != 0)
		return error->code;
	port->is_started = true;
	if (port->devargs.kind == DEVICE_AF_PACKET) {
		port->has_queue_fds =
			af_packet_adopt(port->queue_fds, device->plan.queues, &port->station);
		if (!port->has_queue_fds)
			return error_set(error, -ENOENT, "af_packet needs /proc; mount it");
	}
	if (port->devargs.gso) {
		port->gso = gso_open(port->queue_fds, device, &port->station, error);
		if (port->gso == NULL)
			return error->code;
	}
	wake_attach_queues(port);
	log_info("port %s (%s, %s): %s/%u, MTU %u, %u queue%s, steering \"%s\"%s%s%s",
		 port->devargs.name, device->info.driver_name, mac_text(port->station.mac).text,
		 ip_text(port->station.ip).text, port->settings->port.address.prefix_bits,
		 port->settings->port.mtu, device->plan.queues, device->plan.queues > 1 ? "s" : "",
		 steering_names[port->steering.rung], port->steering.notes[0] ? " (" : "",
		 port->steering.notes, port->steering.notes[0] ? ")" : "");
	return 0;
}

static void
stop_device(struct port *port)
{
	gate_shut(&port->gate);
	if (!port->is_started)
		return;
	wake_detach_queues(port);
	steering_stop(&port->device, port->steering.rung);
	port->is_started = false;
}

static void
tune_data_path(struct port *port)
{
	const struct device *device = &port->device;

	port->offloaded_checksum = device->offloads_checksum;
	port->software_checksum =
		!device->offloads_checksum && !(device->quirks & QUIRK_INCORRUPTIBLE);
	port->neighbours.kernel_answers = kernel_shares_address(&port->kernel);
	port->kernel_resolves =
		port->neighbours.kernel_answers && port->steering.rung == STEERING_ISOLATED;
	port->loss_threshold = (uint64_t)(port->settings->testing.loss_percent / 100 * 0x1p32);
}

static void
follow_link(struct port *port)
{
	struct rte_eth_link link = {0};
	struct kernel_link kernel_link;
	bool is_up = atomic_load(&port->gate.is_open);

	if (port->devargs.interface[0] != '\0') { /* these drivers make up a link of their own */
		kernel_read_link(&port->kernel, port->devargs.interface, &kernel_link);
		is_up = is_up && kernel_link.is_up;
		port->speed_mbps = kernel_link.speed_mbps;
	} else if (is_up) {
		is_up = rte_eth_link_get_nowait(port->device.id, &link) == 0 && link.link_status;
		port->speed_mbps =
			link.link_speed != RTE_ETH_SPEED_NUM_UNKNOWN ? link.link_speed : 0;
	}
	if (is_up == port->reported_link_up)
		return;
	port->reported_link_up = is_up;
	port->link_changes++;
	log_at(is_up ? LEVEL_INFO : LEVEL_WARNING, "port %s: the link is %s", port->devargs.name,
	       is_up ? "up" : "down");
	/* A memif's guard does this itself, and sooner. */
	if (port->memif == NULL && is_up)
		greet_network(port);
	else if (port->memif == NULL)
		atomic_store(&port->link_up, false);
}

static int
open_device(struct port *port, struct error *error)
{
	const struct settings *settings = port->settings;

	port->device = (struct device){
		.settings = settings, .devargs = &port->devargs, .pool = &port->pool};
	if (devargs_parse(settings, &port->devargs, error) != 0 ||
	    device_find(&port->device, error) != 0)
		return error->code;
	port->is_found = true;
	describe_station(port);
	rte_eth_dev_callback_register(port->device.id, RTE_ETH_EVENT_INTR_RESET, note_reset, port);
	if (meet_kernel(port, error) != 0 ||
	    pool_create(&port->pool, settings, &port->devargs,
			rte_eth_dev_socket_id(port->device.id), error) != 0 ||
	    create_workers(port, error) != 0 || start_device(port, error) != 0)
		return error->code;
	tune_data_path(port);
	if (port->devargs.kind != DEVICE_MEMIF) {
		gate_open(&port->gate);
		follow_link(port);
		return 0;
	}
	port->memif = memif_guard_start(port->device.id, &port->devargs, &port->gate, greet_network,
					port);
	if (port->memif == NULL)
		return error_set(error, -ENOENT, "memif needs /proc and free file descriptors");
	return 0;
}

int
port_open(const struct settings *settings, struct port **opened, struct error *error)
{
	struct port *port = aligned_alloc(alignof(struct port), sizeof(*port));

	if (port == NULL)
		return error_set(error, -ENOMEM, "out of memory");
	memset(port, 0, sizeof(*port));
	port->settings = settings;
	port->worker_count = settings->lcores.count;
	kernel_init(&port->kernel);
	if (open_device(port, error) != 0) {
		port_close(port);
		return error->code;
	}
	*opened = port;
	return 0;
}

void
port_close(struct port *port)
{
	if (port->memif != NULL)
		memif_guard_stop(port->memif);
	port_capture_stop(port);
	stop_device(port);
	if (port->is_found) {
		while (rte_eth_dev_callback_unregister(port->device.id, RTE_ETH_EVENT_INTR_RESET,
						       note_reset, port) == -EAGAIN)
			usleep(1000);
		rte_eth_dev_close(port->device.id);
	}
	for (uint32_t index = 0; index < port->worker_count; index++) {
		struct port_worker *worker = &port->workers[index];

		wake_close(worker);
		rte_ring_free(worker->inbox);
		rte_ring_free(worker->outbox);
		free(worker->backlog.frames);
	}
	gso_close(port->gso, port->device.plan.queues);
	pool_destroy(&port->pool);
	kernel_close(&port->kernel);
	free(port);
}

/* The workers carry on meanwhile, and see it as loss. */
static void
reset_device(struct port *port, uint64_t now_ns)
{
	struct error error;
	int result;

	log_warning("port %s: resetting the device, as its driver asks", port->devargs.name);
	atomic_store(&port->needs_reset, false);
	stop_device(port);
	follow_link(port);
	dpdk_log_forget();
	result = rte_eth_dev_reset(port->device.id);
	if (result != 0 && result != -ENOTSUP)
		error_set(&error, result, "%s", dpdk_log_reason(result));
	else
		result = start_device(port, &error);
	if (result != 0) {
		log_error("port %s: the reset failed, and will be tried again: %s",
			  port->devargs.name, error.text);
		atomic_store(&port->needs_reset, true);
		port->next_reset_ns = now_ns + RESET_RETRY_NS;
		return;
	}
	port->resets++;
	gate_open(&port->gate);
}

static void
ask_kernel(void *context, const struct arp *request)
{
	struct port *port = context;

	if (request->target_ip != port->station.ip)
		kernel_ask_neighbour(&port->kernel, request->target_ip,
				     port->station.ports[PORTS_LANES].first);
}

/* Where we see ARP ourselves, the kernel's table only gives a head start and its static entries. */
static void
read_kernel_neighbour(struct port *port, const struct neighbour *neighbour, uint64_t now_ns)
{
	uint32_t next_hop = neighbour->next_hop;
	uint64_t mac;

	if (next_hop == 0 || !kernel_shares_address(&port->kernel) ||
	    (!port->kernel_resolves && neighbour_mac(neighbour) != 0))
		return;
	mac = kernel_find_neighbour(&port->kernel, next_hop);
	if (mac != 0 && mac != neighbour_mac(neighbour))
		neighbours_learn(&port->neighbours, next_hop, mac, now_ns);
}

static void
send_requests(struct port *port, uint64_t now_ns)
{
	if (port->kernel_resolves)
		neighbours_send_requests(&port->neighbours, now_ns, ask_kernel, port);
	else if (port->neighbours.has_requests)
		wake_worker(&port->workers[0]);
}

static void
maintain_neighbours(struct port *port, uint64_t now_ns)
{
	uint64_t rival = rival_mac(&port->neighbours.rival, now_ns);

	for (uint32_t i = 0; i < port->neighbours.used; i++)
		read_kernel_neighbour(port, &port->neighbours.entries[i], now_ns);
	neighbours_refresh(&port->neighbours, now_ns);
	send_requests(port, now_ns);
	if (rival != 0 && port->reported_rival == 0)
		log_error(
			"two stations, this one (%s) and %s, both claim the address %s; give each "
			"its own port.address",
			mac_text(port->station.mac).text, mac_text(rival).text,
			ip_text(port->station.ip).text);
	port->reported_rival = rival;
}

void
port_maintain(struct port *port)
{
	uint64_t now_ns = clock_now_ns();

	if (atomic_load(&port->needs_reset) && now_ns >= port->next_reset_ns)
		reset_device(port, now_ns);
	follow_link(port);
	if (port->reported_link_up)
		maintain_neighbours(port, now_ns);
	if (port->devargs.kind == DEVICE_AF_PACKET)
		for (uint16_t queue = 0; queue < port->device.plan.queues; queue++)
			port->kernel_missed += af_packet_take_missed(port->queue_fds[queue]);
}

int
port_neighbour_get(struct port *port, uint32_t ip, const uint8_t *mac, struct neighbour **neighbour,
		   struct error *error)
{
	uint64_t now_ns = clock_now_ns();

	if (neighbours_get(&port->neighbours, ip, mac != NULL ? mac_load(mac) : 0, neighbour,
			   error) != 0)
		return error->code;
	send_requests(port, now_ns);
	read_kernel_neighbour(port, *neighbour, now_ns);
	return 0;
}

void
port_neighbour_put(struct port *port, struct neighbour *neighbour)
{
	neighbour_put(neighbour);
}

int
port_neighbour_check(struct port *port, const struct neighbour *neighbour, struct error *error)
{
	uint64_t now_ns = clock_now_ns();

	follow_link(port);
	if (!port->reported_link_up)
		return error_set(error, -ENETDOWN, "the link of %s is down; check %s",
				 port->devargs.name,
				 port->memif != NULL ? "that its other end is running"
						     : "the cable and the switch port");
	read_kernel_neighbour(port, neighbour, now_ns);
	return neighbour_check(neighbour, now_ns, error);
}
