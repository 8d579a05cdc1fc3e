/* SPDX-License-Identifier: Apache-2.0 */
/* What the control thread and a group's lanes share about its switch. Lane t runs thread t. */
#pragma once

#include "core/counter.h"
#include "core/switchml_shape.h"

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
	counter host_operations; /* collectives that the switch cannot do */
	counter tx_packets;	 /* resends and probes included */
	counter rx_packets;
	counter retransmits;
	counter rx_ignored; /* repeated results, and datagrams that are no results */
	counter nan_blocks; /* some worker's block held NaN, Inf or too large a value */
};

struct switchml_setup {
	struct switchml_shape shape;
	uint32_t stock_workers; /* among shape.workers */
	struct neighbour *neighbour;
	_Atomic uint32_t ip; /* 0 until the controller has named the switch; set after neighbour */

	struct switchml_thread_stats threads[IPC_MAX_LANES];
};
