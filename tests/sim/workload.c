/* SPDX-License-Identifier: Apache-2.0 */
#include "workload.h"

#include "ipc/messages.h"
#include "ipc/units.h"
#include "proto/link/wire.h"
#include "tests/unit/random.h"
#include "tests/unit/reference.h"
#include "util/alloc.h"
#include "util/util.h"

#include <stdlib.h>
#include <string.h>

/* Enough to go round the ring of operations, and the queue of transfers. */
#define LONG_JOB_OPS (IPC_RING_OPS + 300)
/* Enough to bypass the cache, and for thousands of packets to overtake a stray one. */
#define HUGE_BUFFER_BYTES (16 * MIB)
#define STRIPED_BYTES (256 * KIB) /* from here on, every lane moves a share of a message */
#define OWN_TAGS 10000 /* a sender's own tags start here, and the tags of runs at twice this */
#define MAX_LATENESS_MS 12000

struct author {
	struct workload *workload;
	uint64_t *random;
	uint32_t size;
	bool huge;
	uint64_t op_bytes; /* what one operation may move, over all ranks */
	uint32_t allreduce_percent;
};

/* Zeroed. Operations and jobs share their data, so it stays until the process ends. */
static void *
lasting(size_t count, size_t bytes)
{
	static void **all;
	static size_t used;

	all = must_have(reallocarray(all, used + 1, sizeof(*all)));
	return all[used++] = calloc(count, bytes);
}

static bool
is_message(const struct op *op)
{
	return op->call.collective == COLLECTIVE_SEND;
}

/* Floats are of one magnitude and have full fractions, so that the order of additions shows. */
static uint64_t
random_element(uint64_t *random, enum dtype dtype)
{
	uint64_t any = random_next(random);

	switch (dtype) {
	case DTYPE_F32:
		return (any & 0x81ffffff) | 0x3e000000;
	case DTYPE_F64:
		return (any & UINT64_C(0x803fffffffffffff)) | UINT64_C(0x3fc0000000000000);
	case DTYPE_F16:
		return (any & 0x8fff) | 0x3000;
	case DTYPE_BF16:
		return (any & 0x81ff) | 0x3e00;
	default:
		return any;
	}
}

/* Sparse data has runs of zeros, some of them in the same places on every rank. */
static uint8_t *
random_data(const struct author *author, enum dtype dtype, uint64_t bytes, uint32_t zero_percent,
	    uint64_t shared)
{
	uint64_t run_bytes = 3 * (uint64_t)author->workload->layout->block_bytes;
	uint8_t *data = lasting(1, bytes + sizeof(uint64_t));

	for (uint64_t run = 0; run < bytes; run += run_bytes) {
		if (random_chance(&shared, zero_percent) ||
		    random_chance(author->random, zero_percent)) {
			continue;
		}
		for (uint64_t at = run; at < MIN(run + run_bytes, bytes);
		     at += dtype_bytes(dtype)) {
			uint64_t value = random_element(author->random, dtype);

			memcpy(data + at, &value, dtype_bytes(dtype));
		}
	}
	return data;
}

/* The hosts in the order of the sum. */
struct summands {
	uint32_t hosts;
	uint32_t ranks;
	uint16_t ranks_of_host[GROUP_MAX_HOSTS];
	bool ends_rack[GROUP_MAX_HOSTS];
	const void *inputs[IPC_MAX_RANKS];
};

static void
order_summands(const struct group_layout *layout, const struct op *op, struct summands *summands)
{
	bool placed[GROUP_MAX_HOSTS] = {0};

	for (uint32_t first = 0; first < layout->hosts; first++) {
		for (uint32_t host = first; host < layout->hosts; host++) {
			if (placed[host] ||
			    (layout->sums_in_racks &&
			     strcmp(layout->node[host].rack, layout->node[first].rack) != 0)) {
				continue;
			}
			placed[host] = true;
			summands->ranks_of_host[summands->hosts++] = layout->ranks_of_host[host];
			for (uint32_t i = 0; i < layout->ranks_of_host[host]; i++) {
				summands->inputs[summands->ranks++] =
					op->inputs[group_rank_at(layout, host, i)];
			}
		}
		summands->ends_rack[summands->hosts - 1] = true;
	}
}

static void
reduce_inputs(const struct author *author, struct op *op)
{
	const struct group_layout *layout = author->workload->layout;
	struct reduce_format format = {op->call.dtype, op->call.reduction, op->call.wire};
	uint64_t count = op->call.count * call_in_rows(&op->call, 0, author->size);
	struct summands *summands = must_alloc(1, sizeof(*summands));

	order_summands(layout, op, summands);
	op->reduced = lasting(1, count * dtype_bytes(op->call.dtype) + 1);
	/* Row by row, since the int8 wire's runs start afresh in each. */
	for (uint64_t at = 0; at < count * dtype_bytes(op->call.dtype); at += op->row_bytes) {
		reference_reduce_racks(&format, summands->inputs, summands->ranks_of_host,
				       layout->sums_in_racks ? summands->ends_rack : NULL,
				       layout->hosts, op->reduced + at, op->call.count);
		for (uint32_t rank = 0; rank < author->size; rank++) {
			summands->inputs[rank] =
				(const uint8_t *)summands->inputs[rank] + op->row_bytes;
		}
	}
	free(summands);
}

static void
make_data(const struct author *author, struct op *op)
{
	uint32_t zero_percent =
		author->workload->in_step ? 0 : RANDOM_PICK(author->random, 0, 0, 0, 30, 60, 100);
	uint64_t shared = random_next(author->random);
	/* To save memory, each rank's input to a large sum is the one before it, shifted. */
	bool overlaps = author->workload->in_step && op->call.collective == COLLECTIVE_ALLREDUCE;
	uint64_t shifts = (uint64_t)author->size * IPC_CACHE_LINE;

	op->inputs = lasting(author->size, sizeof(*op->inputs));
	for (uint32_t rank = 0; rank < author->size; rank++) {
		uint32_t rows = is_message(op) ? rank == op->sender
					       : call_in_rows(&op->call, rank, author->size);

		if (overlaps && rank > 0) {
			op->inputs[rank] = op->inputs[rank - 1] + IPC_CACHE_LINE;
			continue;
		}
		op->inputs[rank] = random_data(author, op->call.dtype,
					       rows * op->row_bytes + (overlaps ? shifts : 0),
					       zero_percent, shared);
	}
	if (call_reduces(&op->call)) {
		reduce_inputs(author, op);
	}
}

/* Often next to a whole number of blocks. */
static uint64_t
choose_count(const struct author *author, const struct call *call)
{
	uint64_t *random = author->random;
	uint32_t rows =
		MAX(call_in_rows(call, 0, author->size), call_out_rows(call, 0, author->size));
	uint64_t copies = call->collective == COLLECTIVE_SEND ? 2 : author->size * MAX(rows, 1);
	uint64_t most = MAX(author->op_bytes / MAX(copies, 1) / dtype_bytes(call->dtype), 1);
	uint64_t block = author->workload->layout->block_bytes / dtype_bytes(call->dtype);
	uint64_t count = random_between(random, 1, most);

	if (author->huge) {
		return HUGE_BUFFER_BYTES / MAX(rows, 1) / dtype_bytes(call->dtype) + count;
	}
	switch (random_below(random, 8)) {
	case 0:
		return random_below(random, 2);
	case 1:
		return count % 40;
	case 2:
		return count % (3 * block);
	case 3:
	case 4:
		/* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a block holds many elements. */
		return count > block ? count - count % block + random_below(random, 3) - 1 : count;
	default:
		return count;
	}
}

static void
choose_pairs(const struct author *author, struct op *op)
{
	uint32_t empty_percent = RANDOM_PICK(author->random, 0, 30, 90);
	size_t pairs = (size_t)author->size * author->size;

	op->pair_bytes = lasting(MAX(pairs, 1), sizeof(*op->pair_bytes));
	for (size_t pair = 0; pair < pairs; pair++) {
		if (!random_chance(author->random, empty_percent)) {
			op->pair_bytes[pair] = random_between(author->random, 0, op->call.count) *
					       dtype_bytes(op->call.dtype);
		}
	}
	op->call.count = 0;
}

static uint8_t
choose_wire(const struct author *author, const struct call *call)
{
	enum wire last =
		author->workload->layout->features & FEATURE_PACKING ? WIRE_INT8 : WIRE_BF16;
	enum wire wire = random_between(author->random, WIRE_NATIVE, last);

	return call_fits_wire(call, wire) ? wire : WIRE_NATIVE;
}

static void
choose_call(const struct author *author, struct op *op, enum collective collective)
{
	struct call *call = &op->call;
	uint64_t *random = author->random;

	*call = (struct call){.collective = (uint8_t)collective};
	if (collective != COLLECTIVE_BARRIER) {
		call->dtype =
			random_chance(random, 30) ? DTYPE_F32 : random_below(random, DTYPE_COUNT);
		call->count = choose_count(author, call);
	}
	if (call_reduces(call)) {
		call->reduction = random_chance(random, 50)
					  ? RANDOM_PICK(random, REDUCTION_SUM, REDUCTION_AVG)
					  : random_below(random, dtype_is_float(call->dtype)
									 ? REDUCTION_AND
									 : REDUCTION_COUNT);
		call->wire = choose_wire(author, call);
	}
	if (call_has_root(call) || is_message(op)) {
		call->root = (int32_t)random_below(random, author->size);
	}
	op->row_bytes = call_row_bytes(call);
	if (collective == COLLECTIVE_ALLTOALLV) {
		choose_pairs(author, op);
	}
}

static void
choose_message(const struct author *author, struct op *op, const struct op *previous)
{
	uint64_t *random = author->random;

	choose_call(author, op, COLLECTIVE_SEND);
	if (author->workload->count < LONG_JOB_OPS && random_chance(random, 15)) {
		op->call.count = (STRIPED_BYTES + RANDOM_PICK(random, 0, 0, 1, 3) *
							  random_below(random, STRIPED_BYTES)) /
					 dtype_bytes(op->call.dtype) -
				 random_below(random, 2);
		op->row_bytes = call_row_bytes(&op->call);
	}
	op->sender = random_below(random, author->size);
	if (previous != NULL && is_message(previous) && random_chance(random, 60)) {
		op->sender = previous->sender;
		op->call.root = previous->call.root;
	}
	op->tag = (int32_t)RANDOM_PICK(random, 0, 0, 1, 2, INT32_MAX, UINT32_MAX);
	op->accepts_shorter = random_chance(random, 40);
	op->capacity = op->call.count + (op->accepts_shorter ? choose_count(author, &op->call) : 0);
}

/*
 * Lets a message's receive leave out its source. Its outcome must still be known, so either the tag
 * is the sender's alone, or the message joins a run in which several ranks send the same.
 */
static void
choose_any_source(const struct author *author, struct op *op, uint32_t index)
{
	const struct op *previous = op - 1;
	uint32_t sender = random_below(author->random, author->size);

	if (index > 0 && previous->tag >= 2 * OWN_TAGS && previous->any_source &&
	    !previous->ends_batch) {
		*op = *previous;
		op->place++;
		op->sender = sender;
		op->inputs = lasting(author->size, sizeof(*op->inputs));
		op->inputs[sender] = previous->inputs[previous->sender];
	} else if (random_chance(author->random, 50)) {
		op->tag = (int32_t)(2 * OWN_TAGS + index);
		op->any_source = true;
	} else {
		op->tag = (int32_t)(OWN_TAGS + op->sender);
		op->any_source = random_chance(author->random, 60);
	}
}

static enum collective
choose_collective(const struct author *author)
{
	return random_chance(author->random, author->allreduce_percent)
		       ? COLLECTIVE_ALLREDUCE
		       : random_below(author->random, COLLECTIVE_SEND);
}

/* Changes one thing about the call, or returns false. */
static bool
vary_call(const struct author *author, struct op *variant)
{
	struct call *call = &variant->call;
	uint64_t *random = author->random;
	struct call original = *call;
	bool has_data = call->collective != COLLECTIVE_BARRIER;

	switch (random_below(random, 7)) {
	case 0:
		choose_call(author, variant, choose_collective(author));
		return memcmp(call, &original, sizeof(original)) != 0;
	case 1:
		call->count =
			has_data && variant->pair_bytes == NULL ? choose_count(author, call) : 0;
		break;
	case 2:
		call->count += has_data && variant->pair_bytes == NULL;
		break;
	case 3:
		call->dtype = has_data && variant->pair_bytes == NULL
				      ? random_below(random, DTYPE_COUNT)
				      : call->dtype;
		break;
	case 4:
		call->reduction = call_reduces(call) ? random_below(random, REDUCTION_COUNT) : 0;
		break;
	case 5:
		call->root = call_has_root(call) ? (int32_t)random_below(random, author->size) : 0;
		break;
	default:
		call->wire = choose_wire(author, call);
	}
	variant->row_bytes = call_row_bytes(call);
	return call_check(call, author->size) == NULL &&
	       memcmp(call, &original, sizeof(original)) != 0;
}

/* The culprit expects one element more than a peer sends it. */
static void
vary_pair(const struct author *author, struct op *variant, uint32_t culprit)
{
	size_t bytes = (size_t)author->size * author->size * sizeof(*variant->pair_bytes);
	uint32_t peer =
		(culprit + random_between(author->random, 1, author->size - 1)) % author->size;

	variant->pair_bytes = memcpy(lasting(1, bytes), variant->pair_bytes, bytes);
	variant->pair_bytes[peer * author->size + culprit] += dtype_bytes(variant->call.dtype);
	variant->row_bytes += dtype_bytes(variant->call.dtype);
}

static void
choose_mismatch(const struct author *author, struct op *op, uint32_t culprit)
{
	struct workload *workload = author->workload;

	if (is_message(op)) {
		op->accepts_shorter = op->call.count > 0 && op->accepts_shorter;
		op->capacity = op->accepts_shorter ? op->call.count - 1 : op->call.count + 1;
		return;
	}
	op->variant = lasting(1, sizeof(*op));
	*op->variant = *op;
	if (op->pair_bytes != NULL && random_chance(author->random, 70)) {
		vary_pair(author, op->variant, culprit);
	} else {
		while (!vary_call(author, op->variant)) {
			*op->variant = *op;
		}
		workload->whole_host =
			workload->layout->hosts > 1 && random_chance(author->random, 60);
	}
	make_data(author, op->variant);
}

void
workload_choose(struct workload *workload, const struct group_layout *layout,
		enum misconduct misconduct, uint32_t culprit, uint32_t allreduce_percent,
		uint64_t *random)
{
	struct author author = {workload, random, layout->size,
				.allreduce_percent = allreduce_percent};
	uint32_t message_percent = RANDOM_PICK(random, 0, 0, 20, 20, 90);
	uint32_t batch_end_percent = RANDOM_PICK(random, 0, 30, 100);
	uint32_t blocks = RANDOM_PICK(random, 20, 100, 400, 1500);

	*workload = (struct workload){
		layout, misconduct, culprit,
		.count = random_between(random, 1, layout->hosts > 20 ? 4 : 16), .troubled = NO_OP};
	if (layout->size <= 6 && random_chance(random, 3)) {
		workload->count = LONG_JOB_OPS;
		batch_end_percent = MAX(batch_end_percent, 1);
	}
	if (layout->size <= 3 && workload->count <= 2 && random_chance(random, 10)) {
		author.huge = true;
	}
	author.op_bytes =
		(uint64_t)MAX(4 * blocks / workload->count, 3 * layout->size) * layout->block_bytes;
	author.op_bytes = MIN(author.op_bytes, 8 * MIB / workload->count);
	workload->ops = lasting(workload->count, sizeof(*workload->ops));
	if (misconduct != MISCONDUCT_NONE) {
		workload->troubled = random_below(random, workload->count);
		workload->lateness_ns = random_between(random, 1, MAX_LATENESS_MS) * NS_PER_MS;
	}
	for (uint32_t i = 0; i < workload->count; i++) {
		struct op *op = &workload->ops[i];
		bool troubled = i == workload->troubled;

		if (random_chance(random, troubled ? 15 : message_percent)) {
			choose_message(&author, op, i > 0 ? op - 1 : NULL);
		} else {
			choose_call(&author, op, choose_collective(&author));
		}
		if (troubled && is_message(op)) {
			bool sends = random_chance(random, 50);
			uint32_t peer = (culprit + random_between(random, 1, layout->size - 1)) %
					layout->size;

			op->sender = sends ? culprit : peer;
			op->call.root = (int32_t)(sends ? peer : culprit);
		}
		make_data(&author, op);
		if (!troubled && is_message(op) && random_chance(random, 50)) {
			choose_any_source(&author, op, i);
		}
		if (troubled && misconduct == MISCONDUCT_DIFFERS) {
			choose_mismatch(&author, op, culprit);
		}
		op->ends_batch = random_chance(random, batch_end_percent) || troubled ||
				 i + 1 == workload->troubled || i + 1 == workload->count ||
				 i % 200 == 199;
	}
}

void
workload_repeat(struct workload *workload, const struct group_layout *layout, struct call call,
		uint32_t sender, uint32_t count, uint64_t *random)
{
	struct author author = {workload, random, .size = layout->size};
	struct op op = {call, call_row_bytes(&call), .sender = sender, .capacity = call.count,
			.ends_batch = true};

	*workload = (struct workload){layout, .ops = lasting(count, sizeof(op)), .count = count,
				      .troubled = NO_OP, .in_step = true};
	if (call.collective == COLLECTIVE_ALLTOALLV) {
		choose_pairs(&author, &op);
	}
	make_data(&author, &op);
	for (uint32_t i = 0; i < count; i++) {
		workload->ops[i] = op;
	}
}

void
workload_print(const struct workload *workload, FILE *out)
{
	for (uint32_t i = 0; i < workload->count; i++) {
		const struct op *op = &workload->ops[i];
		char text[CALL_TEXT_BYTES];

		fprintf(out, "  op %u: %s", i, call_describe(&op->call, text));
		if (is_message(op)) {
			fprintf(out, " from rank %u, tag %d, into %lu%s", op->sender, op->tag,
				(unsigned long)op->capacity, op->any_source ? " from any" : "");
		}
		if (op->variant != NULL) {
			fprintf(out, " against %s", call_describe(&op->variant->call, text));
		}
		fprintf(out, "%s\n", i == workload->troubled ? " (troubled)" : "");
	}
}

struct bytes
workload_input(const struct workload *workload, const struct op *op, uint32_t rank, uint32_t row)
{
	bool uneven = op->call.collective == COLLECTIVE_ALLTOALLV;

	return (struct bytes){op->inputs[rank] + row * op->row_bytes,
			      uneven ? op->pair_bytes[rank * workload->layout->size + row]
				     : op->row_bytes};
}

struct bytes
workload_output(const struct workload *workload, const struct op *op, uint32_t rank, uint32_t row)
{
	switch (op->call.collective) {
	case COLLECTIVE_ALLREDUCE:
	case COLLECTIVE_REDUCE:
		return (struct bytes){op->reduced, op->row_bytes};
	case COLLECTIVE_REDUCE_SCATTER:
		return (struct bytes){op->reduced + rank * op->row_bytes, op->row_bytes};
	case COLLECTIVE_BROADCAST:
		return workload_input(workload, op, (uint32_t)op->call.root, 0);
	case COLLECTIVE_ALLGATHER:
	case COLLECTIVE_GATHER:
		return workload_input(workload, op, row, 0);
	case COLLECTIVE_SCATTER:
		return workload_input(workload, op, (uint32_t)op->call.root, rank);
	case COLLECTIVE_SEND:
		return workload_input(workload, op, op->sender, 0);
	default:
		return workload_input(workload, op, row, rank);
	}
}
