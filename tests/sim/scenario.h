/* SPDX-License-Identifier: Apache-2.0 */
/* What a seed decides before the run: the cluster, its network, and the one thing that goes wrong.
 */
#pragma once

#include "core/group.h"

#include <stdio.h>

enum trouble {
	/* The job must succeed. */
	TROUBLE_NONE,
	TROUBLE_LATE_RANK,
	TROUBLE_OUTAGE, /* shorter than the path timeout */
	/* The job may finish first; otherwise it must fail. */
	TROUBLE_CRASH,
	TROUBLE_PARTITION, /* one way */
	TROUBLE_KILLED_RANK,
	/* The job must fail. */
	TROUBLE_STUCK_RANK,
	TROUBLE_EARLY_LEAVE,
	TROUBLE_MISMATCH,
	TROUBLE_NARROW_PATH, /* drops large frames */
	TROUBLE_COUNT,
};

extern const char *const trouble_names[TROUBLE_COUNT];

struct scenario {
	uint64_t group_id;
	uint32_t hosts;
	uint32_t nodes;
	uint32_t size;
	uint32_t lanes;
	uint32_t mtu;
	uint32_t first_op;
	uint16_t host_of_rank[2048];
	uint32_t speed_mbps[GROUP_MAX_NODES];
	uint32_t window[GROUP_MAX_NODES];

	uint32_t latency_ns;
	uint32_t jitter_ns;    /* for each packet */
	uint32_t flow_skew_ns; /* for each source port */
	uint32_t queue_packets;
	uint32_t loss_percent;
	uint32_t duplicate_percent;
	uint32_t empty_pool_percent; /* of an lcore's turns */
	uint32_t pause_ns; /* the longest that an lcore or a rank usually takes to react */

	enum trouble trouble;
	uint32_t rank;	     /* the culprit */
	uint32_t node;	     /* or this one */
	uint32_t other_node; /* which does not hear it */
	uint32_t narrow_bytes;
};

void scenario_choose(struct scenario *scenario, uint64_t *random, uint32_t max_hosts);
void scenario_print(const struct scenario *scenario, FILE *out);
struct group_layout *scenario_layout(const struct scenario *scenario, uint32_t self);
