/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Two real links exchange buffers in virtual time. Each direction is a NIC, a switch port with a
 * queue, and a delay. A model of TCP's cubic can share the port to the second host.
 */
#include "harness.h"
#include "random.h"

#include "proto/link/link.h"
#include "proto/link/receiver.h"
#include "proto/link/sender.h"
#include "tests/sim/events.h"

#include <math.h>
#include <stdlib.h>

#define FRAME_OVERHEAD 42
#define BUFFERS 12000
#define WARM_UP_OPS 1

struct network {
	uint32_t mbps;
	uint32_t mtu;
	double rtt_ms;
	double jitter_ms;
	double loss_percent;
	uint32_t queue_kib; /* 0: 4 MiB */
	uint32_t mark_kib;  /* ECN's threshold; 0: none */
	double stall_ms;    /* an lcore sometimes wakes up to this late */
	double pause_ms;    /* between operations */
	uint32_t op_mib;    /* 0: 8 */
	uint32_t ops;	    /* 0: 4 */
	bool beside_cubic;
	bool released; /* the group lacks FEATURE_LARGE_WINDOWS */
};

struct host {
	struct world *world;
	struct group_layout *layout;
	struct lane_setup setup;
	struct lane_stats stats;
	struct link_stats link_stats[2];
	struct link_commons commons;
	struct buffer_share share;
	struct link_set set;
	struct link links[2];
	uint64_t due_ns[2];
	uint64_t sent, received; /* blocks */
	uint64_t resume_ns, wake_ns;
	uint64_t nic_ns, port_ns; /* until when they are busy */
};

struct world {
	struct network network;
	struct events events;
	uint64_t random;
	struct host hosts[2];
	uint64_t op_blocks;
	uint64_t start_ns; /* of the operations that count */
	double queued_ns, queued_packets;
	struct {
		double window, peak, friendly, in_flight;
		uint64_t cut_ns;
	} cubic;
};

struct outcome {
	double percent; /* of the link, headers included and pauses left out */
	double queue_ms;
	double resent_percent;
	enum path_limit limit;
};

static struct link *
link_of(struct host *host)
{
	return &host->links[1 - host->layout->self];
}

static uint64_t
wire_ns(const struct world *world, uint64_t bytes)
{
	return bytes * 8000 / world->network.mbps;
}

static uint64_t
one_way_ns(struct world *world)
{
	double jitter_ms = world->network.jitter_ms * random_below(&world->random, 1000) / 1000;

	return (uint64_t)((world->network.rtt_ms + jitter_ms) / 2 * NS_PER_MS) + 10 * NS_PER_US;
}

/* Returns how long the frame stays in the port to this host, or NEVER if it is dropped. */
static uint64_t
enter_port(struct host *to, uint32_t bytes)
{
	struct world *world = to->world;
	uint64_t now_ns = world->events.now_ns, kib = world->network.queue_kib;
	uint64_t done_ns = MAX(to->port_ns, now_ns) + wire_ns(world, bytes);

	if (done_ns - now_ns > wire_ns(world, kib > 0 ? kib * KIB : 4 * MIB)) {
		return NEVER;
	}
	to->port_ns = done_ns;
	return done_ns - now_ns;
}

static void cubic_send(struct world *world);

/* RFC 9438, with fast convergence left out. */
static void
cubic_on_ack(void *subject, uint64_t unused)
{
	struct world *world = subject;
	double seconds = (double)(world->events.now_ns - world->cubic.cut_ns) / NS_PER_S;
	double window = world->cubic.window, peak = world->cubic.peak;
	double target = peak + 0.4 * pow(seconds - cbrt(peak * 0.3 / 0.4), 3);

	world->cubic.friendly += 0.53 / window;
	target = CLAMP(MAX(target, world->cubic.friendly), window, 1.5 * window);
	world->cubic.window += peak == 0 ? 1 : (target - window) / window;
	world->cubic.in_flight--;
	cubic_send(world);
}

static void
cubic_on_loss(void *subject, uint64_t sent_ns)
{
	struct world *world = subject;

	if (sent_ns > world->cubic.cut_ns) {
		world->cubic.peak = world->cubic.window;
		world->cubic.window = world->cubic.friendly = MAX(0.7 * world->cubic.window, 2);
		world->cubic.cut_ns = world->events.now_ns;
	}
	world->cubic.in_flight--;
	cubic_send(world);
}

static void
cubic_send(struct world *world)
{
	uint64_t now_ns = world->events.now_ns;

	while (world->cubic.in_flight < world->cubic.window) {
		uint64_t stay_ns = enter_port(&world->hosts[1], world->network.mtu + 14);

		world->cubic.in_flight++;
		events_add(&world->events,
			   world->hosts[1].port_ns - now_ns + 2 * one_way_ns(world) +
				   random_below(&world->random, wire_ns(world, world->network.mtu)),
			   stay_ns == NEVER ? cubic_on_loss : cubic_on_ack, world, now_ns);
	}
}

static void run_host(void *subject, uint64_t due_ns);

static void
wake_host(struct host *host, uint64_t due_ns)
{
	struct world *world = host->world;

	if (due_ns < host->wake_ns) {
		uint64_t now_ns = world->events.now_ns, late_ns = 5 * NS_PER_US;

		if (world->network.stall_ms > 0 && random_chance(&world->random, 10)) {
			late_ns += random_below(&world->random,
						(uint64_t)(world->network.stall_ms * NS_PER_MS));
		}
		host->wake_ns = due_ns;
		events_add(&world->events, MAX(due_ns, now_ns) - now_ns + late_ns, run_host, host,
			   due_ns);
	}
}

/* Packets wait here until their host runs. */
struct frame {
	struct packet packet;
	struct host *to;
	STAILQ_ENTRY(frame) entry;
	uint8_t data[];
};

static STAILQ_HEAD(, frame) g_inboxes[2];

static struct packet *
alloc_packet(void *context)
{
	struct frame *frame = malloc(sizeof(*frame) + ((struct host *)context)->layout->mtu);

	frame->packet = (struct packet){.data = frame->data};
	return &frame->packet;
}

static void
free_packet(void *context, struct packet *packet)
{
	free(packet);
}

static void
reach_host(void *subject, uint64_t unused)
{
	struct frame *frame = subject;
	struct host *to = frame->to;

	STAILQ_INSERT_TAIL(&g_inboxes[to->layout->self], frame, entry);
	if (to->wake_ns > to->world->events.now_ns) {
		wake_host(to, to->world->events.now_ns);
	}
}

static void
reach_port(void *subject, uint64_t nic_ns)
{
	struct frame *frame = subject;
	struct world *world = frame->to->world;
	uint64_t stay_ns = enter_port(frame->to, frame->packet.bytes + FRAME_OVERHEAD);

	if (stay_ns == NEVER ||
	    random_below(&world->random, 10000) < world->network.loss_percent * 100) {
		free(frame);
		return;
	}
	if (world->network.mark_kib > 0 && frame->packet.ecn != ECN_NONE &&
	    stay_ns + nic_ns > wire_ns(world, world->network.mark_kib * KIB)) {
		frame->packet.ecn = ECN_CE;
	}
	if (world->start_ns > 0) {
		world->queued_ns += (double)(stay_ns + nic_ns);
		world->queued_packets++;
	}
	events_add(&world->events, stay_ns + one_way_ns(world), reach_host, frame, 0);
}

static void
send_packet(void *context, uint32_t node, uint32_t flow, struct packet *packet, bool keep)
{
	struct host *host = context;
	struct world *world = host->world;
	struct frame *frame = (struct frame *)alloc_packet(host);
	uint64_t now_ns = world->events.now_ns, start_ns = MAX(host->nic_ns, now_ns);

	frame->to = &world->hosts[node];
	frame->packet.bytes = packet->bytes;
	frame->packet.ecn = packet->ecn;
	/* Of a block, only the headers matter. */
	memcpy(frame->data, packet->data, keep ? SML_HEADER_BYTES : packet->bytes);
	host->nic_ns = start_ns + wire_ns(world, packet->bytes + FRAME_OVERHEAD);
	events_add(&world->events, start_ns - now_ns, reach_port, frame, start_ns - now_ns);
	if (!keep) {
		free(packet);
	}
}

/* As in an all-reduce, the next operation starts when the peer's whole buffer has arrived. */
static void
exchange_blocks(struct host *host, uint64_t now_ns)
{
	struct world *world = host->world;
	struct link *link = link_of(host);
	struct wire_record record = {.bytes = (uint16_t)host->layout->block_bytes};
	const struct wire_record *arrived;

	while (host->received < host->sent && (arrived = link_peek(link, STREAM_UP)) != NULL) {
		CU_ASSERT_FATAL(arrived->column == host->received);
		link_pop(link, STREAM_UP);
		if (++host->received % world->op_blocks == 0) {
			host->resume_ns = now_ns + (uint64_t)(world->network.pause_ms * NS_PER_MS);
		}
	}
	while (now_ns >= host->resume_ns &&
	       host->sent / world->op_blocks == host->received / world->op_blocks &&
	       link_reserve(link, STREAM_UP, record.bytes)) {
		record.column = (uint32_t)host->sent++;
		link_append(link, STREAM_UP, &record);
	}
}

static void
run_host(void *subject, uint64_t due_ns)
{
	struct host *host = subject;
	uint64_t now_ns = host->set.now_ns = host->world->events.now_ns, before = host->sent;
	struct frame *frame;

	if (due_ns != host->wake_ns) {
		return;
	}
	host->wake_ns = NEVER;
	while ((frame = STAILQ_FIRST(&g_inboxes[host->layout->self])) != NULL) {
		STAILQ_REMOVE_HEAD(&g_inboxes[host->layout->self], entry);
		link_receive(link_of(host), &frame->packet);
	}
	if (now_ns >= host->set.deadline_ns) {
		host->set.deadline_ns = NEVER;
		CU_ASSERT_FATAL(link_expire(link_of(host)));
	}
	exchange_blocks(host, now_ns);
	if (link_set_flush(&host->set, false) || host->sent != before) {
		wake_host(host, now_ns);
		return;
	}
	wake_host(host, MIN(MIN(host->set.deadline_ns, host->set.flush_ns),
			    host->resume_ns > now_ns ? host->resume_ns : NEVER));
}

static void
start_host(struct world *world, uint32_t self)
{
	struct host *host = &world->hosts[self];
	struct group_layout *layout = group_layout_create(2, 2);
	struct error error;

	layout->id = 0xfffff000;
	layout->version = PROTOCOL_VERSION;
	layout->features = world->network.released ? 0 : FEATURE_LARGE_WINDOWS;
	layout->lanes = layout->host_of_rank[1] = 1;
	layout->mtu = world->network.mtu;
	layout->self = self;
	layout->node[0].speed_mbps = layout->node[1].speed_mbps = world->network.mbps;
	CU_ASSERT_FATAL(group_layout_finish(layout, &error) == 0);
	*host = (struct host){
		.world = world,
		.layout = layout,
		.setup = {layout, .stats = &host->stats, .share = &host->share,
			  .window = MIB / layout->block_bytes, .path_timeout_ns = 4 * NS_PER_S},
		.stats.links = host->link_stats,
		.share.limit = BUFFERS,
		.set = {&host->setup,
			{host, alloc_packet, free_packet, send_packet, NULL, &host->commons},
			host->links,
			.due_ns = host->due_ns,
			.now_ns = world->events.now_ns},
		.wake_ns = NEVER,
	};
	STAILQ_INIT(&g_inboxes[self]);
	commons_init(&host->commons, (uint32_t)((uint64_t)BUFFERS * 9000 / layout->mtu));
	link_init(link_of(host), &host->set, 1 - self);
	wake_host(host, 0);
}

static void
run_operations(struct world *world, uint64_t count)
{
	uint64_t stalled_ns = world->events.now_ns + 300 * NS_PER_S;

	while (world->hosts[1].received < count * world->op_blocks) {
		CU_ASSERT_FATAL(events_run_next(&world->events));
		CU_ASSERT_FATAL(world->events.now_ns < stalled_ns);
	}
}

static void
finish(struct world *world)
{
	struct frame *frame;

	for (uint32_t i = 0; i < 2; i++) {
		world->hosts[i].wake_ns = 0; /* it runs no more */
	}
	world->cubic.in_flight = HUGE_VAL;
	while (events_run_next(&world->events)) {
	}
	for (struct host *host = world->hosts; host < world->hosts + 2; host++) {
		while ((frame = STAILQ_FIRST(&g_inboxes[host->layout->self])) != NULL) {
			STAILQ_REMOVE_HEAD(&g_inboxes[host->layout->self], entry);
			free(frame);
		}
		link_destroy(link_of(host));
		CU_ASSERT(host->commons.sending + host->commons.held + host->commons.lent == 0);
		commons_destroy(&host->commons);
		group_layout_free(host->layout);
	}
	free(world->events.heap);
}

static struct outcome
simulate(struct network network)
{
	static struct world world;
	const struct link_stats *stats = &world.hosts[0].link_stats[1];
	uint32_t ops = network.ops > 0 ? network.ops : 4, block_bytes;
	struct outcome outcome;
	uint64_t cubic_port_ns;
	double busy_ns;

	world = (struct world){network, .random = 1, .cubic.window = 10};
	world.events.now_ns = NS_PER_S;
	if (network.beside_cubic) {
		world.hosts[1].world = &world;
		for (cubic_send(&world); world.events.now_ns < 3 * NS_PER_S;) {
			events_run_next(&world.events);
		}
	}
	cubic_port_ns = world.hosts[1].port_ns;
	start_host(&world, 0);
	start_host(&world, 1);
	world.hosts[1].port_ns = cubic_port_ns;
	block_bytes = world.hosts[0].layout->block_bytes;
	world.op_blocks = (network.op_mib > 0 ? network.op_mib : 8) * MIB / block_bytes;
	run_operations(&world, WARM_UP_OPS);
	world.start_ns = world.events.now_ns;
	run_operations(&world, WARM_UP_OPS + ops);
	/* No sender can avoid the way there, once in each operation. */
	busy_ns = (double)(world.events.now_ns - world.start_ns) -
		  ops * (network.pause_ms + network.rtt_ms / 2) * NS_PER_MS;
	outcome = (struct outcome){
		100 *
			(double)wire_ns(&world,
					ops * world.op_blocks *
						(block_bytes + SML_HEADER_BYTES + FRAME_OVERHEAD)) /
			busy_ns,
		world.queued_ns / world.queued_packets / NS_PER_MS,
		100 * (double)stats->retransmits / (double)stats->tx_packets,
		(enum path_limit)stats->limit,
	};
	finish(&world);
	return outcome;
}

static const uint32_t g_mtus[] = {1500, 9000};

static void
test_long_paths_are_filled_with_short_queues(void)
{
	static const struct network paths[] = {
		{100, .rtt_ms = 0},
		{100, .rtt_ms = 10},
		{100, .rtt_ms = 50},
		{100, .rtt_ms = 50, .pause_ms = 200},
		{100, .rtt_ms = 50, .stall_ms = 4},
		{100, .rtt_ms = 10, .jitter_ms = 5},
		{100, .rtt_ms = 50, .jitter_ms = 10},
		{100, .rtt_ms = 10, .stall_ms = 20},
		{1000, .rtt_ms = 20, .op_mib = 32},
	};

	for (size_t i = 0; i < 2 * ARRAY_SIZE(paths); i++) {
		struct network network = paths[i / 2];
		struct outcome outcome;

		network.mtu = g_mtus[i % 2];
		outcome = simulate(network);
		CU_ASSERT(outcome.percent > (network.stall_ms > 10 ? 85 : 95));
		CU_ASSERT(outcome.queue_ms < 25 + network.stall_ms);
		CU_ASSERT(outcome.resent_percent < 0.5);
	}
}

static void
test_isolated_loss_is_no_signal(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(g_mtus); i++) {
		CU_ASSERT(
			simulate((struct network){100, g_mtus[i], 50, .loss_percent = 1}).percent >
			85);
		CU_ASSERT(simulate((struct network){100, g_mtus[i], 50, .loss_percent = 1,
						    .stall_ms = 4})
				  .percent > 70);
		CU_ASSERT(simulate((struct network){10000, g_mtus[i], .loss_percent = 1}).percent >
			  90);
	}
}

static void
test_cubic_and_sml_share_a_link(void)
{
	static const struct network paths[] = {
		{100, .rtt_ms = 0},
		{100, .rtt_ms = 0, .stall_ms = 2},
		{100, .rtt_ms = 10},
		{1000, .rtt_ms = 0, .op_mib = 32},
	};

	for (uint32_t queue_kib = 64; queue_kib <= 1024; queue_kib *= 4) {
		for (size_t i = 0; i < 2 * ARRAY_SIZE(paths); i++) {
			struct network network = paths[i / 2];
			double percent;

			network.mtu = g_mtus[i % 2];
			network.queue_kib = queue_kib;
			network.beside_cubic = true;
			percent = simulate(network).percent;
			/* Cubic fills no long path through a queue of seven packets, and leaves
			 * more. */
			CU_ASSERT(percent > (network.stall_ms > 0 ? 30 : 35) &&
				  percent < (network.rtt_ms > 0 && queue_kib * KIB < 8 * network.mtu
						     ? 80
						     : 65));
		}
	}
}

static void
test_marks_keep_the_queue_below_what_delay_would(void)
{
	struct outcome plain = simulate((struct network){1000, 1500, 1, .op_mib = 32});
	struct outcome marked =
		simulate((struct network){1000, 1500, 1, .mark_kib = 64, .op_mib = 32});

	CU_ASSERT(plain.limit == LIMIT_BANDWIDTH);
	CU_ASSERT(marked.percent > 95 && marked.queue_ms < plain.queue_ms / 3);
}

static void
test_a_group_without_the_feature_fills_a_long_path_too(void)
{
	CU_ASSERT(simulate((struct network){100, 1500, 10, .released = true}).percent > 80);
}

static void
acknowledge_after(struct congestion *congestion, uint64_t rtt_ns, uint64_t *now_ns)
{
	struct flight flight = {
		*now_ns, congestion->packet_bytes,
		.offset = congestion_on_send(congestion, congestion->packet_bytes, *now_ns)};

	*now_ns += rtt_ns;
	delay_sample_rtt(&congestion->delay, flight.sent_ns, *now_ns);
	congestion_on_sample(congestion, &flight, 0, *now_ns);
}

static void
test_a_late_first_acknowledgement_is_forgotten(void)
{
	struct congestion prompt, late;
	uint64_t now_ns = NS_PER_S;

	congestion_init(&prompt, 1472);
	congestion_init(&late, 1472);
	acknowledge_after(&late, 20 * NS_PER_MS, &now_ns);
	acknowledge_after(&late, 50 * NS_PER_US, &now_ns);
	acknowledge_after(&prompt, 50 * NS_PER_US, &now_ns);
	CU_ASSERT(late.rate == prompt.rate && late.window == prompt.window);
	CU_ASSERT(delay_timeout_ns(&late.delay, true, 0, NS_PER_S) < 100 * NS_PER_US);
}

RUN_TESTS(TEST(test_long_paths_are_filled_with_short_queues), TEST(test_isolated_loss_is_no_signal),
	  TEST(test_a_late_first_acknowledgement_is_forgotten),
	  TEST(test_cubic_and_sml_share_a_link),
	  TEST(test_marks_keep_the_queue_below_what_delay_would),
	  TEST(test_a_group_without_the_feature_fills_a_long_path_too))
