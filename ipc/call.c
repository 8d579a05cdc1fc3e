/* SPDX-License-Identifier: Apache-2.0 */
#include "ipc/call.h"

#include <inttypes.h>
#include <stdio.h>

enum rows { NO_ROWS, ONE_ROW, ALL_ROWS, ONE_ROW_ON_ROOT, ALL_ROWS_ON_ROOT };

static const struct {
	const char *name;
	enum rows in, out;
} shapes[COLLECTIVE_COUNT] = {
	[COLLECTIVE_ALLREDUCE] = {"allreduce", ONE_ROW, ONE_ROW},
	[COLLECTIVE_REDUCE] = {"reduce", ONE_ROW, ONE_ROW_ON_ROOT},
	[COLLECTIVE_REDUCE_SCATTER] = {"reduce_scatter", ALL_ROWS, ONE_ROW},
	[COLLECTIVE_BROADCAST] = {"broadcast", ONE_ROW_ON_ROOT, ONE_ROW},
	[COLLECTIVE_ALLGATHER] = {"allgather", ONE_ROW, ALL_ROWS},
	[COLLECTIVE_GATHER] = {"gather", ONE_ROW, ALL_ROWS_ON_ROOT},
	[COLLECTIVE_SCATTER] = {"scatter", ALL_ROWS_ON_ROOT, ONE_ROW},
	[COLLECTIVE_ALLTOALL] = {"alltoall", ALL_ROWS, ALL_ROWS},
	[COLLECTIVE_ALLTOALLV] = {"alltoallv", ALL_ROWS, ALL_ROWS},
	[COLLECTIVE_BARRIER] = {"barrier", NO_ROWS, NO_ROWS},
	[COLLECTIVE_SEND] = {"send", ONE_ROW, NO_ROWS},
	[COLLECTIVE_RECV] = {"recv", NO_ROWS, ONE_ROW},
};

static uint32_t
count_rows(enum rows rows, bool is_root, uint32_t size)
{
	if (rows == NO_ROWS || (rows >= ONE_ROW_ON_ROOT && !is_root)) {
		return 0;
	}
	return rows == ONE_ROW || rows == ONE_ROW_ON_ROOT ? 1 : size;
}

bool
call_has_root(const struct call *call)
{
	return call->collective < COLLECTIVE_COUNT &&
	       (shapes[call->collective].in >= ONE_ROW_ON_ROOT ||
		shapes[call->collective].out >= ONE_ROW_ON_ROOT);
}

uint32_t
call_in_rows(const struct call *call, uint32_t rank, uint32_t size)
{
	return count_rows(shapes[call->collective].in, rank == (uint32_t)call->root, size);
}

uint32_t
call_out_rows(const struct call *call, uint32_t rank, uint32_t size)
{
	return count_rows(shapes[call->collective].out, rank == (uint32_t)call->root, size);
}

bool
call_fits_wire(const struct call *call, unsigned wire)
{
	bool sums = call_reduces(call) && call->reduction <= REDUCTION_AVG;

	return wire == WIRE_NATIVE || (sums && wire <= WIRE_INT8 && call->dtype == DTYPE_F32) ||
	       (sums && wire == WIRE_INT8 && call->dtype == DTYPE_BF16);
}

const char *
call_check(const struct call *call, uint32_t size)
{
	if (call->collective >= COLLECTIVE_COUNT) {
		return "the collective is not one of enum sml_collective";
	}
	if (call->dtype >= DTYPE_COUNT) {
		return "the type is not one of enum sml_dtype";
	}
	if (call->reduction >= REDUCTION_COUNT) {
		return "the operation is not one of enum sml_op";
	}
	if (call->reduction >= REDUCTION_AND && dtype_is_float(call->dtype)) {
		return "the operations and, or and xor need an integer type";
	}
	if ((uint32_t)call->root >= size && !call_has_any_source(call)) {
		return "the root or peer is not a rank of this group";
	}
	if (call->count > CALL_MAX_ROW_BYTES / dtype_bytes(call->dtype)) {
		return "the count is above the limit of 1 TiB a rank";
	}
	if (!call_fits_wire(call, call->wire)) {
		return "that wire does not carry this type or operation";
	}
	return NULL;
}

const char *
collective_name(unsigned collective)
{
	return collective < COLLECTIVE_COUNT ? shapes[collective].name : "unknown";
}

const char *
dtype_name(unsigned dtype)
{
	static const char *const names[] = {"f32", "f64", "f16", "bf16", "i8", "u8", "i32", "i64"};

	return dtype < DTYPE_COUNT ? names[dtype] : "unknown";
}

const char *
reduction_name(unsigned reduction)
{
	static const char *const names[] = {"sum", "avg", "min", "max", "prod", "and", "or", "xor"};

	return reduction < REDUCTION_COUNT ? names[reduction] : "unknown";
}

const char *
call_describe(const struct call *call, char text[CALL_TEXT_BYTES])
{
	const char *name = collective_name(call->collective);
	char root[24] = "";

	if (call->collective == COLLECTIVE_BARRIER) {
		snprintf(text, CALL_TEXT_BYTES, "%s()", name);
		return text;
	}
	if (call->collective == COLLECTIVE_ALLTOALLV) {
		snprintf(text, CALL_TEXT_BYTES, "%s(%s)", name, dtype_name(call->dtype));
		return text;
	}
	if (call_has_any_source(call)) {
		snprintf(root, sizeof(root), ", any source");
	} else if (call_has_root(call) || call_is_transfer(call)) {
		snprintf(root, sizeof(root), ", %s %" PRId32, call_has_root(call) ? "root" : "peer",
			 call->root);
	}
	snprintf(text, CALL_TEXT_BYTES, "%s(%" PRIu64 " %s%s%s%s%s)", name, call->count,
		 dtype_name(call->dtype), call_reduces(call) ? ", " : "",
		 call_reduces(call) ? reduction_name(call->reduction) : "", root,
		 call->wire == WIRE_BF16   ? ", bf16 wire"
		 : call->wire == WIRE_INT8 ? ", int8 wire"
					   : "");
	return text;
}
