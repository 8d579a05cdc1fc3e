/* SPDX-License-Identifier: Apache-2.0 */
/* The transport on RDMA's unreliable datagrams. It bypasses the kernel and needs no privilege. */
#include "flow/verbs/queues.h"
#include "plan/layout.h"
#include "util/util.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/resource.h>

#define MAX_RECEIVES 4096
#define MAX_SENDS 1024
#define PKEY_FULL_MEMBER 0x8000

/* MTUs allow for IPv4's and UDP's headers, which no datagram has here. */
static uint32_t
link_mtu(const struct rdma_link *link)
{
	return MIN(link->message_bytes - LANE_BYTES + IP_UDP_HEADER_BYTES, GROUP_MAX_MTU);
}

static int
open_path(struct transport *transport, const struct endpoint *endpoint, const uint8_t *switch_mac,
	  struct path **path, struct error *error)
{
	struct verbs_port *self = (struct verbs_port *)transport;
	const struct endpoint *own = &self->port.info.endpoint;

	if (!endpoint_shares_network(own, endpoint))
		return error_set(
			error, -EAFNOSUPPORT,
			"this daemon is on %s and the other on %s; give both the same kind "
			"of port.device",
			endpoint_network(own), endpoint_network(endpoint));
	if (own->rdma.fabric == RDMA_INFINIBAND &&
	    memcmp(&own->rdma.gid, &endpoint->rdma.gid, sizeof(uint64_t)) != 0)
		return error_set(
			error, -ENETUNREACH,
			"the two are in different InfiniBand subnets; choose ports of one");
	*path = (struct path *)paths_open(&self->paths, &endpoint->rdma);
	return 0;
}

static void
close_path(struct transport *transport, struct path *path)
{
	paths_close(&((struct verbs_port *)transport)->paths, (struct verbs_path *)path);
}

static int
check_path(struct transport *transport, const struct path *base, struct error *error)
{
	struct verbs_port *self = (struct verbs_port *)transport;
	const struct verbs_path *path = (const struct verbs_path *)base;
	char own[ADDRESS_TEXT_BYTES], remote[ADDRESS_TEXT_BYTES];
	int code = paths_check(&self->paths, path);

	if (!self->port.info.link_up) {
		*error = self->problem;
		return error->code;
	}
	if (code == 0)
		return 0;
	return error_set(error, -EHOSTUNREACH,
			 "%s cannot reach GID %s from %s (%s); check that the two ports can ping "
			 "each other, or name another with device=",
			 self->port.info.device, address_text(&path->remote.gid, remote),
			 address_text(&self->device.link.endpoint.gid, own), strerror(code));
}

/* Two ports that are only limited members of a partition do not hear each other. */
static int
find_pkey(struct verbs_port *self, struct error *error)
{
	struct ibv_context *context = self->device.context;
	uint16_t pkey = (uint16_t)self->options.pkey | PKEY_FULL_MEMBER;
	int index = 0;

	if (self->options.pkey != 0)
		index = ibv.get_pkey_index(context, self->device.port, htons(pkey));
	if (index < 0)
		index = ibv.get_pkey_index(context, self->device.port,
					   htons(pkey & ~PKEY_FULL_MEMBER));
	if (index < 0)
		return error_set(error, -ENOENT,
				 "%s is not in the partition %#06x; its P_Keys are in "
				 "%s/ports/%u/pkeys",
				 self->port.info.device, self->options.pkey,
				 context->device->ibdev_path, self->device.port);
	self->identity.pkey_index = (uint16_t)index;
	return 0;
}

static void
adopt_link(struct verbs_port *self, const struct rdma_link *link)
{
	struct transport_info *info = &self->port.info;
	struct rdma_endpoint *endpoint = &info->endpoint.rdma;
	char text[2 * ENDPOINT_TEXT_BYTES];

	self->device.link = *link;
	*endpoint = link->endpoint;
	endpoint->qkey = self->identity.qkey;
	endpoint->qps = MIN(self->port.config.lcores, RDMA_MAX_QPS);
	for (uint32_t i = 0; i < endpoint->qps; i++)
		endpoint->qpn[i] = self->pairs[i].qp->qp_num;
	info->mtu = CLAMP(link_mtu(link), GROUP_MIN_MTU, self->max_mtu);
	paths_set_source(&self->paths, &self->device, &self->options);
	log_info("port %s: %s, GID index %u, RDMA MTU %u", info->device,
		 endpoint_describe(&info->endpoint, 0, text), link->gid_index, link->message_bytes);
}

/* Starts every queue pair that has stopped, or that is in another partition than it should be. */
static int
start_pairs(struct verbs_port *self, struct error *error)
{
	if (find_pkey(self, error) != 0)
		return error->code;
	for (uint32_t i = 0; i < self->port.config.lcores; i++) {
		struct queue_pair *pair = &self->pairs[i];
		int code;

		if (pair->qp->state != IBV_QPS_RESET) {
			if (pair->pkey_index == self->identity.pkey_index && pair_is_ready(pair))
				continue;
			self->port.stats.resets++;
		}
		port_pause(&self->port);
		code = pair_restart(pair, self->identity);
		if (code != 0)
			return library_explain(self->device.context->device, "start a queue pair",
					       code, error);
		verbs_queue_refill(&self->port.queues[i]);
	}
	return 0;
}

/* Each event means the same: the port or a queue pair may have changed. */
static bool
take_events(struct ibv_context *context)
{
	struct ibv_async_event event;
	bool any = false;

	for (; ibv.get_async_event(context, &event) == 0; any = true)
		ibv.ack_async_event(&event);
	return any;
}

static void
maintain(struct transport *transport)
{
	struct verbs_port *self = (struct verbs_port *)transport;
	struct port *port = &self->port;
	bool saw_error = atomic_exchange(&self->saw_error, false);
	struct rdma_link link;
	bool is_up;

	port->stats.nic_rx_errors = self->rx_errors;
	port->stats.nic_tx_errors = self->tx_errors;
	port->stats.nic_no_buffer = self->no_buffer;
	paths_tick(&self->paths);
	if (!take_events(self->device.context) && !saw_error && port->info.link_up)
		return;
	is_up = rdma_link_read(self->device.context, self->device.port, &self->options, &link,
			       &self->problem) == 0 &&
		start_pairs(self, &self->problem) == 0;
	/* An address that left and came back is a new GID entry, even at its old index. */
	if (is_up &&
	    (!port->info.link_up || memcmp(&link, &self->device.link, sizeof(link)) != 0)) {
		port_pause(port);
		adopt_link(self, &link);
	}
	port->may_send = is_up;
	port->is_running = true;
	if (port_note_link(port, is_up, self->device.link.speed_mbps) && !is_up)
		log_warning("%s", self->problem.text);
}

static void
close_port(struct transport *transport)
{
	struct verbs_port *self = (struct verbs_port *)transport;

	for (uint32_t i = 0; i < self->port.config.lcores; i++)
		pair_destroy(&self->pairs[i]);
	paths_stop(&self->paths);
	memory_release(&self->memory);
	if (self->domain != NULL)
		ibv.dealloc_pd(self->domain);
	if (self->device.context != NULL)
		ibv.close_device(self->device.context);
	port_destroy(&self->port);
}

/* The rings take their buffers from what the lanes could otherwise reserve. */
static int
create_pairs(struct verbs_port *self, struct error *error)
{
	struct pool_budget *budget = &self->port.pool.budget;
	struct ibv_device_attr limits = {0};
	uint32_t receives, sends;

	ibv.query_device(self->device.context, &limits);
	receives = rte_align32prevpow2(
		MIN(budget->reservable / 4, (uint32_t)MIN(limits.max_qp_wr, MAX_RECEIVES)));
	sends = MIN(receives / 2, MAX_SENDS);
	budget->reservable -= receives + sends;
	/* A datagram that finds no receive posted is lost. */
	self->port.info.receive_bytes = receives * self->device.link.message_bytes;
	for (uint32_t i = 0; i < self->port.config.lcores; i++) {
		struct queue_pair *pair = &self->pairs[i];

		*pair = (struct queue_pair){.sends.size = sends, .receives.size = receives};
		if (pair_create(pair, self->domain, error) != 0)
			return error->code;
		if (!port_watch_fd(&self->port.queues[i], pair->channel->fd, true))
			return error_set(error, -errno, "cannot watch a completion queue: %s",
					 strerror(errno));
	}
	return 0;
}

static void
describe(struct verbs_port *self)
{
	struct transport_info *info = &self->port.info;

	snprintf(info->device, sizeof(info->device), "%s:%u", self->device.context->device->name,
		 self->device.port);
	snprintf(info->driver, sizeof(info->driver), VERBS_DEVICE);
	/* Senders address each lcore's own queue pair, which is what flow rules do for a NIC. */
	info->steering = steering_names[STEERING_ISOLATED];
	info->queues = MIN(self->port.config.lcores, RDMA_MAX_QPS);
	info->sleeps_on_interrupts = true;
}

/*
 * Keeps out what peers still send to an earlier queue pair with the same number. Setting the top
 * bit needs privilege.
 */
static uint32_t
random_qkey(void)
{
	uint32_t qkey = 0;

	while (qkey == 0 && getrandom(&qkey, sizeof(qkey), 0) > 0)
		qkey &= INT32_MAX;
	return qkey;
}

/* Checks the options, and opens the device that they lead to. */
static int
choose_device(const struct nic_config *config, struct verbs_options *options,
	      struct rdma_device *device, struct error *error)
{
	if (verbs_options_parse(&config->port, options, error) != 0 ||
	    rdma_device_open(options, device, error) != 0)
		return error->code;
	if (link_mtu(&device->link) >= GROUP_MIN_MTU)
		return 0;
	return error_set(error, -EMSGSIZE,
			 "RDMA device %s has an MTU of %u, and sml needs 1024; raise its "
			 "interface's to 1500 or more",
			 device->context->device->name, device->link.message_bytes);
}

static int
open_port(const struct nic_config *config, struct transport **transport, struct error *error)
{
	static const struct transport_ops ops = {.close = close_port,
						 .maintain = maintain,
						 .open_path = open_path,
						 .close_path = close_path,
						 .check_path = check_path};
	struct verbs_port *self = port_create(sizeof(*self), &ops, config);
	struct rdma_device *device = &self->device;
	struct port *port = &self->port;

	*transport = &port->base;
	if (choose_device(config, &self->options, device, error) != 0)
		return error->code;
	describe(self);
	verbs_queues_init(port);
	/* Overflowing a buffer stops the queue pair, so port.mtu limits only what we send. */
	port->config.port.mtu = link_mtu(&device->link);
	self->max_mtu = config->port.mtu != 0 ? config->port.mtu : port->config.port.mtu;
	if (self->max_mtu > port->config.port.mtu)
		return error_set(error, -EINVAL,
				 "port.mtu is %u, but %s allows %u; leave port.mtu out",
				 self->max_mtu, port->info.device, port->config.port.mtu);
	self->identity = (struct ibv_qp_attr){.qkey = random_qkey(), .port_num = device->port};
	self->domain = ibv.alloc_pd(device->context);
	if (self->domain == NULL || fcntl(device->context->async_fd, F_SETFL, O_NONBLOCK) != 0)
		return library_explain(device->context->device, "create a protection domain", errno,
				       error);
	/* The device takes virtual addresses, so the buffers need no hugepages and no IOVAs. */
	if (port_open(port, true, SOCKET_ID_ANY, error) != 0 ||
	    memory_register(&self->memory, &port->pool, self->domain, device->numa_node, error) !=
		    0 ||
	    create_pairs(self, error) != 0 ||
	    paths_start(&self->paths, self->domain, config->lcores, error) != 0)
		return error->code;
	maintain(&port->base);
	if (!port->info.link_up)
		*error = self->problem;
	return port->info.link_up ? 0 : error->code;
}

/* Any number of daemons can share a device. */
static int
check_device(const struct nic_config *config, struct nic_claim *claim, struct error *error)
{
	struct rdma_device device = {0};
	struct verbs_options options;
	struct rlimit locked;
	int result;

	if (getrlimit(RLIMIT_MEMLOCK, &locked) == 0) {
		locked.rlim_cur = locked.rlim_max;
		setrlimit(RLIMIT_MEMLOCK, &locked);
	}
	result = choose_device(config, &options, &device, error);
	if (device.context != NULL)
		ibv.close_device(device.context);
	claim->numa_node = device.numa_node;
	return result;
}

const struct transport_kind verbs_transport = {{VERBS_DEVICE}, check_device, open_port};
