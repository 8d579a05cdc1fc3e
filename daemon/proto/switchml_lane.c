/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/switchml_lane.h"

#include "core/text.h"
#include "core/util.h"
#include "ipc/units.h"
#include "proto/lane_state.h"
#include "proto/switchml_probe.h"
#include "proto/switchml_worker.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define JOIN_PROBE_PERIOD_NS (10 * NS_PER_MS)
#define JOB_PROBE_PERIOD_NS (50 * NS_PER_MS)
#define NO_PACKET_RETRY_NS NS_PER_MS
#define ELEMENT_BYTES sizeof(int32_t)

struct switchml_lane {
	struct lane *lane;
	struct switchml_setup *setup;
	struct switchml_thread_stats *stats;
	struct switchml_worker *worker;
	uint32_t op;  /* the first collective that this thread has not finished with */
	bool started; /* it is the worker's job */
	bool moved;   /* since the last poll */
	uint64_t probed_ns;
	uint64_t heard_ns; /* the last answer to a probe; at first, when probing began */
	uint64_t retry_ns; /* when to ask for a packet again, or NEVER */
};

static uint64_t
now_ns(const struct switchml_lane *self)
{
	return self->lane->set.now_ns;
}

static struct packet *
allocate_packet(void *context)
{
	struct switchml_lane *self = context;
	const struct lane_io *io = &self->lane->set.io;
	struct packet *packet = self->lane->halted ? NULL : io->alloc(io->context);

	if (packet == NULL)
		self->retry_ns = now_ns(self) + NO_PACKET_RETRY_NS;
	return packet;
}

static void
send_packet(void *context, struct packet *packet)
{
	struct switchml_lane *self = context;
	const struct lane_io *io = &self->lane->set.io;

	io->send(io->context, NODE_SWITCH, 0, packet, false);
	counter_add(&self->stats->tx_packets, 1);
}

/*
 * Stores each local rank's address of the bytes from start on, and returns how many lie before both
 * end and the next mark. 0 if a rank is at fault.
 */
static uint32_t
locate(struct switchml_lane *self, enum side side, uint64_t start, uint64_t end)
{
	struct lane *lane = self->lane;
	const struct op *op = lane_op(lane, self->op);
	uint8_t **addresses = side == SIDE_IN ? lane->inputs : lane->outputs;
	uint32_t mark_bytes = group_mark_bytes(lane->layout);
	uint32_t bytes = (uint32_t)MIN(end - start, mark_bytes - start % mark_bytes);

	for (uint32_t i = 0; i < lane->member_count; i++) {
		addresses[i] =
			member_bytes(&lane->members[i], &op->postings[i], side, 0, start, bytes);
		if (addresses[i] == NULL) {
			lane_fail_offence(lane, &lane->members[i]);
			return 0;
		}
	}
	return bytes;
}

static bool
read_input(void *context, uint64_t first, uint32_t count, void *out)
{
	struct switchml_lane *self = context;
	struct lane *lane = self->lane;
	struct op *op = lane_op(lane, self->op);
	const struct reduce_format format = {.dtype = op->call.dtype, .reduction = REDUCTION_SUM};
	uint64_t start = first * ELEMENT_BYTES;
	uint64_t end = start + count * ELEMENT_BYTES;

	for (uint32_t i = 0; i < lane->member_count; i++)
		if (!posting_ready(&op->postings[i], end, group_mark_bytes(lane->layout)))
			return false;
	for (uint64_t at = start, bytes; at < end; at += bytes) {
		bytes = locate(self, SIDE_IN, at, end);
		if (bytes == 0)
			return false;
		reduce_ranks(&format, (const void *const *)lane->inputs, lane->member_count,
			     (uint8_t *)out + (at - start), bytes / ELEMENT_BYTES);
	}
	return true;
}

static void
divide(enum dtype dtype, void *values, uint32_t count, int32_t ranks)
{
	float *reals = values;
	int32_t *integers = values;

	for (uint32_t i = 0; dtype == DTYPE_F32 && i < count; i++)
		reals[i] /= (float)ranks;
	for (uint32_t i = 0; dtype == DTYPE_I32 && i < count; i++)
		integers[i] /= ranks;
}

static void
write_output(void *context, uint64_t first, uint32_t count, void *values)
{
	struct switchml_lane *self = context;
	struct lane *lane = self->lane;
	const struct call *call = &lane_op(lane, self->op)->call;
	uint64_t start = first * ELEMENT_BYTES;
	uint64_t end = start + count * ELEMENT_BYTES;

	if (call->reduction == REDUCTION_AVG)
		divide(call->dtype, values, count,
		       (int32_t)(lane->layout->size + self->setup->stock_workers));
	for (uint64_t at = start, bytes; at < end; at += bytes) {
		bytes = locate(self, SIDE_OUT, at, end);
		if (bytes == 0)
			return;
		for (uint32_t i = 0; i < lane->member_count; i++)
			memcpy(lane->outputs[i], (uint8_t *)values + (at - start), bytes);
	}
	self->moved = true;
}

bool
switchml_lane_create(struct lane *lane)
{
	struct switchml_setup *setup = lane->setup.switchml;
	struct switchml_worker_io io = {NULL, allocate_packet, send_packet, read_input,
					write_output};
	struct switchml_lane *self;

	if (setup == NULL || lane->setup.index >= setup->shape.threads)
		return true;
	io.context = lane->switchml = self = malloc(sizeof(*self));
	if (self == NULL)
		return false;
	*self = (struct switchml_lane){
		.lane = lane,
		.setup = setup,
		.stats = &setup->threads[lane->setup.index],
		.op = lane->setup.first_op,
		.heard_ns = lane->set.now_ns,
		.retry_ns = NEVER,
	};
	self->worker = switchml_worker_create(&setup->shape, lane->setup.index, &io, self->stats);
	return self->worker != NULL;
}

void
switchml_lane_destroy(struct switchml_lane *self)
{
	if (self != NULL)
		switchml_worker_destroy(self->worker);
	free(self);
}

bool
switchml_lane_takes(const struct lane *lane, const struct call *call)
{
	return lane->setup.switchml != NULL && call->collective == COLLECTIVE_ALLREDUCE &&
	       !call->bf16_wire && (call->dtype == DTYPE_F32 || call->dtype == DTYPE_I32) &&
	       (call->reduction == REDUCTION_SUM || call->reduction == REDUCTION_AVG);
}

static bool
is_proving(const struct switchml_lane *self)
{
	return self->stats->proof == SWITCHML_PROOF_PENDING;
}

void
switchml_lane_receive(struct switchml_lane *self, const struct packet *packet)
{
	struct lane *lane = self->lane;
	enum switchml_probe_verdict verdict =
		switchml_probe_judge(&self->setup->shape, lane->setup.index, packet);
	struct error error;

	counter_add(&self->stats->rx_packets, 1);
	if (verdict == SWITCHML_PROBE_UNRELATED) {
		if (switchml_worker_receive(self->worker, packet, now_ns(self), &error) != 0)
			lane_fail(lane, FAULT_FINAL, error.code, "%s", error.text);
		return;
	}
	if (verdict == SWITCHML_PROBE_RIGHT)
		self->heard_ns = now_ns(self);
	if (is_proving(self))
		self->stats->proof = verdict == SWITCHML_PROBE_RIGHT ? SWITCHML_PROOF_GIVEN
								     : SWITCHML_PROOF_WRONG;
}

bool
switchml_lane_poll(struct switchml_lane *self)
{
	struct lane *lane = self->lane;
	bool moved;

	self->retry_ns = NEVER;
	for (; self->op != lane->admitted && !lane->halted; self->op++) {
		const struct op *op = lane_op(lane, self->op);

		if (op->on_switch) {
			if (!self->started)
				switchml_worker_start(self->worker, op->call.count,
						      op->call.dtype == DTYPE_F32 ? SWITCHML_FLOAT32
										  : SWITCHML_INT32);
			self->moved |= !self->started;
			self->started = !switchml_worker_finished(self->worker);
			if (self->started) {
				switchml_worker_poll(self->worker, now_ns(self));
				break;
			}
		}
		counter_add(op->on_switch ? &self->stats->operations
					  : &self->stats->host_operations,
			    1);
		self->moved = true;
	}
	moved = self->moved;
	self->moved = false;
	return moved;
}

uint64_t
switchml_lane_position(const struct switchml_lane *self)
{
	uint64_t bytes =
		self->started ? switchml_worker_undelivered(self->worker) * ELEMENT_BYTES : 0;

	return ipc_position(self->op, (uint32_t)(bytes / group_mark_bytes(self->lane->layout)));
}

static uint64_t
probe_deadline(const struct switchml_lane *self)
{
	uint64_t waiting_since_ns = switchml_worker_waiting_since(self->worker);

	if (is_proving(self))
		return self->probed_ns + JOIN_PROBE_PERIOD_NS;
	if (waiting_since_ns == NEVER || self->setup->stock_workers > 0)
		return NEVER;
	return MAX(waiting_since_ns, self->probed_ns) + JOB_PROBE_PERIOD_NS;
}

uint64_t
switchml_lane_deadline(const struct switchml_lane *self)
{
	uint64_t worker_ns =
		self->retry_ns != NEVER ? self->retry_ns : switchml_worker_deadline(self->worker);

	return MIN(worker_ns, probe_deadline(self));
}

static void
send_probe(struct switchml_lane *self)
{
	struct packet *packet = allocate_packet(self);

	if (packet != NULL) {
		switchml_probe_write(&self->setup->shape, self->lane->setup.index, packet);
		send_packet(self, packet);
	}
}

static void
probe_at_join(struct switchml_lane *self)
{
	if (self->setup->ip == 0)
		self->heard_ns = now_ns(self);
	else if (self->setup->stock_workers > 0)
		self->stats->proof = SWITCHML_PROOF_GIVEN; /* a probe would wait for them forever */
	else if (now_ns(self) - self->heard_ns >= self->lane->setup.path_timeout_ns)
		self->stats->proof = SWITCHML_PROOF_SILENT;
	else
		send_probe(self);
}

static void
probe_in_job(struct switchml_lane *self)
{
	struct lane *lane = self->lane;
	uint64_t silent_ns =
		now_ns(self) - MAX(switchml_worker_waiting_since(self->worker), self->heard_ns);
	char host[NODE_TEXT_BYTES];
	char ip[IP_TEXT_BYTES];

	if (silent_ns < lane->setup.path_timeout_ns) {
		send_probe(self);
		return;
	}
	text_of_ip(self->setup->ip, ip);
	lane_fail(lane, FAULT_FINAL, -EHOSTUNREACH,
		  "The SwitchML switch at %s gave %s no answer for %.1f s. It is down, or another "
		  "job "
		  "has taken it over. Join again; SML_SWITCHML=off does without it.",
		  ip, group_describe_node(lane->layout, lane->layout->self, host),
		  (double)silent_ns / NS_PER_S);
}

void
switchml_lane_expire(struct switchml_lane *self)
{
	if (now_ns(self) >= probe_deadline(self)) {
		self->probed_ns = now_ns(self);
		if (!is_proving(self))
			probe_in_job(self);
		else
			probe_at_join(self);
	}
	self->retry_ns = NEVER;
	if (!self->lane->halted)
		switchml_worker_poll(self->worker, now_ns(self));
}
