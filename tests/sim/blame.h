/* SPDX-License-Identifier: Apache-2.0 */
/* Whether an error names the right culprit, and comes in time. */
#pragma once

#include "job.h"
#include "scenario.h"

#define JOIN_TIMEOUT_MS 12000
#define STUCK_TIMEOUT_MS 7000
#define ABORT_REASON "it went wrong"

/* Ignores case, and takes "node1" for no part of "node12". */
bool blame_mentions(const struct error *error, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Breaks a rule unless the rank's error is the one that the trouble at struck_ns deserves. */
void blame_check(const struct scenario *scenario, const struct rank *rank, uint64_t struck_ns);
