/* SPDX-License-Identifier: Apache-2.0 */
/* A switch that answers a worker's requests with damaged, repeated and reordered echoes. */
#include "fuzz.h"
#include "ipc/clock.h"
#include "switchml/wire.h"
#include "switchml/worker.h"

#define REMEMBERED 16
#define PAYLOAD_BYTES (sizeof(struct switchml_header) + SWITCHML_SMALL_ELEMENTS * sizeof(int32_t))
#define MAX_ELEMENTS 2048

struct rig {
	uint8_t requests[REMEMBERED][PAYLOAD_BYTES];
	uint32_t sent;
	struct packet packet;
	uint32_t elements;
	struct switchml_thread_stats stats;
	bool written[MAX_ELEMENTS];
};

static struct packet *
allocate(void *context)
{
	struct rig *rig = context;

	rig->packet = (struct packet){.data = rig->requests[rig->sent % REMEMBERED]};
	return &rig->packet;
}

static void
send_request(void *context, struct packet *packet)
{
	((struct rig *)context)->sent++;
}

static bool
read_input(void *context, uint64_t first, uint32_t count, void *out)
{
	REQUIRE(first + count <= ((struct rig *)context)->elements);
	memset(out, 0x3f, count * sizeof(int32_t));
	return true;
}

static void
write_output(void *context, uint64_t first, uint32_t count, void *values)
{
	struct rig *rig = context;

	REQUIRE(first + count <= rig->elements &&
		memchr(&rig->written[first], true, count) == NULL);
	memset(&rig->written[first], true, count);
}

static int
answer(struct rig *rig, struct switchml_worker *worker, const struct switchml_shape *shape,
       struct input *input, uint64_t now_ns)
{
	struct packet reply = {.bytes = PAYLOAD_BYTES};
	uint32_t damage = take_below(input, 8);
	struct error error;
	int status;

	if (damage == 1) {
		reply.bytes = take_below(input, PAYLOAD_BYTES);
	}
	reply.data = exact_copy(rig->requests[take_below(input, REMEMBERED)], reply.bytes);
	if (damage == 2 || damage == 3) {
		take_scribble(input, reply.data,
			      damage == 2 ? sizeof(struct switchml_header) : reply.bytes);
	}
	switchml_probe_check(shape, 0, &reply);
	status = switchml_worker_receive(worker, &reply, now_ns, &error);
	free(reply.data);
	return status;
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	struct input input = {data, bytes};
	struct rig rig = {0};
	struct switchml_shape shape = {2, 1, 1 + take_below(&input, 6), SWITCHML_SMALL_ELEMENTS};
	struct switchml_worker_io io = {&rig, allocate, send_request, read_input, write_output};
	struct switchml_worker *worker = switchml_worker_create(&shape, 0, &io, &rig.stats);
	uint64_t now_ns = 1;

	switchml_probe_write(&shape, 0, allocate(&rig));
	rig.sent++;
	do {
		if (switchml_worker_finished(worker)) {
			REQUIRE(memchr(rig.written, false, rig.elements) == NULL);
			memset(rig.written, false, sizeof(rig.written));
			rig.elements = take_below(&input, MAX_ELEMENTS);
			switchml_worker_start(worker, rig.elements,
					      take_below(&input, 2) ? SWITCHML_FLOAT32
								    : SWITCHML_INT32);
		}
		now_ns += take_below(&input, 16) * NS_PER_MS;
		switchml_worker_poll(worker, now_ns);
	} while (input.bytes > 0 && answer(&rig, worker, &shape, &input, now_ns) == 0);
	free(worker);
	return 0;
}
