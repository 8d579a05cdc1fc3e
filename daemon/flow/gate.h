/* SPDX-License-Identifier: Apache-2.0 */
/* Keeps the workers out of the driver while another thread stops, resets or disconnects it. */
#pragma once

#include "core/settings.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <unistd.h>

/* Zeroed, it is shut. */
struct gate {
	alignas(64) _Atomic bool is_open;
	struct {
		alignas(64) _Atomic uint32_t crossings; /* odd while the worker is inside */
	} workers[SETTINGS_MAX_LCORES];
};

static inline void
gate_leave(struct gate *gate, uint32_t worker)
{
	_Atomic uint32_t *crossings = &gate->workers[worker].crossings;

	atomic_store_explicit(crossings, atomic_load_explicit(crossings, memory_order_relaxed) + 1,
			      memory_order_release);
}

/* Never waits. Either this worker sees the gate shut, or gate_shut() sees the worker inside. */
static inline bool
gate_enter(struct gate *gate, uint32_t worker)
{
	atomic_fetch_add(&gate->workers[worker].crossings, 1);
	if (atomic_load(&gate->is_open))
		return true;
	gate_leave(gate, worker);
	return false;
}

/* Returns once every worker that was inside has left, even if it has come back since. */
static inline void
gate_wait_for_workers(struct gate *gate)
{
	for (uint32_t worker = 0; worker < SETTINGS_MAX_LCORES; worker++) {
		uint32_t seen = atomic_load(&gate->workers[worker].crossings);

		while (seen % 2 == 1 && atomic_load(&gate->workers[worker].crossings) == seen)
			usleep(50);
	}
}

static inline void
gate_shut(struct gate *gate)
{
	atomic_store(&gate->is_open, false);
	gate_wait_for_workers(gate);
}

static inline void
gate_open(struct gate *gate)
{
	atomic_store(&gate->is_open, true);
}
