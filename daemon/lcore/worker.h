/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One turn of an lcore's work: receive, expire if the deadline has passed, then poll. The caller
 * supplies the time and does the sleeping, so the simulator runs this too.
 */
#pragma once

#include "lcore/polling.h"

/* It takes a queue of each of lcores->rails that has this lcore. */
void worker_init(struct worker *worker, struct lcores *lcores, uint32_t index);

/* Once no lane is left. */
void worker_destroy(struct worker *worker);

/*
 * Takes messages and a burst of packets, and returns whether there were any. Moves *now_ns on to
 * when the packets were read.
 */
bool worker_receive(struct worker *worker, uint64_t *now_ns, bool *saw_frames);
