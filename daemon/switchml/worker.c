/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Packet p of a slice uses slot (p + shift) mod W and waits for that slot's last result, so each
 * slot has one request out at most. An int32 packet p holds block p. A float32 packet p holds the
 * exponent of block p and the values of block p - lag, scaled by the exponent in result p - lag.
 *
 * A request is resent once a later one has been answered, or after silence. Round trips are no
 * guide, because each includes the slowest worker's lateness and timeouts.
 */
#include "switchml/worker.h"

#include "switchml/quantize.h"
#include "switchml/wire.h"
#include "util/alloc.h"
#include "util/util.h"

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/queue.h>

#define RESEND_MIN_NS (4 * NS_PER_MS)
#define RESEND_MAX_NS (500 * NS_PER_MS)
#define SILENCE_PER_RESEND_NS (500 * NS_PER_US)

enum slot_state { SLOT_IDLE, SLOT_QUEUED, SLOT_BUILT, SLOT_SENT };

struct slot {
	TAILQ_ENTRY(slot) link; /* in unsent or unanswered, unless idle */
	enum slot_state state;
	uint64_t packet; /* all of this slot's earlier packets have been answered */
	uint64_t first_sent_ns;
	uint64_t sent_ns;
	struct switchml_header last_sent[2];  /* for each set; kind 0: never used */
	float scale;			      /* of the block whose exponent came back here */
	float block[SWITCHML_LARGE_ELEMENTS]; /* waits for that scale */
	struct switchml_header header;
	uint8_t values[SWITCHML_LARGE_ELEMENTS * sizeof(int32_t)];
};

TAILQ_HEAD(slot_queue, slot);

struct slice {
	enum switchml_type type;
	uint8_t job;
	uint64_t job_elements;
	uint64_t first;
	uint64_t elements;
	uint64_t blocks;
	uint64_t lag;
	uint64_t packets;
	uint64_t oldest; /* the first packet without a result */
	uint32_t shift;
};

struct switchml_worker {
	struct switchml_shape shape;
	struct switchml_worker_io io;
	struct switchml_thread_stats *stats;
	uint32_t thread;
	uint32_t first_slot;
	uint8_t next_job;
	uint32_t next_shift;
	struct slice slice;
	struct slot_queue unsent;
	struct slot_queue unanswered; /* by time of sending */
	uint64_t waiting_since_ns;
	uint64_t overtaken_ns;	/* requests sent before this should have been answered */
	uint64_t silence_ns;	/* a silence this long causes resends, and then doubles */
	uint64_t backed_off_ns; /* when silence_ns last doubled */
	struct slot slots[];
};

static struct slot *
slot_of(struct switchml_worker *worker, uint64_t packet)
{
	return &worker->slots[(packet + worker->slice.shift) % worker->shape.window];
}

static bool
is_answered(struct switchml_worker *worker, uint64_t packet)
{
	return slot_of(worker, packet)->packet > packet;
}

static uint16_t
pool_index(const struct switchml_worker *worker, uint64_t packet)
{
	uint32_t window = worker->shape.window;
	uint32_t turn = (packet + worker->slice.shift) % (2 * (uint64_t)window);

	if (turn < window)
		return worker->first_slot + turn;
	return (worker->first_slot + turn - window) | SWITCHML_POOL_SET;
}

static uint32_t
set_of(const struct switchml_header *header)
{
	return (be16toh(header->pool_be) & SWITCHML_POOL_SET) != 0;
}

static uint32_t
block_elements(const struct switchml_worker *worker, uint64_t block)
{
	uint32_t full = worker->shape.packet_elements;

	return MIN(full, worker->slice.elements - block * full);
}

static uint64_t
block_first(const struct switchml_worker *worker, uint64_t block)
{
	return worker->slice.first + block * worker->shape.packet_elements;
}

struct switchml_worker *
switchml_worker_create(const struct switchml_shape *shape, uint32_t thread,
		       const struct switchml_worker_io *io, struct switchml_thread_stats *stats)
{
	struct switchml_worker *worker =
		must_alloc(1, sizeof(*worker) + shape->window * sizeof(struct slot));

	worker->shape = *shape;
	worker->io = *io;
	worker->stats = stats;
	worker->thread = thread;
	worker->first_slot = switchml_first_slot(shape, thread);
	worker->silence_ns = RESEND_MIN_NS;
	TAILQ_INIT(&worker->unsent);
	TAILQ_INIT(&worker->unanswered);
	return worker;
}

static void
assign_packet(struct switchml_worker *worker, struct slot *slot, uint64_t packet)
{
	slot->packet = packet;
	slot->state = packet < worker->slice.packets ? SLOT_QUEUED : SLOT_IDLE;
	if (slot->state == SLOT_QUEUED)
		TAILQ_INSERT_TAIL(&worker->unsent, slot, link);
}

void
switchml_worker_start(struct switchml_worker *worker, uint64_t elements, enum switchml_type type)
{
	const struct switchml_shape *shape = &worker->shape;
	uint64_t share = elements / shape->threads;
	uint64_t longer = elements % shape->threads;
	struct slice slice = {
		.type = type,
		.job = worker->next_job++,
		.job_elements = elements,
		.first = worker->thread * share + MIN(worker->thread, longer),
		.elements = share + (worker->thread < longer),
		.shift = worker->next_shift,
	};

	assert(switchml_worker_finished(worker));
	slice.blocks = howmany(slice.elements, shape->packet_elements);
	slice.lag = type == SWITCHML_FLOAT32 ? MIN(shape->window, slice.blocks) : 0;
	slice.packets = slice.blocks + slice.lag;
	worker->next_shift = (slice.shift + slice.packets) % (2 * (uint64_t)shape->window);
	worker->slice = slice;
	for (uint64_t packet = 0; packet < MIN(shape->window, slice.packets); packet++)
		assign_packet(worker, slot_of(worker, packet), packet);
}

/* False while its input or its scale is missing. */
static bool
build_request(struct switchml_worker *worker, struct slot *slot)
{
	const struct slice *slice = &worker->slice;
	uint32_t count = worker->shape.packet_elements;
	uint64_t packet = slot->packet;
	bool has_input = packet < slice->blocks;
	uint32_t used = has_input ? block_elements(worker, packet) : 0;
	float input[SWITCHML_LARGE_ELEMENTS];

	if (slice->lag > 0 && packet >= slice->lag && !is_answered(worker, packet - slice->lag))
		return false;
	if (has_input &&
	    !worker->io.read(worker->io.context, block_first(worker, packet), used, input))
		return false;
	memset(input + used, 0, (count - used) * sizeof(*input));
	slot->header = (struct switchml_header){
		.kind = SWITCHML_KIND_TYPE | switchml_size_code(count),
		.job = slice->job,
		.packet_le = htole32((uint32_t)packet),
		.pool_be = htobe16(pool_index(worker, packet)),
	};
	if (slice->type == SWITCHML_INT32) {
		switchml_swap(input, count, slot->values);
	} else {
		uint64_t block = packet - slice->lag;

		if (packet >= slice->lag)
			switchml_quantize(slot_of(worker, block)->block, count,
					  block_elements(worker, block),
					  slot_of(worker, block)->scale, slot->values);
		else
			memset(slot->values, 0, count * sizeof(int32_t));
		if (has_input) {
			slot->header.exponents[0] = switchml_exponent(input, count);
			memcpy(slot->block, input, count * sizeof(*input));
		}
	}
	slot->state = SLOT_BUILT;
	return true;
}

/* Moves the slot from the queue that it is in to the end of the unanswered ones. */
static bool
transmit(struct switchml_worker *worker, struct slot *slot, uint64_t now_ns)
{
	struct slot_queue *queue = slot->state == SLOT_SENT ? &worker->unanswered : &worker->unsent;
	struct packet *packet = worker->io.allocate(worker->io.context);

	if (packet == NULL)
		return false;
	packet->bytes = switchml_payload_bytes(worker->shape.packet_elements);
	memcpy(mempcpy(packet->data, &slot->header, sizeof(slot->header)), slot->values,
	       packet->bytes - sizeof(slot->header));
	worker->io.send(worker->io.context, packet);
	if (TAILQ_EMPTY(&worker->unanswered))
		worker->waiting_since_ns = now_ns;
	TAILQ_REMOVE(queue, slot, link);
	TAILQ_INSERT_TAIL(&worker->unanswered, slot, link);
	counter_add(&worker->stats->retransmits, slot->state == SLOT_SENT);
	slot->sent_ns = now_ns;
	return true;
}

static bool
oldest_is_overtaken(const struct switchml_worker *worker)
{
	return TAILQ_FIRST(&worker->unanswered)->sent_ns < worker->overtaken_ns;
}

static void
resend_overdue(struct switchml_worker *worker, uint64_t now_ns)
{
	/* A short silence may be just a queue, which a whole window of resends would lengthen. */
	uint64_t budget = worker->silence_ns / SILENCE_PER_RESEND_NS;

	while (switchml_worker_deadline(worker) <= now_ns && oldest_is_overtaken(worker))
		if (!transmit(worker, TAILQ_FIRST(&worker->unanswered), now_ns))
			return;
	if (switchml_worker_deadline(worker) > now_ns)
		return;
	for (; budget > 0 && TAILQ_FIRST(&worker->unanswered)->sent_ns < now_ns; budget--)
		if (!transmit(worker, TAILQ_FIRST(&worker->unanswered), now_ns))
			return;
	worker->silence_ns = MIN(2 * worker->silence_ns, RESEND_MAX_NS);
	worker->backed_off_ns = now_ns;
}

void
switchml_worker_poll(struct switchml_worker *worker, uint64_t now_ns)
{
	struct slot *next;

	resend_overdue(worker, now_ns);
	for (struct slot *slot = TAILQ_FIRST(&worker->unsent); slot != NULL; slot = next) {
		next = TAILQ_NEXT(slot, link);
		if (slot->state == SLOT_QUEUED && !build_request(worker, slot))
			continue;
		if (!transmit(worker, slot, now_ns))
			break;
		slot->state = SLOT_SENT;
		slot->first_sent_ns = now_ns;
		slot->last_sent[set_of(&slot->header)] = slot->header;
	}
}

static void
deliver_block(struct switchml_worker *worker, uint64_t block, const void *sums)
{
	uint32_t count = worker->shape.packet_elements;
	float output[SWITCHML_LARGE_ELEMENTS]; /* or as many int32_t */

	if (worker->slice.type == SWITCHML_INT32) {
		switchml_swap(sums, count, output);
	} else {
		float scale = slot_of(worker, block)->scale;

		switchml_dequantize(sums, count, scale, output);
		counter_add(&worker->stats->nan_blocks, scale == 0);
	}
	worker->io.write(worker->io.context, block_first(worker, block),
			 block_elements(worker, block), output);
}

static int
inconsistent(struct error *error, const struct switchml_header *reply, const char *what)
{
	return error_set(error, -EPROTO,
			 "The SwitchML switch's result for job %u, packet %u, slot %u %s. Give all "
			 "workers the same SwitchML settings and the same calls, and stock workers "
			 "a timeout longer than the run.",
			 reply->job, le32toh(reply->packet_le),
			 be16toh(reply->pool_be) & SWITCHML_POOL_SLOT_MASK, what);
}

static int
accept_result(struct switchml_worker *worker, struct slot *slot,
	      const struct switchml_header *reply, uint64_t now_ns, struct error *error)
{
	struct slice *slice = &worker->slice;
	bool has_exponent = slice->type == SWITCHML_FLOAT32 && slot->packet < slice->blocks;

	if (has_exponent && reply->exponents[0] < slot->header.exponents[0])
		return inconsistent(error, reply, "has a smaller exponent than this host sent");
	if (slot->packet >= slice->lag)
		deliver_block(worker, slot->packet - slice->lag, reply + 1);
	if (has_exponent)
		slot->scale = switchml_scale(reply->exponents[0], worker->shape.workers);
	worker->overtaken_ns = MAX(worker->overtaken_ns, slot->first_sent_ns);
	worker->silence_ns = RESEND_MIN_NS;
	worker->waiting_since_ns = now_ns;
	TAILQ_REMOVE(&worker->unanswered, slot, link);
	assign_packet(worker, slot, slot->packet + worker->shape.window);
	while (slice->oldest < slice->packets && is_answered(worker, slice->oldest))
		slice->oldest++;
	return 0;
}

int
switchml_worker_receive(struct switchml_worker *worker, const struct packet *packet,
			uint64_t now_ns, struct error *error)
{
	const struct switchml_header *reply = (const struct switchml_header *)packet->data;
	const struct switchml_shape *shape = &worker->shape;
	struct slot *slot = NULL;

	if (packet->bytes == switchml_payload_bytes(shape->packet_elements)) {
		uint32_t index =
			(be16toh(reply->pool_be) & SWITCHML_POOL_SLOT_MASK) - worker->first_slot;

		slot = index < shape->window ? &worker->slots[index] : NULL;
	}
	/* A reply that this session never asked for comes from an earlier session. */
	if (slot != NULL && slot->last_sent[set_of(reply)].kind != 0) {
		const struct switchml_header *request = &slot->last_sent[set_of(reply)];

		if (reply->job != request->job || reply->packet_le != request->packet_le)
			return inconsistent(error, reply,
					    "does not answer what this host sent there");
		if (slot->state == SLOT_SENT && slot->header.pool_be == reply->pool_be)
			return accept_result(worker, slot, reply, now_ns, error);
	}
	counter_add(&worker->stats->rx_ignored, 1);
	return 0;
}

uint64_t
switchml_worker_deadline(const struct switchml_worker *worker)
{
	const struct slot *oldest = TAILQ_FIRST(&worker->unanswered);

	if (oldest == NULL)
		return NEVER;
	if (oldest_is_overtaken(worker))
		return oldest->sent_ns + RESEND_MIN_NS;
	return MAX(worker->backed_off_ns, worker->waiting_since_ns) + worker->silence_ns;
}

bool
switchml_worker_finished(const struct switchml_worker *worker)
{
	return worker->slice.oldest == worker->slice.packets;
}

uint64_t
switchml_worker_undelivered(const struct switchml_worker *worker)
{
	const struct slice *slice = &worker->slice;

	if (switchml_worker_finished(worker))
		return slice->job_elements;
	return block_first(worker, MAX(slice->oldest, slice->lag) - slice->lag);
}

uint64_t
switchml_worker_waiting_since(const struct switchml_worker *worker)
{
	return TAILQ_EMPTY(&worker->unanswered) ? NEVER : worker->waiting_since_ns;
}
