/* SPDX-License-Identifier: Apache-2.0 */
#include "control/group/create.h"

#include "control/peer/seal.h"
#include "plan/lane_end.h"
#include "proto/link/wire.h"
#include "util/alloc.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static struct group_layout *
read_layout(uint64_t id, const struct plan *plan, const struct cluster_key *key,
	    struct error *error)
{
	struct group_layout *layout =
		group_layout_create(plan->host_of_rank.count, plan->nodes.count);
	const uint32_t *host_of_rank = plan->host_of_rank.items;
	const struct daemon_info *nodes = plan->nodes.items;

	layout->id = id;
	layout->version = plan->version;
	layout->features = plan->features;
	layout->lanes = plan->lanes;
	layout->mtu = plan->mtu;
	layout->self = plan->self;
	layout->has_tree = plan->features & FEATURE_TREES;
	layout->has_takeover = plan->features & FEATURE_TAKEOVER;
	layout->has_runs = plan->features & FEATURE_RUNS;
	layout->sums_in_racks = plan->sums_in_racks;
	layout->added_nodes = plan->added_nodes;
	if (plan->features & FEATURE_SEALED && key != NULL) {
		seal_layout(layout, key, plan->salt);
	}
	for (uint32_t rank = 0; rank < layout->size; rank++) {
		layout->host_of_rank[rank] = (uint16_t)host_of_rank[rank];
	}
	if (plan->features & FEATURE_RAILS) {
		layout->rails = must_alloc(layout->nodes, sizeof(*layout->rails));
	}
	for (uint32_t node = 0; node < layout->nodes; node++) {
		node_from_info(layout, node, &nodes[node]);
	}
	if (group_layout_finish(layout, error) != 0) {
		group_layout_free(layout);
		return NULL;
	}
	return layout;
}

static bool
fits_ports(const struct self *self, const struct group_layout *layout)
{
	for (uint32_t lane = 0; layout->nodes > 1 && lane < layout->lanes; lane++) {
		uint32_t rail = group_lane_end(layout, layout->self, lane).rail;

		if (rail >= self->info.rails.count ||
		    layout->mtu > self->info.rails.all[rail].mtu) {
			return false;
		}
	}
	return true;
}

static int
set_up(struct group *group, struct group_services *services, const struct plan *plan,
       struct member *const *members, struct failure *failure)
{
	const struct self *self = group->self;
	struct error *error = &failure->error;

	if (!fits_ports(self, group->layout)) {
		return error_set(error, -EPROTO, "The plan does not fit the port of %s.",
				 self->info.name);
	}
	if (group->ranks.local_count == 0 &&
	    (!self->info.aggregates || self->draining || self->stopping)) {
		return error_set(error, -ECONNREFUSED, "The daemon on %s %s.", self->info.name,
				 self->info.aggregates ? "is draining" : "does not aggregate");
	}
	if (group->layout->sealed ? plan->with_switch
				  : self->settings->control.seal &&
					    (group->layout->nodes > 1 || plan->with_switch)) {
		return error_set(
			error, -ECONNREFUSED,
			"Host %s has control.seal set, and the plan does not seal all data.",
			self->info.name);
	}
	for (uint32_t i = 0; i < group->ranks.local_count; i++) {
		if (ranks_claim(&group->ranks, i, i < plan->tickets.count ? members[i] : NULL,
				group, error) != 0) {
			return error->code;
		}
	}
	if (plan->with_switch && group->ranks.local_count > 0) {
		group->with_switch =
			switchml_open(&services->switch_ports, group->name, group->layout, error);
		if (group->with_switch == NULL) {
			failure->kind = FAILURE_SWITCH;
			return error->code;
		}
	}
	return group_lanes_start(&group->lanes, &group->ranks,
				 switchml_lane_setup(group->with_switch), group, failure);
}

struct group *
group_create(struct group_services *services, struct peer *rendezvous, const struct message *plan,
	     struct member *const *members, struct error *error)
{
	struct group_layout *layout =
		read_layout(plan->id, &plan->plan, services->peers->key, error);
	struct self *self = services->peers->self;
	struct failure failure = {0};
	struct group *group;

	if (layout == NULL) {
		return NULL;
	}
	/* Finding out takes seconds, and a job makes many groups on the same hosts. */
	if (self->settings->is_private && plan->plan.rdma_failure[0] != '\0') {
		error_set(&self->no_rdma, 0, "an earlier group found this: %s",
			  plan->plan.rdma_failure);
	}
	group = must_alloc(1, sizeof(*group));
	*group = (struct group){.self = self,
				.layout = layout,
				.rendezvous = rendezvous,
				.planned_ns = self->now_ns,
				.saw_conflict = self_has_address_conflict(self),
				.started_ns = NEVER,
				.lanes = {layout, self, .budget = &services->budget}};
	self->is_quiet = false;
	group->aggregators = (struct aggregators){layout,
						  &group->nodes,
						  &group->lanes,
						  services->peers,
						  group->name,
						  group->notes,
						  plan->plan.lost_aggregators,
						  plan->plan.requires_aggregator,
						  strlen(plan->plan.notes)};
	group->recruiter = (struct recruiter){&group->aggregators,
					      .salt = {plan->plan.salt[0], plan->plan.salt[1]}};
	memcpy(group->name, plan->plan.name, sizeof(group->name));
	memcpy(group->notes, plan->plan.notes, sizeof(group->notes));
	nodes_open(&group->nodes, layout, &plan->plan, services->peers);
	ranks_init(&group->ranks, layout);
	if (set_up(group, services, &plan->plan, members, &failure) != 0) {
		group_fail(group, &failure);
	}
	return group;
}

void
group_free(struct group *group)
{
	switchml_free(group->with_switch);
	group_lanes_destroy(&group->lanes);
	ranks_destroy(&group->ranks);
	free(group->nodes.all);
	group_layout_free(group->layout);
	free(group);
}
