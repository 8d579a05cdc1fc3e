/* SPDX-License-Identifier: Apache-2.0 */
#include "control/rendezvous/rdma_plan.h"

#include <string.h>

static const struct endpoint udp_network;

static bool
is_on(const struct daemon_info *node, const struct endpoint *network)
{
	for (uint32_t i = 0; i < node->rails.count; i++) {
		if (endpoint_shares_network(&node->rails.all[i].endpoint, network)) {
			return true;
		}
	}
	return endpoint_shares_network(&node->endpoint, network);
}

bool
rdma_plan_connects(const struct daemon_info *one, const struct daemon_info *other)
{
	bool connects = is_on(other, &one->endpoint);

	for (uint32_t i = 1; !connects && i < one->rails.count; i++) {
		connects = is_on(other, &one->rails.all[i].endpoint);
	}
	return connects;
}

void
rdma_plan_take_offer(struct rdma_plan *rdma, const struct enrol *enrol, const char *host)
{
	if (enrol->no_rdma[0] != '\0' && rdma->obstacle.text[0] == '\0') {
		error_set(&rdma->obstacle, 0, "On %s, %s", host, enrol->no_rdma);
	}
}

/* The first node that has no port on the network, or NULL. */
static const struct daemon_info *
find_outsider(const struct plan *plan, const struct endpoint *network)
{
	const struct daemon_info *nodes = plan->nodes.items;

	for (uint32_t node = 0; node < plan->nodes.count; node++) {
		if (!is_on(&nodes[node], network)) {
			return &nodes[node];
		}
	}
	return NULL;
}

/* An RDMA endpoint on whose network every node is. Otherwise NULL, and why if any node has RDMA. */
static const struct endpoint *
find_network(const struct plan *plan, struct error *reason)
{
	const struct daemon_info *node = plan->nodes.items, *end = node + plan->nodes.count;

	for (; node < end && reason->text[0] == '\0'; node++) {
		for (uint32_t i = 0; i < node->rails.count; i++) {
			const struct endpoint *network = &node->rails.all[i].endpoint;
			const struct daemon_info *outsider;

			if (!endpoint_is_rdma(network)) {
				continue;
			}
			outsider = find_outsider(plan, network);
			if (outsider == NULL) {
				return network;
			}
			error_set(reason, 0, "%s has a port on %s, and %s has none.", node->name,
				  endpoint_network(network), outsider->name);
		}
	}
	return NULL;
}

/* A rail with no subnet and no route gets no lanes. RDMA finds its own routes. */
static void
keep_only(struct plan *plan, const struct endpoint *network)
{
	struct daemon_info *nodes = plan->nodes.items;

	for (uint32_t node = 0; node < plan->nodes.count; node++) {
		for (uint32_t i = 0; i < nodes[node].rails.count; i++) {
			struct rail_info *rail = &nodes[node].rails.all[i];
			bool is_kept = endpoint_shares_network(&rail->endpoint, network);

			rail->routed = is_kept && (rail->routed || endpoint_is_rdma(network));
			rail->prefix_bits = is_kept ? rail->prefix_bits : 0;
		}
	}
}

void
rdma_plan_decide(struct rdma_plan *rdma, struct plan *plan)
{
	bool has_udp = find_outsider(plan, &udp_network) == NULL;
	bool is_barred = rdma->obstacle.text[0] != '\0';
	struct error reason = {0}, notes;
	const struct endpoint *network = find_network(plan, &reason);

	rdma->has_fallback = false;
	if (plan->nodes.count == 1 || plan->with_switch) {
		return;
	}
	if (network != NULL && !(is_barred && has_udp)) {
		rdma->has_fallback = has_udp;
		keep_only(plan, network);
	} else if (has_udp && (is_barred || reason.text[0] != '\0')) {
		keep_only(plan, &udp_network);
		error_set(&notes, 0, "%s%sRDMA was left out: %s", plan->notes,
			  plan->notes[0] != '\0' ? " " : "",
			  is_barred ? rdma->obstacle.text : reason.text);
		memcpy(plan->notes, notes.text, sizeof(plan->notes));
		if (rdma->has_failed) {
			memcpy(plan->rdma_failure, rdma->obstacle.text, sizeof(plan->rdma_failure));
		}
	}
}

bool
rdma_plan_veto(struct rdma_plan *rdma, const struct failure *failure)
{
	if (!rdma->has_fallback ||
	    (failure->kind != FAILURE_PATH && failure->kind != FAILURE_NO_ROUTE)) {
		return false;
	}
	rdma->obstacle = failure->error;
	rdma->has_failed = true;
	return true;
}
