/* SPDX-License-Identifier: Apache-2.0 */
/* Clients that the input steers through joins, departures and failures, so that damage meets every
 * state. */
#pragma once

#include "world.h"

struct mischief {
	/* May change a request, and returns its length. NULL for none, like the next. */
	size_t (*request)(struct input *input, struct ipc_request *request);
	void (*step)(struct input *input, struct world *world);
	bool peers_lie; /* so a group may live for as long as they stay connected */
};

void jobs_run(struct input *input, const struct mischief *mischief);
