/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The memory that one rank of one group shares with its daemon.
 *
 * Each cache line has one writer, except the futex word. Counters are published with release
 * stores, read with acquire loads, and wrap. The daemon trusts nothing here, its own fields
 * included.
 *
 * Progress is counted in marks. Mark m of an operation covers bytes [m, m + 1) * mark_bytes of
 * every row of both its buffers. The client raises `ready` over marks whose input is in place and
 * whose output may be written; the daemon reports the marks that it has wholly finished with.
 */
#pragma once

#include "ipc/call.h"
#include "ipc/units.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stddef.h>

#define IPC_HEAP_GRANULE (2 * MIB) /* a huge page: how a heap is taken and given back */
#define IPC_MAX_LANES 16	   /* of one port, and of a group without IPC_FEATURE_MANY_LANES */
#define IPC_MANY_LANES 64
#define IPC_RING_OPS 1024  /* collectives that the daemon can see at once */
#define IPC_TRANSFERS 1024 /* sends and receives that it can see at once */
#define IPC_ERROR_BYTES 1024
#define IPC_ALL_MARKS UINT32_MAX

/* Additions to the interface, a bit each. A group has those that all its ranks and daemons have. */
#define IPC_FEATURE_ANY_SOURCE 0x1 /* receives from any rank, and lanes chosen to allow them */
#define IPC_FEATURE_INT8 0x2	   /* that wire */
#define IPC_FEATURE_MANY_LANES 0x10
#define IPC_FEATURES (IPC_FEATURE_ANY_SOURCE | IPC_FEATURE_INT8 | IPC_FEATURE_MANY_LANES)

/*
 * Byte x of row r is at heap offset `offset + r * row_stride + (window ? x % window : x)`.
 * A window is a multiple of mark_bytes, and at least the join's min_window_bytes.
 */
struct ipc_buffer {
	uint64_t offset;
	uint64_t row_stride;
	uint64_t window;
};

/* One per rank for alltoallv. A row's offset stands in for `r * row_stride` above. */
struct ipc_split {
	uint64_t in_offset;
	uint64_t in_bytes;
	uint64_t out_offset;
	uint64_t out_bytes;
};

/* Constant from posting until the operation finishes. */
struct ipc_descriptor {
	struct call call;
	struct ipc_buffer in;
	struct ipc_buffer out;
	uint64_t splits;    /* alltoallv: heap offset of its ipc_split table */
	uint64_t posted_ns; /* CLOCK_MONOTONIC, for statistics only */
	int32_t tag;
	uint32_t accepts_shorter; /* receives: whether the message may have fewer elements */
};

struct ipc_op {
	alignas(IPC_CACHE_LINE) struct ipc_descriptor descriptor;
	_Atomic uint32_t ready; /* marks; IPC_ALL_MARKS when nothing is staged */

	/* May change at any time. 0: the group's; -1: none. Release 0.1 does not use it. */
	_Atomic int32_t timeout_ms;
};

/* A send or receive. The client zeroes `finished` before it queues the slot. */
struct ipc_transfer {
	struct ipc_op op;
	alignas(IPC_CACHE_LINE) _Atomic uint32_t finished; /* marks; IPC_ALL_MARKS at the end */
	_Atomic uint64_t message_bytes; /* receives: valid once `finished` is above 0 */
	_Atomic uint32_t source;	/* likewise, with IPC_FEATURE_ANY_SOURCE */
};

struct ipc_lane {
	/* Written by the lane's lcore. */
	alignas(IPC_CACHE_LINE) _Atomic uint64_t position; /* all before it is finished here */
	_Atomic uint32_t asleep; /* nonzero: ring the doorbell after posting or raising `ready` */

	/* Written by the client. */
	alignas(IPC_CACHE_LINE) _Atomic uint32_t transfers_queued;
	uint16_t transfer_queue[IPC_TRANSFERS]; /* slots, in posting order */
};

struct ipc_rings {
	/* Written by the client. Collective n, counted from 0, is ops[n % IPC_RING_OPS]. */
	alignas(IPC_CACHE_LINE) _Atomic uint32_t ops_posted;

	/* Written by the client, which then makes a full fence and a last check, and sleeps. */
	alignas(IPC_CACHE_LINE) _Atomic uint64_t wake_position; /* a lane wakes the client here */
	_Atomic uint32_t wake_on_transfer; /* nonzero: a change of any `finished` wakes it too */

	/* A futex. Either side adds 1 and wakes every waiter. */
	alignas(IPC_CACHE_LINE) _Atomic uint32_t wakeups;

	/* Written by the control thread. */
	alignas(IPC_CACHE_LINE) _Atomic uint32_t heartbeat; /* changes at least every 250 ms */
	_Atomic int32_t error; /* a negative errno, set once every lcore has let go */
	char error_text[IPC_ERROR_BYTES];

	struct ipc_lane lanes[IPC_MAX_LANES];
	struct ipc_op ops[IPC_RING_OPS];
	struct ipc_transfer transfers[IPC_TRANSFERS];

	/* Release 0.1 neither allocates nor maps these. */
	struct ipc_lane more_lanes[IPC_MANY_LANES - IPC_MAX_LANES];
};

/* A macro, so that it keeps any const. */
#define IPC_LANE(rings, index)                                                                     \
	((index) < IPC_MAX_LANES ? &(rings)->lanes[index]                                          \
				 : &(rings)->more_lanes[(index)-IPC_MAX_LANES])

_Static_assert(sizeof(struct ipc_op) == 128, "the layout is part of IPC_VERSION");
_Static_assert(offsetof(struct ipc_rings, more_lanes) == 363776,
	       "the layout is part of IPC_VERSION");

/* Collective n is finished once every lane of the group has reached ipc_position(n + 1, 0). */
static inline uint64_t
ipc_position(uint32_t op, uint32_t mark)
{
	return (uint64_t)op << 32 | mark;
}

static inline bool
ipc_position_reached(uint64_t position, uint64_t target)
{
	return (int64_t)(position - target) >= 0;
}

/* How long the operation may stall. UINT64_MAX is no limit. */
static inline uint64_t
ipc_timeout_ns(const struct ipc_op *op, uint64_t group_timeout_ns)
{
	int32_t ms = atomic_load_explicit(&op->timeout_ms, memory_order_relaxed);

	return ms == 0 ? group_timeout_ns : ms < 0 ? UINT64_MAX : ms * NS_PER_MS;
}

/*
 * The lane whose queue takes a send or receive. With IPC_FEATURE_ANY_SOURCE it does not depend on
 * the source. The tag is hashed, since programs often make it equal to a rank.
 */
static inline uint32_t
ipc_transfer_lane(uint32_t source, uint32_t destination, int32_t tag, uint32_t lanes,
		  uint32_t features, uint32_t first_lane)
{
	if (!(features & IPC_FEATURE_ANY_SOURCE)) {
		return (source + destination) % lanes;
	}
	return (first_lane + destination + ((uint32_t)tag * 0x9e3779b1U >> 16)) % lanes;
}
