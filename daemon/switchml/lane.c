/* SPDX-License-Identifier: Apache-2.0 */
#include "switchml/lane.h"

#include "proto/engine/fault.h"
#include "util/alloc.h"
#include "util/text.h"
#include "util/util.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define JOIN_PROBE_PERIOD_NS (10 * NS_PER_MS)
#define JOB_PROBE_PERIOD_NS (50 * NS_PER_MS)
#define NO_PACKET_RETRY_NS NS_PER_MS
#define ELEMENT_BYTES sizeof(int32_t)

struct switch_thread {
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

static struct packet *
allocate_packet(void *context)
{
	struct switch_thread *self = context;
	const struct lane_io *io = &self->lane->set.io;
	struct packet *packet = self->lane->halted ? NULL : io->alloc(io->context);

	if (packet == NULL)
		self->retry_ns = self->lane->set.now_ns + NO_PACKET_RETRY_NS;
	return packet;
}

static void
send_packet(void *context, struct packet *packet)
{
	struct switch_thread *self = context;
	const struct lane_io *io = &self->lane->set.io;

	io->send(io->context, NODE_SWITCH, 0, packet, false);
	counter_add(&self->stats->tx_packets, 1);
}

/*
 * Stores each local rank's address of the bytes from start on, and returns how many lie before both
 * end and the next mark. 0 if a rank is at fault.
 */
static uint32_t
locate(struct switch_thread *self, enum side side, uint64_t start, uint64_t end)
{
	struct lane *lane = self->lane;
	const struct op *op = lane_op(lane, self->op);
	uint8_t **addresses = side == SIDE_IN ? lane->inputs : lane->outputs;
	uint32_t mark_bytes = group_mark_bytes(lane->layout);
	uint32_t bytes = (uint32_t)MIN(end - start, mark_bytes - start % mark_bytes);

	for (uint32_t i = 0; i < lane->local_count; i++) {
		addresses[i] =
			lane_rank_bytes(&lane->locals[i], &op->postings[i], side, 0, start, bytes);
		if (addresses[i] == NULL) {
			lane_fail_invalid(lane, &lane->locals[i]);
			return 0;
		}
	}
	return bytes;
}

static bool
read_input(void *context, uint64_t first, uint32_t count, void *out)
{
	struct switch_thread *self = context;
	struct lane *lane = self->lane;
	struct op *op = lane_op(lane, self->op);
	const struct reduce_format format = {.dtype = op->call.dtype, .reduction = REDUCTION_SUM};
	uint64_t start = first * ELEMENT_BYTES;
	uint64_t end = start + count * ELEMENT_BYTES;

	for (uint32_t i = 0; i < lane->local_count; i++)
		if (!posting_ready(&op->postings[i], end, group_mark_bytes(lane->layout)))
			return false;
	for (uint64_t at = start, bytes; at < end; at += bytes) {
		bytes = locate(self, SIDE_IN, at, end);
		if (bytes == 0)
			return false;
		reduce_ranks(&format, (const void *const *)lane->inputs, lane->local_count,
			     (uint8_t *)out + (at - start), bytes / ELEMENT_BYTES);
	}
	return true;
}

static void
write_output(void *context, uint64_t first, uint32_t count, void *values)
{
	struct switch_thread *self = context;
	struct lane *lane = self->lane;
	const struct call *call = &lane_op(lane, self->op)->call;
	uint16_t ranks = (uint16_t)(lane->layout->size + self->setup->stock_workers);
	uint64_t start = first * ELEMENT_BYTES;
	uint64_t end = start + count * ELEMENT_BYTES;

	if (call->reduction == REDUCTION_AVG)
		reduce_hosts(&(struct reduce_format){call->dtype, REDUCTION_AVG, false},
			     (const void *[]){values}, &ranks, 1, values, count);
	for (uint64_t at = start, bytes; at < end; at += bytes) {
		bytes = locate(self, SIDE_OUT, at, end);
		if (bytes == 0)
			return;
		for (uint32_t i = 0; i < lane->local_count; i++)
			memcpy(lane->outputs[i], (uint8_t *)values + (at - start), bytes);
	}
	self->moved = true;
}

static struct switch_thread *
thread_create(struct lane *lane)
{
	struct switchml_setup *setup =
		CONTAINER_OF(lane->setup.with_switch, struct switchml_setup, base);
	struct switchml_worker_io io = {NULL, allocate_packet, send_packet, read_input,
					write_output};
	struct switch_thread *self;

	if (lane->setup.index >= setup->shape.threads)
		return NULL;
	io.context = self = must_alloc(1, sizeof(*self));
	*self = (struct switch_thread){
		.lane = lane,
		.setup = setup,
		.stats = &setup->threads[lane->setup.index],
		.op = lane->setup.first_op,
		.heard_ns = lane->set.now_ns,
		.retry_ns = NEVER,
	};
	self->worker = switchml_worker_create(&setup->shape, lane->setup.index, &io, self->stats);
	return self;
}

static void
thread_destroy(struct switch_thread *self)
{
	free(self->worker);
	free(self);
}

static bool
thread_takes(const struct call *call)
{
	return call->collective == COLLECTIVE_ALLREDUCE && call->wire == WIRE_NATIVE &&
	       (call->dtype == DTYPE_F32 || call->dtype == DTYPE_I32) &&
	       (call->reduction == REDUCTION_SUM || call->reduction == REDUCTION_AVG);
}

static bool
thread_receive(struct switch_thread *self, const struct packet *packet)
{
	struct lane *lane = self->lane;
	enum switchml_probe answer;
	struct error error;

	if (packet->source_ip != self->setup->ip)
		return false;
	answer = switchml_probe_check(&self->setup->shape, lane->setup.index, packet);
	counter_add(&self->stats->rx_packets, 1);
	if (answer == SWITCHML_PROBE_UNANSWERED) {
		if (switchml_worker_receive(self->worker, packet, self->lane->set.now_ns, &error) !=
		    0)
			lane_fail(lane, FAULT_FINAL, error.code, "%s", error.text);
		return true;
	}
	if (answer == SWITCHML_PROBE_RIGHT)
		self->heard_ns = self->lane->set.now_ns;
	if (self->stats->probe == SWITCHML_PROBE_UNANSWERED)
		self->stats->probe = answer;
	return true;
}

static bool
thread_poll(struct switch_thread *self)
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
				switchml_worker_poll(self->worker, self->lane->set.now_ns);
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

static uint64_t
thread_position(const struct switch_thread *self)
{
	uint64_t bytes =
		self->started ? switchml_worker_undelivered(self->worker) * ELEMENT_BYTES : 0;

	return ipc_position(self->op, (uint32_t)(bytes / group_mark_bytes(self->lane->layout)));
}

static uint64_t
probe_deadline(const struct switch_thread *self)
{
	uint64_t waiting_since_ns = switchml_worker_waiting_since(self->worker);

	if (self->stats->probe == SWITCHML_PROBE_UNANSWERED)
		return self->probed_ns + JOIN_PROBE_PERIOD_NS;
	if (waiting_since_ns == NEVER || self->setup->stock_workers > 0)
		return NEVER;
	return MAX(waiting_since_ns, self->probed_ns) + JOB_PROBE_PERIOD_NS;
}

static uint64_t
thread_deadline(const struct switch_thread *self)
{
	uint64_t worker_ns =
		self->retry_ns != NEVER ? self->retry_ns : switchml_worker_deadline(self->worker);

	return MIN(worker_ns, probe_deadline(self));
}

/* Sends the next probe, unless the switch has been silent for too long. */
static void
probe(struct switch_thread *self)
{
	struct lane *lane = self->lane;
	bool joining = self->stats->probe == SWITCHML_PROBE_UNANSWERED;
	uint64_t waiting_ns = joining ? 0 : switchml_worker_waiting_since(self->worker);
	uint64_t silent_ns = lane->set.now_ns - MAX(waiting_ns, self->heard_ns);
	char host[NODE_TEXT_BYTES], ip[IP_TEXT_BYTES];
	struct packet *packet;

	self->probed_ns = lane->set.now_ns;
	if (self->setup->ip == 0) {
		self->heard_ns = lane->set.now_ns;
	} else if (self->setup->stock_workers > 0) {
		self->stats->probe = SWITCHML_PROBE_RIGHT; /* a probe would wait for them forever */
	} else if (silent_ns >= lane->setup.path_timeout_ns && joining) {
		self->stats->probe = SWITCHML_PROBE_TIMED_OUT;
	} else if (silent_ns >= lane->setup.path_timeout_ns) {
		lane_fail(lane, FAULT_FINAL, -EHOSTUNREACH,
			  "The SwitchML switch at %s gave %s no answer for %.1f s. It is down, or "
			  "another job has taken it over. Join again; SML_SWITCHML=off does "
			  "without it.",
			  text_of_ip(self->setup->ip, ip),
			  group_describe_node(lane->layout, lane->layout->self, host),
			  (double)silent_ns / NS_PER_S);
	} else if ((packet = allocate_packet(self)) != NULL) {
		switchml_probe_write(&self->setup->shape, lane->setup.index, packet);
		send_packet(self, packet);
	}
}

static void
thread_expire(struct switch_thread *self)
{
	if (self->lane->set.now_ns >= probe_deadline(self))
		probe(self);
	self->retry_ns = NEVER;
	if (!self->lane->halted)
		switchml_worker_poll(self->worker, self->lane->set.now_ns);
}

const struct switch_ops switchml_ops = {
	.takes = thread_takes,
	.create = thread_create,
	.destroy = thread_destroy,
	.receive = thread_receive,
	.poll = thread_poll,
	.position = thread_position,
	.deadline = thread_deadline,
	.expire = thread_expire,
};
