/* SPDX-License-Identifier: Apache-2.0 */
/* The transport for a NIC that stays with the kernel, on AF_PACKET sockets. */
#include "flow/inet/datapath.h"
#include "flow/packet/gso.h"
#include "flow/packet/socket.h"
#include "flow/train_reader.h"

#define DRIVER "net_af_packet"

/* Lcore n receives on socket n, if there is one, and sends on socket n modulo their number. */
struct packet_lcore {
	alignas(RTE_CACHE_LINE_SIZE) struct packet_socket socket;
	struct gso_queue gso;
};

struct packet_port {
	struct inet_port inet;
	struct packet_options options;
	uint32_t open_sockets;
	struct packet_lcore lcores[];
};

static struct packet_port *
self_of(const struct port_queue *queue)
{
	return (struct packet_port *)queue->port;
}

static int
receive_burst(struct port_queue *queue, struct rte_mbuf **frames, uint16_t room)
{
	struct packet_port *self = self_of(queue);
	struct packet_lcore *lcore = &self->lcores[queue->index];

	if (queue->index >= self->options.sockets)
		return 0;
	if (self->options.gso)
		return gso_receive(&lcore->gso, queue, frames, room);
	return socket_read_ring(&lcore->socket, queue->port->pool.mempool, frames, room);
}

static int
send_burst(struct port_queue *queue, struct rte_mbuf **frames, uint16_t count)
{
	return gso_send(&self_of(queue)->lcores[queue->index].gso, frames, count);
}

static bool
watch(struct port_queue *queue, bool on)
{
	return queue->index >= self_of(queue)->options.sockets ||
	       port_watch_fd(queue, self_of(queue)->lcores[queue->index].socket.fd, on);
}

static void
send_packet(struct transport_queue *base, struct packet *packet, const struct destination *to,
	    bool keep)
{
	struct port_queue *queue = (struct port_queue *)base;
	const struct inet_path *path = (const struct inet_path *)to->path;
	bool joins =
		self_of(queue)->options.gso && !path->to_switch && !path->endpoint.single_frames;
	struct rte_mbuf *frame =
		inet_wrap(queue, packet, to, keep, joins ? WRAP_EXTERNAL : WRAP_CHECKSUM);

	if (likely(frame != NULL && joins))
		train_add(queue, frame, to, keep);
	else if (frame != NULL)
		port_send_frames(queue, &frame, 1);
}

static void
maintain(struct transport *transport)
{
	struct packet_port *self = (struct packet_port *)transport;
	struct port *port = &self->inet.port;

	inet_maintain(&self->inet);
	for (uint32_t i = 0; i < self->open_sockets; i++)
		port->stats.nic_missed += socket_take_missed(&self->lcores[i].socket);
	for (uint32_t i = 0; i < port->config.lcores; i++)
		port->stats.nic_tx_errors += atomic_exchange(&self->lcores[i].gso.tx_errors, 0);
}

static void
close_port(struct transport *transport)
{
	struct packet_port *self = (struct packet_port *)transport;

	for (uint32_t i = 0; i < self->open_sockets; i++)
		socket_close(&self->lcores[i].socket);
	inet_destroy(&self->inet);
}

/* In port.steering's terms, several sockets are "rss" and one is "single". */
static int
describe(struct port *port, const struct packet_options *options, struct error *error)
{
	struct transport_info *info = &port->info;
	enum steering pinned = port->config.port.steering;
	enum steering mode = options->sockets > 1 ? STEERING_RSS : STEERING_SINGLE;

	if (pinned != STEERING_AUTO && pinned < STEERING_RSS)
		return error_set(error, -ENOSYS,
				 "%s cannot use port.steering = \"%s\": the driver has no flow "
				 "rules; set it to \"auto\"",
				 options->name, steering_names[pinned]);
	if (pinned == STEERING_AUTO)
		snprintf(info->steering_notes, sizeof(info->steering_notes),
			 "isolated: the driver has no isolation; rules: the driver has no flow "
			 "rules; reduced: the driver has no flow rules%s",
			 mode == STEERING_RSS	    ? ""
			 : port->config.lcores == 1 ? "; rss: one lcore needs only one queue"
						    : "; rss: the device has one queue");
	info->steering = steering_names[pinned != STEERING_AUTO ? pinned : mode];
	info->queues = options->sockets;
	info->sleeps_on_interrupts = true;
	info->zero_copy = options->gso;
	info->endpoint.single_frames = !options->gso;
	return 0;
}

static int
open_port(const struct nic_config *config, struct transport **transport, struct error *error)
{
	static const struct transport_ops ops = {
		.close = close_port, .maintain = maintain, .send = send_packet};
	struct packet_port *self =
		inet_create(sizeof(*self) + config->lcores * sizeof(self->lcores[0]), &ops, config);
	struct packet_options *options = &self->options;
	struct inet_port *inet = &self->inet;
	struct port *port = &inet->port;
	struct inet_device device = {.name = options->name,
				     .driver = DRIVER,
				     .interface = options->interface,
				     .is_virtual = true,
				     .copies = true,
				     .numa_node = SOCKET_ID_ANY};
	int fanout = 0;

	*transport = &port->base;
	if (packet_options_parse(config, options, error) != 0 ||
	    describe(port, options, error) != 0 || inet_open(inet, &device, error) != 0)
		return error->code;
	while (self->open_sockets < options->sockets)
		if (socket_open(&self->lcores[self->open_sockets++].socket, options, &inet->local,
				&fanout, error) != 0)
			return error->code;
	for (uint32_t i = 0; i < config->lcores; i++)
		gso_init(&self->lcores[i].gso, self->lcores[i % options->sockets].socket.fd,
			 options->gso);
	trains_enable(port);
	if (options->gso)
		train_readers_enable(port);
	inet->local.accepts_unfinished_checksums = true;
	port->receive_burst = receive_burst;
	port->send_burst = send_burst;
	port->watch = watch;
	port->write_headers = gso_write_headers;
	port->accept = inet_accept;
	port->is_running = true;
	inet_log_start(inet);
	inet_follow_link(inet);
	return 0;
}

/* Every socket gets a copy of each frame, so daemons with different ports can share the NIC. */
static int
claim_ports(const struct nic_config *config, struct nic_claim *claim, struct error *error)
{
	struct packet_options options;
	char what[64];

	if (packet_options_parse(config, &options, error) != 0)
		return error->code;
	snprintf(what, sizeof(what), "%s:%u on %s", IP_TEXT(config->port.address.ip),
		 config->port.udp_port, options.interface);
	return nic_claim(what, options.interface, claim, error);
}

const struct transport_kind packet_transport = {{DRIVER, "eth_af_packet"}, claim_ports, open_port};
