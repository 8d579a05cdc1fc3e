/* SPDX-License-Identifier: Apache-2.0 */
/* Each daemon's transport, and switches with a bounded queue towards each node and uplink. */
#include "cluster.h"

#include "tests/unit/random.h"
#include "util/util.h"

#include <errno.h>
#include <stdlib.h>

#define OLD_CONTENTS 0xc3
#define CROSS_BURST_PACKETS 16
#define STRAY_DELAY_NS (200 * NS_PER_MS)

/* Exactly as long as asked, so that ASan sees any access beyond. */
static struct frame *
frame_new(uint32_t room)
{
	struct frame *frame = malloc(sizeof(*frame) + room);

	frame->packet = (struct packet){.data = frame->data, .bytes = room};
	return frame;
}

static struct nic_transport *
transport_of(struct transport *transport)
{
	return CONTAINER_OF(transport, struct nic_transport, base);
}

static struct nic_queue *
queue_of(struct transport_queue *queue)
{
	return CONTAINER_OF(queue, struct nic_queue, base);
}

static const struct port_settings *
settings_of(const struct nic *nic)
{
	return &nic->node->settings.ports[nic->index];
}

static uint32_t
ip_of(const struct nic *nic)
{
	return FIRST_IP + (nic->index << RAIL_IP_SHIFT) + nic->node->index;
}

/* ---- The switch ---- */

static uint64_t
time_at(uint32_t mbps, uint32_t bytes)
{
	return UINT64_C(8000) * (bytes + FRAME_OVERHEAD_BYTES) / mbps;
}

static uint64_t
wire_time_ns(const struct nic *nic, uint32_t bytes)
{
	return time_at(settings_of(nic)->speed_mbps, bytes);
}

static void
reach_node(void *subject, uint64_t frame_address)
{
	const struct nic *nic = subject;
	struct daemon *daemon = nic->node->daemon;
	struct frame *frame = (struct frame *)frame_address;
	struct lcore_range lcores;
	struct core *core;

	if (daemon == NULL || daemon->state != DAEMON_RUNNING ||
	    nic->index >= daemon->lcores.rail_count) {
		free(frame);
		return;
	}
	lcores = daemon->lcores.rails[nic->index].lcores;
	core = &daemon->cores[lcores.first + frame->packet.lane % lcores.count];
	STAILQ_INSERT_TAIL(&core->queues[nic->index].inbox, frame, entry);
	core_wake(core);
}

/* Adds to a port's queue the other traffic that has come since the last frame. */
static void
queue_cross_traffic(struct nic *nic, uint64_t limit_ns)
{
	struct cluster *cluster = nic->node->cluster;
	uint64_t now_ns = cluster_now_ns(cluster);
	uint64_t burst_ns = CROSS_BURST_PACKETS * wire_time_ns(nic, settings_of(nic)->mtu);

	nic->cross_ns = MAX(nic->cross_ns, now_ns - 8 * burst_ns);
	while (cluster->conditions.cross_percent > 0 && nic->cross_ns <= now_ns) {
		nic->receiving_until_ns =
			MAX(nic->receiving_until_ns,
			    MIN(MAX(nic->receiving_until_ns, nic->cross_ns) + burst_ns,
				nic->cross_ns + limit_ns + burst_ns / CROSS_BURST_PACKETS));
		nic->cross_ns +=
			1 + random_below(&cluster->random,
					 200 * burst_ns / cluster->conditions.cross_percent);
	}
}

/* Returns how long the frame takes to leave the queue; or frees it and returns 0. */
static uint64_t
enqueue(struct frame *frame, uint64_t *busy_until_ns, uint32_t mbps)
{
	struct cluster *cluster = frame->to->node->cluster;
	const struct conditions *conditions = &cluster->conditions;
	uint64_t now_ns = cluster_now_ns(cluster),
		 backlog_ns = MAX(*busy_until_ns, now_ns) - now_ns;
	uint64_t packet_ns = time_at(mbps, settings_of(frame->to)->mtu);

	if (backlog_ns > conditions->queue_packets * packet_ns) {
		cluster->dropped++;
		free(frame);
		return 0;
	}
	if (conditions->mark_packets > 0 && backlog_ns > conditions->mark_packets * packet_ns &&
	    frame->packet.ecn != ECN_NONE) {
		frame->packet.ecn = ECN_CE;
	}
	backlog_ns += time_at(mbps, frame->packet.bytes);
	*busy_until_ns = now_ns + backlog_ns;
	return backlog_ns;
}

static void
reach_switch(void *subject, uint64_t frame_address)
{
	struct nic *nic = subject;
	struct cluster *cluster = nic->node->cluster;
	uint64_t delay_ns;

	queue_cross_traffic(nic, cluster->conditions.queue_packets *
					 wire_time_ns(nic, settings_of(nic)->mtu));
	delay_ns = enqueue((struct frame *)frame_address, &nic->receiving_until_ns,
			   settings_of(nic)->speed_mbps);
	if (delay_ns > 0) {
		events_add(&cluster->events, delay_ns, reach_node, nic, frame_address);
	}
}

/* First out of the sender's rack, then into the receiver's. */
static void
reach_uplink(void *subject, uint64_t frame_address)
{
	struct uplink *uplink = subject;
	struct frame *frame = (struct frame *)frame_address;
	struct nic *to = frame->to;
	struct cluster *cluster = to->node->cluster;
	struct uplink *last = &to->node->rack->in;
	uint64_t delay_ns;

	uplink->bytes += frame->packet.bytes + FRAME_OVERHEAD_BYTES;
	delay_ns = enqueue(frame, &uplink->busy_until_ns, cluster->conditions.uplink_mbps);
	if (delay_ns > 0 && uplink == last) {
		events_add(&cluster->events, delay_ns, reach_switch, to, frame_address);
	} else if (delay_ns > 0) {
		events_add(&cluster->events, delay_ns + cluster->conditions.uplink_latency_ns,
			   reach_uplink, last, frame_address);
	}
}

static bool
is_cut(const struct node *from, const struct node *to, uint32_t lane, uint32_t bytes)
{
	const struct cluster *cluster = from->cluster;

	for (const struct cut *cut = cluster->cuts; cut < cluster->cuts + cluster->cut_count;
	     cut++) {
		if (cut->traffic & TRAFFIC_DATA && bytes > cut->above_bytes &&
		    (cut->spared_lanes >> lane & 1) == 0 &&
		    (cut->from == ANY_NODE || cut->from == from->index) &&
		    (cut->to == ANY_NODE || cut->to == to->index)) {
			return true;
		}
	}
	return false;
}

static bool
are_joined(const struct nic *from, const struct nic *to)
{
	return !from->is_down && !from->drops_sent && !to->is_down && !to->drops_received &&
	       (from->index == to->index || !from->node->cluster->conditions.rails_apart);
}

static void
launch(struct nic *from, const struct destination *destination, const struct packet *packet,
       uint64_t delay_ns)
{
	struct cluster *cluster = from->node->cluster;
	const struct conditions *conditions = &cluster->conditions;
	struct nic *to = (struct nic *)destination->path;
	uint64_t route =
		(uint64_t)destination->flow << 32 | from->node->index << 16 | to->node->index;
	struct frame *frame;

	if (!are_joined(from, to) ||
	    is_cut(from->node, to->node, destination->lane, packet->bytes) ||
	    random_chance(&cluster->random, conditions->loss_percent)) {
		return;
	}
	frame = frame_new(packet->bytes);
	packet_gather(frame->data, packet);
	frame->packet.ecn = packet->ecn;
	frame->packet.lane = (uint8_t)destination->lane;
	frame->packet.source_ip = ip_of(from);
	delay_ns += conditions->latency_ns + random_between(&route, 0, conditions->flow_skew_ns) +
		    random_between(&cluster->random, 0, conditions->jitter_ns);
	frame->to = to;
	if (from->node->rack != to->node->rack && conditions->uplink_mbps > 0) {
		events_add(&cluster->events, delay_ns, reach_uplink, &from->node->rack->out,
			   (uintptr_t)frame);
	} else {
		events_add(&cluster->events, delay_ns, reach_switch, to, (uintptr_t)frame);
	}
}

/* ---- The lcores' calls ---- */

static struct packet *
alloc_packet(struct transport_queue *base)
{
	struct nic_queue *queue = queue_of(base);
	struct frame *frame;

	if (queue->core->pool_left == 0) {
		return NULL;
	}
	queue->core->pool_left--;
	frame = frame_new(settings_of(queue->nic)->mtu - IP_UDP_HEADER_BYTES);
	memset(frame->data, OLD_CONTENTS, frame->packet.bytes);
	frame->queue = queue;
	queue->held++;
	return &frame->packet;
}

static void
check_owner(const struct nic_queue *queue, struct packet *packet)
{
	const struct node *node = queue->nic->node;

	if (CONTAINER_OF(packet, struct frame, packet)->queue != queue) {
		cluster_broken(node->cluster, "%s gave a queue another's buffer", node->name);
	}
}

static void
free_packet(struct transport_queue *base, struct packet *packet)
{
	check_owner(queue_of(base), packet);
	queue_of(base)->held--;
	free(CONTAINER_OF(packet, struct frame, packet));
}

static uint32_t
receive(struct transport_queue *base, struct packet **packets, uint64_t now_ns, bool *saw_frames)
{
	struct nic_queue *queue = queue_of(base);
	struct frame *frame;
	uint32_t count = 0;

	while (count < TRANSPORT_BURST && (frame = STAILQ_FIRST(&queue->inbox)) != NULL) {
		STAILQ_REMOVE_HEAD(&queue->inbox, entry);
		frame->queue = queue;
		packets[count++] = &frame->packet;
	}
	queue->held += count;
	*saw_frames = count > 0;
	return count;
}

static void
transmit(struct nic *from, const struct packet *packet, const struct destination *to)
{
	struct cluster *cluster = from->node->cluster;
	uint64_t now_ns = cluster_now_ns(cluster), delay_ns;

	if (to->path == NULL || wire_header_of(packet) == NULL || to->lane >= IPC_MAX_LANES ||
	    packet->bytes > settings_of(from)->mtu - IP_UDP_HEADER_BYTES) {
		cluster_broken(cluster, "%s sent a packet that cannot be delivered",
			       from->node->name);
	}
	cluster->packets++;
	cluster->last_sent_ns = now_ns;
	from->bytes_sent += packet->bytes;
	from->sending_until_ns =
		MAX(from->sending_until_ns, now_ns) + wire_time_ns(from, packet->bytes);
	delay_ns = from->sending_until_ns - now_ns;
	launch(from, to, packet, delay_ns);
	if (random_chance(&cluster->random, cluster->conditions.duplicate_percent)) {
		bool strays = random_chance(&cluster->random, 20);

		launch(from, to, packet,
		       delay_ns +
			       random_below(&cluster->random, strays ? STRAY_DELAY_NS : NS_PER_US));
	}
}

static void
send_packet(struct transport_queue *base, struct packet *packet, const struct destination *to,
	    bool keep)
{
	struct nic_queue *queue = queue_of(base);

	check_owner(queue, packet);
	if (queue->core->daemon->state != DAEMON_DEAD) {
		transmit(queue->nic, packet, to);
	}
	if (!keep) {
		free_packet(base, packet);
	}
}

static void
flush(struct transport_queue *queue)
{
}

/* ---- The control thread's calls ---- */

static void
do_nothing(struct transport *transport)
{
}

static void
get_info(struct transport *transport, struct transport_info *info)
{
	const struct nic *nic = transport_of(transport)->nic;
	const struct port_settings *port = settings_of(nic);
	const struct node *node = nic->node;
	uint32_t stated_mbps = node->cluster->conditions.stated_mbps;

	*info = (struct transport_info){
		.endpoint = {.ip = ip_of(nic), .udp_port = port->udp_port},
		.steering = "single",
		.mtu = port->mtu,
		.speed_mbps = stated_mbps > 0 ? stated_mbps : port->speed_mbps,
		.link_up = !nic->is_down,
		.zero_copy = node->zero_copy,
		.buffer_bytes = port->mtu,
		.buffers_reservable = node->buffers,
	};
	if (port_is_verbs(port)) {
		info->endpoint =
			(struct endpoint){.rdma = {RDMA_ROCE_V2, address_of_ipv4(ip_of(nic)),
						   .qkey = 1 + node->index, .qps = 1}};
	}
}

static void
get_stats(struct transport *transport, struct transport_stats *stats)
{
	*stats = (struct transport_stats){0};
}

static struct transport_queue *
get_queue(struct transport *base, uint32_t lcore)
{
	struct daemon *daemon = transport_of(base)->daemon;
	uint32_t rail = transport_of(base)->nic->index;

	return &daemon->cores[daemon->lcores.rails[rail].lcores.first + lcore].queues[rail].base;
}

/* A path is the NIC at its end. */
static int
open_path(struct transport *transport, const struct endpoint *endpoint, const uint8_t *switch_mac,
	  struct path **path, struct error *error)
{
	struct daemon *daemon = transport_of(transport)->daemon;
	struct cluster *cluster = daemon->node->cluster;
	struct ip_address address = endpoint_get_address(endpoint);
	uint32_t rail = (address_ipv4(&address) - FIRST_IP) >> RAIL_IP_SHIFT;
	uint32_t node = address_ipv4(&address) - FIRST_IP - (rail << RAIL_IP_SHIFT);

	if (node >= cluster->node_count || rail >= MAX_RAILS) {
		return error_set(error, -ENETUNREACH, "there is no route");
	}
	daemon->paths++;
	*path = (struct path *)&cluster->nodes[node].nics[rail];
	return 0;
}

static void
close_path(struct transport *transport, struct path *path)
{
	transport_of(transport)->daemon->paths--;
}

static int
check_path(struct transport *transport, const struct path *path, struct error *error)
{
	return transport_of(transport)->nic->is_down
		       ? error_set(error, -ENETDOWN, "the link is down")
		       : 0;
}

/* A capture starts, and sees nothing. */
static int
start_capture(struct transport *transport, uint32_t snap_bytes, struct error *error)
{
	return 0;
}

static uint32_t
drain_capture(struct transport *transport, uint32_t max_frames, captured_frame_fn *take,
	      void *context, uint64_t *dropped)
{
	*dropped = 0;
	return 0;
}

const struct transport_ops network_ops = {
	.maintain = do_nothing,
	.get_info = get_info,
	.get_stats = get_stats,
	.get_queue = get_queue,
	.open_path = open_path,
	.close_path = close_path,
	.check_path = check_path,
	.start_capture = start_capture,
	.drain_capture = drain_capture,
	.stop_capture = do_nothing,
	.alloc = alloc_packet,
	.free = free_packet,
	.receive = receive,
	.send = send_packet,
	.flush = flush,
};
