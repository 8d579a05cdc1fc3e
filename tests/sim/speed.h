/* SPDX-License-Identifier: Apache-2.0 */
/* How close a collective comes to the speed of the hosts' links. */
#pragma once

#include "script.h"

struct timed_call {
	enum collective collective; /* all-reduce, all-gather, reduce-scatter or all-to-all */
	uint32_t ranks;		    /* on each host */
	uint64_t bytes;		    /* of a rank's larger buffer */
	uint32_t count;		    /* after a warm-up */
};

/* Hosts that are never preempted and do not pack. The cluster has not started. */
struct cluster *speed_open_cluster(uint32_t hosts, uint32_t mbps, uint32_t mtu);

/* The time that the links need for the calls' packets, over the time that the calls took. */
double speed_percent_of_ideal(struct cluster *cluster, struct timed_call timed);
