/* SPDX-License-Identifier: Apache-2.0 */
/* One seed's run: a job with its trouble, then a job that shows that the daemons have recovered. */
#pragma once

#include "scenario.h"

struct totals {
	uint64_t runs[TROUBLE_COUNT];
	uint64_t most_hosts;
	uint64_t results; /* finished and checked, on each rank */
	uint64_t errors;
	uint64_t packets;
};

/* A broken rule ends the process. */
void seed_run(uint64_t seed, uint32_t max_hosts, bool verbose, struct totals *totals);
