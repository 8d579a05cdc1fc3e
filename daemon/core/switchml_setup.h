/* SPDX-License-Identifier: Apache-2.0 */
/* What the control thread and a group's lanes share about its switch. Lane t runs thread t. */
#pragma once

#include "core/counter.h"
#include "core/switchml_shape.h"

/* Only the control thread changes it, and only forwards. */
enum switchml_phase {
	SWITCHML_REGISTERING, /* with the controller */
	SWITCHML_PROBING,     /* the switch's address is known */
	SWITCHML_IN_USE,      /* set before any rank can post */
	SWITCHML_UNUSED,
};

enum switchml_proof {
	SWITCHML_PROOF_PENDING,
	SWITCHML_PROOF_GIVEN,
	SWITCHML_PROOF_SILENT,
	SWITCHML_PROOF_WRONG,
};

/* Written by the thread's lane. */
struct switchml_thread_stats {
	alignas(IPC_CACHE_LINE) _Atomic enum switchml_proof proof;
	counter operations;
	counter tx_packets; /* resends and probes included */
	counter rx_packets;
	counter retransmits;
	counter rx_ignored; /* repeated results, and datagrams that are no results */
	counter nan_blocks; /* some worker's block held NaN, Inf or too large a value */
};

struct switchml_setup {
	struct switchml_shape shape;
	uint32_t stock_workers; /* among shape.workers */
	_Atomic enum switchml_phase phase;

	/* Constant from SWITCHML_PROBING on. */
	uint32_t ip;
	struct neighbour *neighbour;

	struct switchml_thread_stats threads[IPC_MAX_LANES];
};

static inline bool
switchml_is_reachable(const struct switchml_setup *setup)
{
	enum switchml_phase phase = setup->phase;

	return phase == SWITCHML_PROBING || phase == SWITCHML_IN_USE;
}
