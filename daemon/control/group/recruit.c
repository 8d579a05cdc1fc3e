/* SPDX-License-Identifier: Apache-2.0 */
#include "control/group/recruit.h"

#include "plan/lane_end.h"
#include "util/alloc.h"
#include "util/util.h"

#include <string.h>

#define ROUND_NS NS_PER_S
#define ROUND_AFTER_REFUSAL_NS (4 * NS_PER_S)
#define DIALLING_NS NS_PER_S

/* Of the candidate, or NULL if there is no need to dial it. */
static const char *
address_of(const struct aggregators *aggregators, uint32_t candidate)
{
	const struct settings *settings = aggregators->peers->self->settings;
	const struct remote_node *all = aggregators->nodes->all;
	uint32_t index = candidate - settings->aggregator.use_count;
	uint32_t node = aggregators->layout->hosts + index;

	if (candidate < settings->aggregator.use_count) {
		return settings->aggregator.use[candidate];
	}
	for (uint32_t later = node + 1; later < aggregators->layout->nodes; later++) {
		if (strcmp(all[later].address, all[node].address) == 0) {
			return NULL;
		}
	}
	return aggregators->lost >> index & 1 ? all[node].address : NULL;
}

static bool
is_on_network(const struct group_layout *layout, const struct daemon_info *info)
{
	const struct endpoint *network = group_lane_end(layout, layout->self, 0).endpoint;
	bool is_on = layout->rails == NULL && endpoint_shares_network(&info->endpoint, network);

	for (uint32_t rail = 0; layout->rails != NULL && rail < info->rails.count; rail++) {
		is_on |= endpoint_shares_network(&info->rails.all[rail].endpoint, network);
	}
	return is_on;
}

/* The daemon itself checks the rest, when it gets the plan. */
static bool
is_wanted(const struct aggregators *aggregators, const struct peer *peer)
{
	const struct group_layout *layout = aggregators->layout;
	const struct daemon_info *info = &peer->info;
	uint32_t node = nodes_find(aggregators->nodes, peer);

	if (node != NO_NODE &&
	    (!group_is_aggregator(layout, node) ||
	     !(aggregators->lost & group_aggregator_bit(layout, node)) ||
	     peer->peers->self->now_ns < aggregators->nodes->all[node].retry_ns)) {
		return false;
	}
	return info->aggregates && info->id != peer->peers->self->info.id &&
	       (layout->features & ~info->features) == 0 && info->version_min <= layout->version &&
	       layout->version <= info->version_max && is_on_network(layout, info);
}

static void
send_plan(const struct recruiter *recruiter)
{
	const struct aggregators *aggregators = recruiter->aggregators;
	const struct group_layout *layout = aggregators->layout;
	struct daemon_info *nodes = must_alloc(layout->nodes + 1, sizeof(*nodes));
	uint32_t *host_of_rank = must_alloc(layout->size, sizeof(*host_of_rank));
	struct message message = {MESSAGE_PLAN, layout->id,
				  .plan = {.version = layout->version,
					   .features = layout->features,
					   .lanes = layout->lanes,
					   .mtu = layout->mtu,
					   .salt = {recruiter->salt[0], recruiter->salt[1]},
					   .sums_in_racks = layout->sums_in_racks,
					   .added_nodes = layout->added_nodes + 1,
					   .lost_aggregators = aggregators->lost,
					   .nodes = {layout->nodes + 1, nodes},
					   .host_of_rank = {layout->size, host_of_rank},
					   .self = layout->nodes}};

	snprintf(message.plan.name, sizeof(message.plan.name), "%s", aggregators->group_name);
	for (uint32_t node = 0; node < layout->nodes; node++) {
		nodes[node] = node_to_info(aggregators->nodes, node);
	}
	nodes[layout->nodes] = recruiter->peer->info;
	for (uint32_t rank = 0; rank < layout->size; rank++) {
		host_of_rank[rank] = layout->host_of_rank[rank];
	}
	peer_send(recruiter->peer, &message);
	free(nodes);
	free(host_of_rank);
}

void
recruiter_drop(struct recruiter *recruiter)
{
	peer_put(recruiter->peer);
	recruiter->peer = NULL;
	recruiter->has_asked = false;
}

/* Returns whether to go on with the next candidate. */
static bool
review_candidate(struct recruiter *recruiter, uint64_t now_ns)
{
	bool is_ready = recruiter->peer->state == PEER_READY;

	if (recruiter->has_asked || (!is_ready && now_ns < recruiter->due_ns)) {
		return false;
	}
	if (is_ready && is_wanted(recruiter->aggregators, recruiter->peer)) {
		send_plan(recruiter);
		recruiter->has_asked = true;
		return false;
	}
	recruiter_drop(recruiter);
	return true;
}

void
recruiter_poll(struct recruiter *recruiter)
{
	const struct aggregators *aggregators = recruiter->aggregators;
	const struct group_layout *layout = aggregators->layout;
	const struct self *self = aggregators->peers->self;
	uint32_t candidates = self->settings->aggregator.use_count + layout->nodes - layout->hosts;

	if (layout->nodes == layout->node_room ||
	    (recruiter->next == 0 && self->now_ns < recruiter->due_ns)) {
		return;
	}
	while (recruiter->peer == NULL || review_candidate(recruiter, self->now_ns)) {
		const char *address;

		/* All groups start a round at the same tick, and so share their connections. */
		if (recruiter->next >= candidates) {
			recruiter->due_ns =
				roundup(self->now_ns + 1,
					recruiter->was_refused ? ROUND_AFTER_REFUSAL_NS : ROUND_NS);
			recruiter->next = 0;
			recruiter->was_refused = false;
			return;
		}
		address = address_of(aggregators, recruiter->next++);
		recruiter->peer = address != NULL ? peer_get(aggregators->peers, address, 0) : NULL;
		recruiter->due_ns = self->now_ns + DIALLING_NS;
	}
}

void
recruiter_take_answer(struct recruiter *recruiter, const struct peer *peer,
		      const struct error *refusal)
{
	struct aggregators *aggregators = recruiter->aggregators;
	struct message news = {MESSAGE_AGGREGATOR_ADDED, aggregators->layout->id,
			       .blamed = aggregators->layout->nodes, .daemon = peer->info};

	if (peer != recruiter->peer || !recruiter->has_asked) {
		return;
	}
	if (refusal->code != 0) {
		log_debug("Group \"%s\": %s", aggregators->group_name, refusal->text);
		recruiter->was_refused = true;
	} else {
		for (uint32_t host = 0; host < aggregators->layout->hosts; host++) {
			peer_send(aggregators->nodes->all[host].peer, &news);
		}
		aggregators_add(aggregators, news.blamed, &news.daemon);
	}
	recruiter_drop(recruiter);
}
