/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A small group of real lanes that the input steers through valid work, so that damage meets every
 * state. Whatever happens, no lane may leak, exceed its reservation, or write outside an output.
 */
#pragma once

#include "fuzz.h"
#include "proto/engine/lane.h"

#define LANES_HEAP_BYTES 32768

struct damage {
	/* May change the packet or shorten it. NULL for none, like the next. */
	void (*packet)(struct input *input, struct packet *packet);
	void (*rank)(struct input *input, struct ipc_rings *rings, uint8_t *heap); /* rank 0 */
};

void lanes_run(struct input *input, const struct damage *damage);
