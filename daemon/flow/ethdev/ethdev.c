/* SPDX-License-Identifier: Apache-2.0 */
/* The transport for DPDK's ports: opening one, following its link, resetting and closing it. */
#include "flow/dpdk_log.h"
#include "flow/ethdev/claim.h"
#include "flow/ethdev/queues.h"
#include "util/util.h"

#include <rte_timer.h>
#include <unistd.h>

#define RESET_RETRY_NS NS_PER_S
#define STATS_INTERVAL_NS NS_PER_S /* reading them waits for firmware on ENA and on VFs */

static const struct {
	enum rte_eth_event_type event;
	enum device_health health;
} events[] = {
	{RTE_ETH_EVENT_INTR_RESET, DEVICE_NEEDS_RESET},
	{RTE_ETH_EVENT_INTR_RMV, DEVICE_IS_GONE},
#if COMPAT_HAS_RECOVERY_EVENTS
	{RTE_ETH_EVENT_ERR_RECOVERING, DEVICE_RECOVERS},
	/* The driver has restarted the device, but without its rules and interrupts. */
	{RTE_ETH_EVENT_RECOVERY_SUCCESS, DEVICE_NEEDS_RESET},
	{RTE_ETH_EVENT_RECOVERY_FAILED, DEVICE_IS_GONE},
#endif
};

/* On any thread but an lcore, and inside the driver, so the device cannot be reset here. */
static int
note_event(uint16_t id, enum rte_eth_event_type event, void *context, void *unused)
{
	struct ethdev_port *self = context;

	for (size_t i = 0; i < RTE_DIM(events); i++)
		if (events[i].event == event)
			self->health = events[i].health;
	port_pause(&self->inet.port);
	if (self->health == DEVICE_IS_GONE)
		log_error("port %s: the device was removed, or its firmware failed; see `dmesg`, "
			  "and restart the daemon once it is back",
			  self->device.args.name);
	return 0;
}

static bool
change_health(struct ethdev_port *self, enum device_health from, enum device_health to)
{
	return atomic_compare_exchange_strong(&self->health, &from, to);
}

/* An event may have come while the device started. */
static void
resume(struct ethdev_port *self)
{
	self->inet.port.is_running = true;
	if (self->health != DEVICE_WORKS)
		port_pause(&self->inet.port);
}

static int
start_device(struct ethdev_port *self, struct error *error)
{
	struct transport_info *info = &self->inet.port.info;

	if (steering_start(&self->device, &self->inet, error) != 0)
		return error->code;
	if (rte_eth_dev_fw_version_get(self->device.id, info->firmware, sizeof(info->firmware)) < 0)
		info->firmware[0] = '\0';
	queues_attach(self);
	inet_log_start(&self->inet);
	if (self->device.interface[0] != '\0' && !self->device.is_isolated)
		log_warning("port %s: without isolation, the kernel loses the traffic of %s",
			    self->device.args.name, self->device.interface);
	return 0;
}

static void
stop_device(struct ethdev_port *self)
{
	port_pause(&self->inet.port);
	if (self->device.is_started) {
		queues_detach(self);
		steering_stop(&self->device);
	}
}

static void
read_link(const struct inet_port *inet, struct link_state *link)
{
	struct rte_eth_link own;

	if (rte_eth_link_get_nowait(((const struct ethdev_port *)inet)->device.id, &own) != 0)
		return;
	link->is_up = own.link_status;
	link->speed_mbps = own.link_speed != RTE_ETH_SPEED_NUM_UNKNOWN ? own.link_speed : 0;
}

static uint64_t
read_mac(const struct device *device)
{
	struct rte_ether_addr mac = {0};

	rte_eth_macaddr_get(device->id, &mac);
	return mac_load(mac.addr_bytes);
}

/* A virtual function may come back with other limits and another MAC. */
static int
reset_and_read_again(struct ethdev_port *self)
{
	int result = rte_eth_dev_reset(self->device.id);

	if (result != 0)
		return result == -ENOTSUP ? 0 : result;
	self->inet.local.mac = read_mac(&self->device);
	mac_store(self->inet.port.info.mac, self->inet.local.mac);
	return rte_eth_dev_info_get(self->device.id, &self->device.info);
}

/* The lcores carry on meanwhile, and see it as loss. */
static void
reset_device(struct ethdev_port *self)
{
	struct port *port = &self->inet.port;
	struct error error;
	int result;

	log_warning("port %s: resetting the device, as its driver asks", port->info.device);
	stop_device(self);
	inet_follow_link(&self->inet);
	dpdk_log_forget();
	result = reset_and_read_again(self);
	if (result != 0) {
		error_set(&error, result, "%s", dpdk_log_reason(result));
	} else if (start_device(self, &error) == 0) {
		port->stats.resets++;
		resume(self);
		return;
	}
	log_error("port %s: the reset failed, and will be tried again: %s", port->info.device,
		  error.text);
	change_health(self, DEVICE_WORKS, DEVICE_NEEDS_RESET);
	self->next_reset_ns = clock_now_ns() + RESET_RETRY_NS;
}

static void
maintain(struct transport *transport)
{
	struct ethdev_port *self = (struct ethdev_port *)transport;
	struct transport_stats *stats = &self->inet.port.stats;
	uint64_t now_ns = clock_now_ns();
	struct rte_eth_stats nic;

	/* Drivers set timers on the thread that starts them. ENA's watchdog is one. */
	rte_timer_manage();
	if (now_ns >= self->next_reset_ns && change_health(self, DEVICE_NEEDS_RESET, DEVICE_WORKS))
		reset_device(self);
	inet_maintain(&self->inet);
	/* memif counts no losses, and its state belongs to other threads. */
	if (!self->inet.port.is_running || self->memif != NULL || now_ns < self->next_stats_ns)
		return;
	self->next_stats_ns = now_ns + STATS_INTERVAL_NS;
	if (rte_eth_stats_get(self->device.id, &nic) == 0) {
		stats->nic_missed = nic.imissed;
		stats->nic_no_buffer = nic.rx_nombuf;
		stats->nic_rx_errors = nic.ierrors;
		stats->nic_tx_errors = nic.oerrors;
	}
}

static void
close_port(struct transport *transport)
{
	struct ethdev_port *self = (struct ethdev_port *)transport;

	if (self->memif != NULL)
		memif_relay_stop(self->memif);
	if (self->kernel_arp != NULL)
		kernel_arp_stop(self->kernel_arp);
	stop_device(self);
	if (self->is_found) {
		for (size_t i = 0; i < RTE_DIM(events); i++)
			while (rte_eth_dev_callback_unregister(self->device.id, events[i].event,
							       note_event, self) == -EAGAIN)
				usleep(1000);
		device_close(&self->device);
	}
	inet_destroy(&self->inet);
}

/* Buffers must hold what the device may receive, and drivers refuse ones for less than 1500. */
static void
choose_mtu(struct ethdev_port *self)
{
	struct device *device = &self->device;
	struct port *port = &self->inet.port;
	struct link_state link;

	if (kernel_read_link(&self->inet.kernel, device->interface, &link)) {
		device->interface_mtu = link.mtu;
		if (link.mtu < port->info.mtu)
			log_warning("port %s: raising the MTU of %s from %u to port.mtu, %u, until "
				    "the daemon stops",
				    device->args.name, device->interface, link.mtu, port->info.mtu);
	}
	if (!device->args.copies_frames)
		port->config.port.mtu = MAX(device_mtu(device), RTE_ETHER_MTU);
}

static int
open_inet(struct ethdev_port *self, struct error *error)
{
	const struct devargs *devargs = &self->device.args;
	struct inet_device device = {.name = devargs->name,
				     .driver = self->device.info.driver_name,
				     .mac = read_mac(&self->device),
				     .interface = devargs->interface,
				     .is_virtual = devargs->is_virtual,
				     .copies = devargs->copies_frames,
				     .numa_node = rte_eth_dev_socket_id(self->device.id)};

	if (self->device.interface[0] != '\0') {
		device.interface = self->device.interface;
		device.is_virtual = false;
	}
	choose_mtu(self);
	self->inet.read_link = read_link;
	self->inet.port.info.zero_copy = devargs->memif.copies;
	self->inet.port.info.endpoint.single_frames = devargs->is_virtual;
	if (inet_open(&self->inet, &device, error) != 0)
		return error->code;
	if (self->device.interface[0] == '\0' || self->inet.neighbours.kernel_answers ||
	    self->inet.local.vlan != 0)
		return 0;
	self->device.leaves_arp_to_kernel = true;
	return kernel_arp_start(&self->inet, device.interface, &self->kernel_arp, error);
}

static int
open_port(const struct nic_config *config, struct transport **transport, struct error *error)
{
	static const struct transport_ops ops = {
		.close = close_port, .maintain = maintain, .send = queues_send};
	struct ethdev_port *self = inet_create(sizeof(*self), &ops, config);
	struct inet_port *inet = &self->inet;
	struct device *device = &self->device;

	*transport = &inet->port.base;
	device->port = &inet->port;
	if (devargs_parse(config, &device->args, error) != 0)
		return error->code;
	if (device->args.kind == DEVICE_MEMIF)
		memif_redirect(&device->args);
	if (device_find(device, error) != 0)
		return error->code;
	self->is_found = true;
	for (size_t i = 0; i < RTE_DIM(events); i++)
		rte_eth_dev_callback_register(device->id, events[i].event, note_event, self);
	if (open_inet(self, error) != 0 || start_device(self, error) != 0)
		return error->code;
	self->wrap_options = device->args.memif.copies ? WRAP_EXTERNAL : 0;
	if (!device->offloads_checksum && !(device->quirks & QUIRK_INCORRUPTIBLE))
		self->wrap_options |= WRAP_CHECKSUM;
	inet->port.accept = inet_accept;
	inet->local.accepts_unfinished_checksums = device->quirks & QUIRK_FED_BY_KERNEL;
	/* Sharing the kernel's address takes isolation, which leaves ARP to the kernel. */
	inet->kernel_resolves = inet->neighbours.kernel_answers;
	if (device->args.kind == DEVICE_MEMIF) {
		inet->link_advice = "that its other end is running";
		return memif_relay_start(inet, device, &self->memif, error);
	}
	resume(self);
	inet_follow_link(inet);
	return 0;
}

const struct transport_kind ethdev_transport = {.claim = claim_device, .open = open_port};
