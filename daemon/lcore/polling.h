/* SPDX-License-Identifier: Apache-2.0 */
/* Which lanes an lcore polls. Idle ones are parked until a packet, a timer or a rank needs them. */
#pragma once

#include "lcore/worker_state.h"
#include "proto/engine/lane.h"

static inline void
wake_lane(struct running_lane *running, uint64_t now_ns)
{
	struct worker *worker = running->worker;

	running->active_ns = now_ns;
	if (running->parked) {
		running->parked = false;
		TAILQ_REMOVE(&worker->parked, running, entry);
		TAILQ_INSERT_TAIL(&worker->awake, running, entry);
		worker->parked_count--;
		worker->awake_count++;
		lane_set_asleep(running->lane, worker->asleep);
	}
}

/* A client has rung its doorbell, which does not say for which lane. */
void worker_ring(struct worker *worker);

/* Returns whether there was work, and stores when worker_expire() and another turn are due. */
bool worker_poll(struct worker *worker, uint64_t now_ns, uint64_t *deadline_ns);
void worker_expire(struct worker *worker, uint64_t now_ns);

/* Tells the ranks whether they must ring the doorbell. Poll once more before sleeping. */
void worker_set_asleep(struct worker *worker, bool asleep);
