/* SPDX-License-Identifier: Apache-2.0 */
/* What a lane is given, and what it reports. All that is pointed to outlives the lane. */
#pragma once

#include "plan/lane_stats.h"
#include "plan/layout.h"

/* A local rank's shared memory, which a lane may use until the rank is detached. */
struct rank_memory {
	struct ipc_rings *rings;
	uint8_t *heap;
	const _Atomic uint64_t *heap_limit; /* bytes; the mapping is at least as long */
	uint64_t timeout_ns;		    /* NEVER for none */
	const _Atomic bool *heap_holes; /* by granule: given back, so out of bounds. May be NULL */
};

/* What one user's groups, or the aggregator's, may borrow of one lcore's buffers. */
struct buffer_share {
	counter lent;
	uint32_t limit;
	uint8_t apart[IPC_CACHE_LINE]; /* from the next lcore's */
};

enum packing_policy { PACKING_NEVER, PACKING_AUTO, PACKING_ALWAYS };

struct lane_setup {
	const struct group_layout *layout;
	const struct rank_memory *ranks; /* by index on this host */
	struct lane_stats *stats;
	struct switch_setup *with_switch; /* NULL unless the group tries a switch */
	struct buffer_share *share;	  /* NULL if the group has one node */
	enum packing_policy packing;
	uint32_t index;
	uint32_t window;	  /* packets */
	uint32_t first_op;	  /* where the ranks' ops_posted starts; 0 outside of tests */
	bool zero_copy;		  /* a sent packet may point to a rank's memory for its payload */
	uint64_t path_timeout_ns; /* a link that delivers nothing for this long is dead */
};

enum fault_kind {
	FAULT_FINAL, /* the text says it all */
	FAULT_PATH,  /* `node` does not answer */
	FAULT_LATE,  /* collective `op` timed out; the control thread can find out who is late */
	FAULT_GONE,  /* the call needs `rank`, which has departed; the control thread knows why */
};

struct fault {
	enum fault_kind kind;
	uint32_t node;
	uint32_t rank;
	uint32_t op;
	struct error error;
};

/* How a rank stood when it was detached. */
struct departure {
	uint32_t finished_ops; /* the first collective that it did not finish */
	bool interrupted;      /* work was under way, so the lane has halted */
};
