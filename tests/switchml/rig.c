/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/switchml/rig.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const struct capture captures[CAPTURE_COUNT] = {
	{"n2-t1-k256", {.workers = 2, .threads = 1, .window = 4, .packet_elements = 256}},
	{"n2-t2-k64", {.workers = 2, .threads = 2, .window = 4, .packet_elements = 64}},
	{"n3-t1-k64", {.workers = 3, .threads = 1, .window = 4, .packet_elements = 64}},
};

const struct switchml_address rig_switch = {{2, 0, 0, 0, 0, 0xfe}, 0x0a0000fe};

struct switchml_address
rig_address(uint32_t rank)
{
	return (struct switchml_address){{2, 0, 0, 0, 0, rank + 1}, 0x0a000001 + rank};
}

static struct packet *
allocate_packet(void *context)
{
	struct rig_thread *thread = context;

	thread->packet.data = (uint8_t *)&thread->frame + offsetof(struct switch_frame, header);
	return thread->out_of_packets ? NULL : &thread->packet;
}

static void
send_packet(void *context, struct packet *packet)
{
	struct rig_thread *thread = context;

	thread->sent(thread, &thread->frame, offsetof(struct switch_frame, header) + packet->bytes);
}

static bool
read_input(void *context, uint64_t first, uint32_t count, void *out)
{
	const struct rig_thread *thread = context;

	if (first + count > thread->readable)
		return false;
	memcpy(out, thread->data + first, count * sizeof(uint32_t));
	return true;
}

static void
write_output(void *context, uint64_t first, uint32_t count, void *values)
{
	const struct rig_thread *thread = context;

	memcpy(thread->data + first, values, count * sizeof(uint32_t));
}

void
rig_thread_open(struct rig_thread *thread, const struct switchml_shape *shape)
{
	const struct switchml_worker_io io = {thread, allocate_packet, send_packet, read_input,
					      write_output};
	const struct switchml_address own = rig_address(thread->rank);

	thread->readable = UINT64_MAX;
	thread->frame = (struct switch_frame){
		.ethernet.ether_type = htons(ETHERTYPE_IP),
		.ip = {.ihl = 5,
		       .protocol = IPPROTO_UDP,
		       .saddr = htonl(own.ip),
		       .daddr = htonl(rig_switch.ip)},
		.udp = {.source = htons(RIG_WORKER_PORT + thread->thread),
			.dest = htons(SWITCHML_FIRST_PORT)},
	};
	memcpy(thread->frame.ethernet.ether_shost, own.mac, ETHER_ADDR_LEN);
	memcpy(thread->frame.ethernet.ether_dhost, rig_switch.mac, ETHER_ADDR_LEN);
	thread->worker = switchml_worker_create(shape, thread->thread, &io, &thread->stats);
}

int
rig_thread_receive(struct rig_thread *thread, const struct switch_frame *frame, size_t bytes,
		   uint64_t now_ns)
{
	const struct packet packet = {
		.data = (uint8_t *)frame + offsetof(struct switch_frame, header),
		.bytes = bytes - offsetof(struct switch_frame, header),
	};
	struct error error;

	return switchml_worker_receive(thread->worker, &packet, now_ns, &error);
}

struct switch_model *
rig_switch_open(const struct switchml_shape *shape, switch_emit *emit, void *context)
{
	struct switch_model *model = switch_model_create(&rig_switch, emit, context);

	for (uint32_t rank = 0; rank < shape->workers; rank++) {
		struct switchml_address address = rig_address(rank);

		switch_model_add_worker(model, rank, shape->workers, &address);
	}
	return model;
}

FILE *
capture_open(const struct capture *capture, const char *file)
{
	const char *folder = getenv("SWITCHML_CAPTURES");
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s/%s",
		 folder != NULL ? folder : "tests/switchml/captures", capture->name, file);
	return fopen(path, "rb");
}

uint32_t
capture_input(uint32_t job, enum switchml_type type, uint32_t rank, uint32_t index)
{
	uint32_t bits = UINT32_C(2654435761) * (index + 1) * (2 * rank + 1) + 1000003 * job;
	int exponent = (int)((7 * (index / 100) + 3 * rank + job) % 40) - 40 - (int)(index % 13);
	float real = ldexpf((float)((int32_t)bits >> 8), exponent);

	if (type == SWITCHML_FLOAT32)
		memcpy(&bits, &real, sizeof(bits));
	return bits;
}
