/* SPDX-License-Identifier: Apache-2.0 */
/* What rank 0 prints: nccl-tests' table, or JSON. On other ranks these only keep the totals. */
#pragma once

#include "measure.h"

struct report {
	const struct session *session;
	uint64_t wrong;
	double bus_bandwidth_sum;
	size_t measurements;
};

void report_begin(struct report *report, const struct session *session);

/* Indexed by placement; only those that the options ask for are read. */
void report_row(struct report *report, const struct row *row,
		const struct measurement measurements[BOTH_PLACEMENTS]);
void report_end(const struct report *report);
