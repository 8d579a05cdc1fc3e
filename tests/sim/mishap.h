/* SPDX-License-Identifier: Apache-2.0 */
/* The ways in which a running group loses an aggregator. */
#pragma once

#include "cluster.h"

/* These continue enum death: a mishap may also be any death. */
enum mishap {
	MISHAP_DRAINED = DEATHS,
	MISHAP_ISOLATED,
	/* The network drops this traffic between the aggregator and one host. */
	MISHAP_DATA_FROM_HOST,
	MISHAP_DATA_TO_HOST,
	MISHAP_CONTROL_WITH_HOST,
	MISHAPS,
};

/* It takes at most two of the cluster's cuts. cluster_heal() ends it. */
void mishap_strike(struct node *aggregator, uint32_t mishap, uint32_t host);
