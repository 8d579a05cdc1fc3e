/* SPDX-License-Identifier: Apache-2.0 */
/* What a rank can ask for. The values are those of sml.h, and they appear on the wire. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum dtype {
	DTYPE_F32,
	DTYPE_F64,
	DTYPE_F16,
	DTYPE_BF16,
	DTYPE_I8,
	DTYPE_U8,
	DTYPE_I32,
	DTYPE_I64,
	DTYPE_COUNT,
};

enum reduction {
	REDUCTION_SUM,
	REDUCTION_AVG,
	REDUCTION_MIN,
	REDUCTION_MAX,
	REDUCTION_PROD,
	REDUCTION_AND,
	REDUCTION_OR,
	REDUCTION_XOR,
	REDUCTION_COUNT,
};

enum collective {
	COLLECTIVE_ALLREDUCE,
	COLLECTIVE_REDUCE,
	COLLECTIVE_REDUCE_SCATTER,
	COLLECTIVE_BROADCAST,
	COLLECTIVE_ALLGATHER,
	COLLECTIVE_GATHER,
	COLLECTIVE_SCATTER,
	COLLECTIVE_ALLTOALL,
	COLLECTIVE_ALLTOALLV,
	COLLECTIVE_BARRIER,
	COLLECTIVE_SEND,
	COLLECTIVE_RECV,
	COLLECTIVE_COUNT,
};

/* The form in which a sum or an average travels. */
enum wire {
	WIRE_NATIVE, /* the call's own type, as for every other call */
	WIRE_BF16,   /* for f32 */
	WIRE_INT8,   /* for f32 and bf16 */
};

#define CALL_MAX_ROW_BYTES (UINT64_C(1) << 40)
#define CALL_ANY_SOURCE INT32_MIN /* as the peer of a receive */
#define CALL_TEXT_BYTES 96

/* Equal, byte for byte, on every rank of a collective. Unused fields are zero. */
struct call {
	uint64_t count; /* elements in a row; 0 for alltoallv and barrier */
	int32_t root;	/* or the peer of a send or receive */
	uint8_t collective;
	uint8_t dtype;
	uint8_t reduction;
	uint8_t wire;
};

_Static_assert(sizeof(struct call) == 16, "struct call is shared and sent as it is");

static inline size_t
dtype_bytes(enum dtype dtype)
{
	static const uint8_t bytes[DTYPE_COUNT] = {4, 8, 2, 2, 1, 1, 4, 8};

	return bytes[dtype];
}

static inline bool
dtype_is_float(enum dtype dtype)
{
	return dtype <= DTYPE_BF16;
}

static inline bool
call_reduces(const struct call *call)
{
	return call->collective <= COLLECTIVE_REDUCE_SCATTER;
}

static inline bool
call_is_transfer(const struct call *call)
{
	return call->collective == COLLECTIVE_SEND || call->collective == COLLECTIVE_RECV;
}

static inline bool
call_has_any_source(const struct call *call)
{
	return call->collective == COLLECTIVE_RECV && call->root == CALL_ANY_SOURCE;
}

static inline uint64_t
call_row_bytes(const struct call *call)
{
	return call->count * dtype_bytes(call->dtype);
}

/* Whether the wire can carry the call, whichever wire the call names. */
bool call_fits_wire(const struct call *call, unsigned wire);

bool call_has_root(const struct call *call);

/* A buffer is 0 rows (unused on this rank), 1 row, or a row per rank. */
uint32_t call_in_rows(const struct call *call, uint32_t rank, uint32_t size);
uint32_t call_out_rows(const struct call *call, uint32_t rank, uint32_t size);

/* NULL if the call is valid in a group of this size, else what is wrong with it. */
const char *call_check(const struct call *call, uint32_t size);

/* Out-of-range values give "unknown". */
const char *collective_name(unsigned collective);
const char *dtype_name(unsigned dtype);
const char *reduction_name(unsigned reduction);

/* Such as "allreduce(1024 f32, sum)". Returns text. */
const char *call_describe(const struct call *call, char text[CALL_TEXT_BYTES]);
