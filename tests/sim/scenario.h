/* SPDX-License-Identifier: Apache-2.0 */
/* What a seed decides before the run: the cluster, its network, and what goes wrong. */
#pragma once

#include "cluster.h"

enum trouble {
	/* The job must succeed. */
	TROUBLE_NONE,
	TROUBLE_LATE_RANK,
	TROUBLE_LOST_AGGREGATOR, /* or several; they may come back */
	TROUBLE_OUTAGE,
	/* The job may finish first; otherwise it must fail. */
	TROUBLE_DEAD_DAEMON,
	TROUBLE_PARTITION, /* one way */
	TROUBLE_KILLED_RANK,
	TROUBLE_ABORT,
	/* The job must fail. */
	TROUBLE_STUCK_RANK,
	TROUBLE_EARLY_LEAVE,
	TROUBLE_MISMATCH,
	TROUBLE_NARROW_PATH, /* drops large frames */
	TROUBLE_COUNT,
};

extern const char *const trouble_names[TROUBLE_COUNT];

struct scenario {
	struct cluster *cluster; /* hosts first, then aggregators; no daemon runs yet */
	uint32_t hosts;
	uint32_t size;
	uint16_t placement[2048];

	uint32_t idle_groups; /* that have worked once, and stay, so that lanes are parked */

	enum trouble trouble;
	bool strikes_join;   /* otherwise it waits for an operation */
	uint32_t rank;	     /* the culprit, if it is a rank */
	uint32_t node;	     /* the culprit, if it is a node */
	uint32_t other_node; /* the host that a cut separates from `node` */
	enum death death;
	enum traffic traffic; /* that a partition cuts */
	uint32_t narrow_bytes;

	struct nic *failing; /* a NIC that dies while its node has others, or NULL */
};

void scenario_choose(struct scenario *scenario, uint64_t seed, uint32_t max_hosts);
void scenario_print(const struct scenario *scenario);
