/* SPDX-License-Identifier: Apache-2.0 */
#include "lanes.h"

#include "ipc/clock.h"
#include "proto/link/commons.h"
#include "proto/link/wire.h"
#include "util/text.h"

#define MAX_NODES 9
#define MAX_RANKS 9
#define MAX_IN_FLIGHT 512
#define MAX_STEPS 100
#define MAX_ROW_BYTES 1280
#define WINDOW 8
#define BUFFERS 32
#define INPUT_BYTE 0x3c

/* A heap holds alltoallv's table, then the inputs, then the outputs. */
#define IN_OFFSET 1024
#define OUT_OFFSET (LANES_HEAP_BYTES / 2)

struct node {
	struct group *group;
	struct group_layout *layout;
	struct lane *lane;
	struct lane_stats stats;
	struct link_stats link_stats[MAX_NODES];
	counter waited_ns[MAX_RANKS];
	struct rank_memory memory[MAX_RANKS];
	uint32_t held;
	struct link_commons commons;
	struct buffer_share share;
};

struct sent_copy {
	struct packet *packet;
	uint32_t to;
};

struct group {
	struct input *input;
	uint32_t node_count;
	uint32_t size;
	uint32_t features;
	uint64_t now_ns;
	struct node nodes[MAX_NODES];
	struct rank_memory ranks[MAX_RANKS];
	struct sent_copy flights[MAX_IN_FLIGHT];
	uint32_t flight_count;
};

static const struct shape {
	uint32_t nodes;
	uint32_t size;
	uint16_t host_of_rank[MAX_RANKS];
	char racks[MAX_NODES]; /* a letter for each node; sums are then taken in them */
} shapes[] = {
	{2, 2, {0, 1}, ""},
	{2, 3, {0, 1, 0}, ""},
	{4, 4, {0, 1, 2, 1}, ""}, /* and an aggregator */
	{1, 2, {0, 0}, ""},
	{9, 9, {0, 1, 2, 3, 4, 5, 6, 7, 8}, ""},
	{6, 5, {0, 1, 2, 3, 4}, "abaaba"}, /* and an aggregator */
};

static const _Atomic uint64_t g_heap_limit = LANES_HEAP_BYTES;

static struct packet *
packet_new(uint32_t bytes)
{
	struct packet *packet = malloc(sizeof(*packet) + bytes);

	*packet = (struct packet){(uint8_t *)(packet + 1), .bytes = bytes};
	return packet;
}

static struct packet *
packet_copy(const struct packet *packet)
{
	struct packet *copy = packet_new(packet->bytes);

	packet_gather(copy->data, packet);
	return copy;
}

static struct packet *
alloc_packet(void *context)
{
	((struct node *)context)->held++;
	return packet_new(GROUP_MIN_MTU - IP_UDP_HEADER_BYTES);
}

static void
free_packet(void *context, struct packet *packet)
{
	((struct node *)context)->held--;
	free(packet);
}

static void
send_packet(void *context, uint32_t to, uint32_t flow, struct packet *packet, bool keep)
{
	struct node *node = context;
	struct group *group = node->group;

	REQUIRE(to < group->node_count && group_has_link(node->layout, to));
	if (group->flight_count < MAX_IN_FLIGHT) {
		group->flights[group->flight_count++] = (struct sent_copy){packet_copy(packet), to};
	}
	if (!keep) {
		free_packet(node, packet);
	}
}

static void
wake_rank(void *context, struct ipc_rings *rings)
{
}

static void
start_node(struct group *group, const struct shape *shape, uint32_t self)
{
	struct node *node = &group->nodes[self];
	struct group_layout *layout = group_layout_create(shape->size, shape->nodes);
	struct lane_setup setup = {layout,
				   node->memory,
				   &node->stats,
				   .share = &node->share,
				   .window = WINDOW,
				   .zero_copy = true,
				   .path_timeout_ns = NS_PER_S};
	struct lane_io io = {node,	  alloc_packet, free_packet,
			     send_packet, wake_rank,	.commons = &node->commons};
	struct error error;

	layout->version = PROTOCOL_VERSION;
	layout->features = group->features;
	layout->has_tree = layout->sums_in_racks = group->features & FEATURE_TREES;
	layout->has_runs = group->features & FEATURE_RUNS;
	layout->has_takeover = group->features & FEATURE_TAKEOVER && shape->nodes > GROUP_MIN_TEAM;
	for (uint32_t i = 0; i < shape->nodes; i++) {
		layout->node[i].rack[0] = shape->racks[i];
	}
	layout->lanes = 1;
	layout->mtu = GROUP_MIN_MTU;
	layout->self = self;
	memcpy(layout->host_of_rank, shape->host_of_rank, shape->size * sizeof(uint16_t));
	REQUIRE(group_layout_finish(layout, &error) == 0);
	for (uint32_t i = 0; i < group_local_ranks(layout); i++) {
		node->memory[i] = group->ranks[group_rank_at(layout, self, i)];
	}
	node->group = group;
	node->layout = layout;
	node->stats.links = node->link_stats;
	node->stats.waited_ns = node->waited_ns;
	node->share.limit = BUFFERS;
	commons_init(&node->commons, BUFFERS);
	node->lane = lane_create(&setup, &io, group->now_ns);
}

static void
deliver(struct group *group, uint32_t to, const struct packet *packet)
{
	struct node *node = &group->nodes[to];

	if (wire_header_of(packet) != NULL) {
		node->held++;
		lane_receive(node->lane, packet_copy(packet), group->now_ns);
	}
}

/* Delivers what is in flight, and lets every lane work once. */
static void
run_round(struct group *group)
{
	for (uint32_t i = 0; i < group->flight_count; i++) {
		deliver(group, group->flights[i].to, group->flights[i].packet);
		free(group->flights[i].packet);
	}
	group->flight_count = 0;
	for (struct node *node = group->nodes; node < group->nodes + group->node_count; node++) {
		if (group->now_ns >= lane_deadline(node->lane)) {
			lane_expire(node->lane, group->now_ns);
		}
		lane_poll(node->lane, group->now_ns);
		REQUIRE(node->held <= BUFFERS);
	}
}

static void
describe(struct ipc_op *op, const struct call *call, uint32_t ready)
{
	op->descriptor = (struct ipc_descriptor){*call,
						 {IN_OFFSET, MAX_ROW_BYTES, 0},
						 {OUT_OFFSET, MAX_ROW_BYTES, 0},
						 .accepts_shorter = true};
	op->ready = ready;
}

static void
post_transfer(const struct rank_memory *rank, const struct call *call, uint32_t ready)
{
	struct ipc_lane *queue = &rank->rings->lanes[0];
	uint16_t slot = queue->transfers_queued++ % IPC_TRANSFERS;

	describe(&rank->rings->transfers[slot].op, call, ready);
	queue->transfer_queue[slot] = slot;
}

static void
post(struct group *group)
{
	struct input *input = group->input;
	struct call call = {.collective = (uint8_t)take_below(input, COLLECTIVE_RECV)};
	uint32_t ready = take_below(input, 8) == 1 ? 1 : IPC_ALL_MARKS;
	uint32_t peer = take_below(input, group->size);

	call.dtype = (uint8_t)take_below(input, DTYPE_COUNT);
	call.count = take_below(input, MAX_ROW_BYTES) / dtype_bytes(call.dtype);
	call.root = (int32_t)take_below(input, group->size);
	if (call_reduces(&call)) {
		call.reduction = (uint8_t)take_below(
			input, dtype_is_float(call.dtype) ? REDUCTION_AND : REDUCTION_COUNT);
		call.wire = call.reduction == REDUCTION_AVG && call_fits_wire(&call, WIRE_INT8)
				    ? (call.dtype == DTYPE_F32 ? WIRE_BF16 : WIRE_INT8)
				    : WIRE_NATIVE;
	}
	if (call.collective == COLLECTIVE_SEND) {
		post_transfer(&group->ranks[peer], &call, IPC_ALL_MARKS);
		post_transfer(&group->ranks[call.root],
			      &(struct call){call.count, (int32_t)peer, COLLECTIVE_RECV,
					     .dtype = call.dtype},
			      ready);
		return;
	}
	for (uint32_t rank = 0; rank < group->size; rank++) {
		struct ipc_rings *rings = group->ranks[rank].rings;

		describe(&rings->ops[rings->ops_posted++ % IPC_RING_OPS], &call, ready);
	}
}

static void
make_all_ready(struct group *group)
{
	for (uint32_t rank = 0; rank < group->size; rank++) {
		for (uint32_t i = 0; i < MAX_STEPS / 4; i++) {
			group->ranks[rank].rings->ops[i].ready = IPC_ALL_MARKS;
			group->ranks[rank].rings->transfers[i].op.ready = IPC_ALL_MARKS;
		}
	}
}

/* The damaged copy overtakes the original, and may go to any node. */
static void
damage_packet(struct group *group, const struct damage *damage)
{
	const struct sent_copy *flight =
		&group->flights[take_below(group->input, group->flight_count)];
	struct packet *copy = packet_copy(flight->packet);

	damage->packet(group->input, copy);
	deliver(group,
		take_below(group->input, 8) == 1 ? take_below(group->input, group->node_count)
						 : flight->to,
		copy);
	free(copy);
}

static void
take_step(struct group *group, const struct damage *damage)
{
	switch (take_below(group->input, 8)) {
	case 0:
		post(group);
		break;
	case 1:
		group->now_ns += UINT64_C(1) << take_below(group->input, 32);
		break;
	case 2:
		make_all_ready(group);
		break;
	case 3:
		if (group->flight_count > 0) {
			free(group->flights[--group->flight_count].packet);
		}
		break;
	case 4:
	case 5:
		if (damage->rank != NULL) {
			damage->rank(group->input, group->ranks[0].rings, group->ranks[0].heap);
		} else if (group->flight_count > 0) {
			damage_packet(group, damage);
		}
		break;
	default:
		run_round(group);
	}
}

static void
fill_heap(uint8_t *heap, uint32_t size)
{
	memset(heap, INPUT_BYTE, LANES_HEAP_BYTES);
	for (uint64_t row = 0; row < size; row++) {
		struct ipc_split split = {row * MAX_ROW_BYTES, 1000, row * MAX_ROW_BYTES, 1000};

		memcpy(heap + row * sizeof(split), &split, sizeof(split));
	}
}

static void
finish(struct group *group, const struct damage *damage)
{
	static uint8_t untouched[LANES_HEAP_BYTES];

	for (struct node *node = group->nodes; node < group->nodes + group->node_count; node++) {
		REQUIRE(lane_fault(node->lane) == NULL ||
			text_is_utf8(lane_fault(node->lane)->error.text));
		lane_destroy(node->lane);
		commons_destroy(&node->commons);
		REQUIRE(node->held == 0);
		group_layout_free(node->layout);
	}
	for (uint32_t i = 0; i < group->flight_count; i++) {
		free(group->flights[i].packet);
	}
	fill_heap(untouched, group->size);
	for (uint32_t rank = 0; rank < group->size; rank++) {
		const uint8_t *heap = group->ranks[rank].heap;
		size_t end = OUT_OFFSET + group->size * MAX_ROW_BYTES;

		REQUIRE((rank == 0 && damage->rank != NULL) ||
			(memcmp(heap, untouched, OUT_OFFSET) == 0 &&
			 memcmp(heap + end, untouched + end, LANES_HEAP_BYTES - end) == 0));
		free(group->ranks[rank].heap);
	}
}

void
lanes_run(struct input *input, const struct damage *damage)
{
	const struct shape *shape = &shapes[take_below(input, ARRAY_SIZE(shapes))];
	struct group *group = calloc(1, sizeof(*group));

	group->input = input;
	group->node_count = shape->nodes;
	group->size = shape->size;
	group->features = take_below(input, 4) == 1 ? 0 : PROTOCOL_FEATURES;
	for (uint32_t rank = 0; rank < shape->size; rank++) {
		static struct ipc_rings *kept[MAX_RANKS]; /* allocating them anew is slow */
		struct ipc_rings *rings = kept[rank];

		if (rings == NULL) {
			rings = kept[rank] = aligned_alloc(IPC_CACHE_LINE, sizeof(*rings));
		}
		group->ranks[rank] = (struct rank_memory){memset(rings, 0, sizeof(*rings)),
							  malloc(LANES_HEAP_BYTES), &g_heap_limit,
							  .timeout_ns = 3 * NS_PER_S};
		fill_heap(group->ranks[rank].heap, shape->size);
	}
	for (uint32_t node = 0; node < shape->nodes; node++) {
		start_node(group, shape, node);
	}
	for (uint32_t rounds = 3 - take_below(input, 4); rounds > 0; rounds--) {
		run_round(group); /* three prove every path */
	}
	for (uint32_t step = 0; step < MAX_STEPS && input->bytes > 0; step++) {
		take_step(group, damage);
	}
	for (uint32_t round = 0; round < 4; round++) {
		run_round(group);
	}
	finish(group, damage);
	free(group);
}
