/* SPDX-License-Identifier: Apache-2.0 */
#include "mishap.h"

void
mishap_strike(struct node *aggregator, uint32_t mishap, uint32_t host)
{
	struct cluster *cluster = aggregator->cluster;
	uint32_t node = aggregator->index;

	cluster_trace(cluster, "mishap %u for %s", mishap, aggregator->name);
	if (aggregator->daemon == NULL) {
		return;
	}
	switch (mishap) {
	case MISHAP_DRAINED:
		aggregator->daemon->control.self.draining = true;
		break;
	case MISHAP_ISOLATED:
		cluster_isolate(cluster, node);
		break;
	case MISHAP_DATA_FROM_HOST:
		cluster_cut(cluster, (struct cut){host, node, .traffic = TRAFFIC_DATA});
		break;
	case MISHAP_DATA_TO_HOST:
		cluster_cut(cluster, (struct cut){node, host, .traffic = TRAFFIC_DATA});
		break;
	case MISHAP_CONTROL_WITH_HOST:
		cluster_cut(cluster, (struct cut){node, host, .traffic = TRAFFIC_CONTROL});
		break;
	default:
		node_strike(aggregator, mishap);
	}
}
