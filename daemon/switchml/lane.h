/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A lane's SwitchML thread. It walks the admitted collectives beside the lane's roles, and sums its
 * slice of each one that the switch takes. Lane 0 still compares the calls over the links.
 */
#pragma once

#include "proto/engine/switch.h"
#include "switchml/worker.h"

/* What the control thread and a group's lanes share about its switch. Lane t runs thread t. */
struct switchml_setup {
	struct switch_setup base; /* with switchml_ops */
	struct switchml_shape shape;
	uint32_t stock_workers; /* among shape.workers */
	_Atomic uint32_t ip; /* 0 until the controller has named the switch; set after base.path */
	struct switchml_thread_stats threads[IPC_MAX_LANES];
};

extern const struct switch_ops switchml_ops;
