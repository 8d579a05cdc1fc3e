/* SPDX-License-Identifier: Apache-2.0 */
/* What a lane is given, and what it reports. All that is pointed to outlives the lane. */
#pragma once

#include "core/group.h"
#include "core/lane_stats.h"

/* A local rank's shared memory, which a lane may use until the rank is detached. */
struct rank_memory {
	struct ipc_rings *rings;
	uint8_t *heap;
	const _Atomic uint64_t *heap_limit; /* bytes; the mapping is at least as long */
	uint64_t timeout_ns;		    /* NEVER for none */
};

struct lane_setup {
	const struct group_layout *layout;
	const struct rank_memory *ranks; /* by index on this host */
	struct lane_stats *stats;
	struct switchml_setup *switchml; /* NULL unless the group tries a switch */
	uint32_t index;
	uint32_t window;	  /* packets, from window_choose() */
	uint32_t first_op;	  /* where the ranks' ops_posted starts; 0 outside of tests */
	bool lends_input;	  /* sent packets may borrow their payload from a rank */
	uint64_t path_timeout_ns; /* a link that is silent for this long is dead */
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
