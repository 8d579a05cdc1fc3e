/* SPDX-License-Identifier: Apache-2.0 */
/* From the rendezvous's plan to a group that its ranks can use. */
#include "control/group.h"

#include "control/shared_memory.h"
#include "core/util.h"
#include "proto/wire.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MIN_WINDOW_MARKS 4
#define RIVAL_WAIT_NS NS_PER_S

static void
read_nodes(struct group *group, json_t *nodes, struct fields *plan)
{
	json_t *entry;
	size_t index;

	json_array_foreach (nodes, index, entry) {
		struct group_node *node = &group->layout->node[index];
		struct fields fields = {entry, true};

		field_text(&fields, "name", node->name, sizeof(node->name));
		field_text(&fields, "address", group->peers[index].address, IPC_ADDRESS_BYTES);
		group->peers[index].daemon = field_id(&fields, "daemon");
		node->ip = field_number(&fields, "ip", 0, UINT32_MAX);
		node->udp_port = (uint16_t)field_number(&fields, "udp_port", 0, UINT16_MAX);
		node->speed_mbps = field_number(&fields, "speed_mbps", 0, INT32_MAX);
		node->single_frames = json_is_true(json_object_get(entry, "single_frames"));
		plan->valid &= fields.valid;
	}
}

/* Returns a group that holds nothing yet, or NULL if the message has no usable shape. */
static struct group *
read_plan(struct peer *peer, struct fields *fields)
{
	json_t *nodes = field_array(fields, "nodes", 1, GROUP_MAX_NODES);
	json_t *placement = field_array(fields, "host_of_rank", 1, IPC_MAX_RANKS);
	uint64_t id = field_id(fields, "id");
	struct group_layout *layout;
	struct group *group;

	if (!fields->valid || group_find(peer->control, id) != NULL) {
		return NULL;
	}
	layout = group_layout_create((uint32_t)json_array_size(placement),
				     (uint32_t)json_array_size(nodes));
	if (layout == NULL) {
		abort();
	}
	group = control_alloc(1, sizeof(*group));
	group->control = peer->control;
	group->rendezvous = peer;
	group->planned_ns = clock_now_ns();
	group->layout = layout;
	group->peers = control_alloc(layout->nodes, sizeof(*group->peers));
	group->ranks = control_alloc(layout->size, sizeof(*group->ranks));
	LIST_INSERT_HEAD(&peer->control->groups, group, entry);
	snprintf(group->name, sizeof(group->name), "%s",
		 field_string(fields, "name", IPC_NAME_BYTES));
	field_text(fields, "notes", group->notes, sizeof(group->notes));
	field_number(fields, "version", PROTOCOL_VERSION_MIN, PROTOCOL_VERSION);
	layout->id = id;
	layout->lanes = field_number(fields, "lanes", 1, IPC_MAX_LANES);
	layout->mtu = field_number(fields, "mtu", GROUP_MIN_MTU, GROUP_MAX_MTU);
	layout->self = field_number(fields, "self", 0, layout->nodes - 1);
	for (uint32_t rank = 0; rank < layout->size; rank++) {
		json_int_t host = json_integer_value(json_array_get(placement, rank));

		layout->host_of_rank[rank] = (uint16_t)CLAMP(host, 0, UINT16_MAX);
	}
	read_nodes(group, nodes, fields);
	return group;
}

static int
check_role(const struct group *group, struct error *error)
{
	const struct control *control = group->control;
	const struct group_layout *layout = group->layout;

	if (layout->nodes > 1 && (control->port == NULL || layout->mtu > control->self.mtu)) {
		return error_set(error, -EPROTO, "The plan does not fit the port of %s.",
				 control->self.name);
	}
	if (group_is_aggregator(layout, layout->self) &&
	    (!control->self.aggregates || control->draining || control->stopping)) {
		return error_set(error, -ECONNREFUSED, "The daemon on %s %s.", control->self.name,
				 control->self.aggregates ? "is draining" : "does not aggregate");
	}
	return 0;
}

static int
claim_rank(struct group *group, uint32_t index, json_t *ticket, struct error *error)
{
	struct member *member =
		member_find_enrolled(group->rendezvous, (uint64_t)json_integer_value(ticket));
	uint32_t rank = group_rank_at(group->layout, group->layout->self, index);
	struct local_rank *local = &group->local[index];

	if (member == NULL || member->group != NULL || member->join.rank != rank ||
	    member->join.size != group->layout->size) {
		return error_set(error, -ECONNRESET, "Rank %u on host %s is no longer joining.",
				 rank, group->control->self.name);
	}
	local->rings = shared_memory_create("sml-rings", sizeof(*local->rings), &local->rings_fd);
	if (local->rings == NULL) {
		return error_set(error, -ENOMEM,
				 "The daemon on %s cannot create a rank's rings: %s.",
				 group->control->self.name, strerror(errno));
	}
	local->member = member;
	local->client = member->client;
	local->user = member->client->credentials.uid;
	local->client->references++;
	member->group = group;
	member->index = index;
	return 0;
}

static int
set_up(struct group *group, json_t *tickets, bool with_switch, uint32_t *blamed,
       struct error *error)
{
	struct group_layout *layout = group->layout;

	if (group_layout_finish(layout, error) != 0 || check_role(group, error) != 0) {
		return error->code;
	}
	group->local_count = group_local_ranks(layout);
	group->local = control_alloc(group->local_count, sizeof(*group->local));
	for (uint32_t i = 0; i < group->local_count; i++) {
		if (claim_rank(group, i, json_array_get(tickets, i), error) != 0) {
			return error->code;
		}
	}
	for (uint32_t node = 0; node < layout->nodes; node++) {
		if (group_has_link(layout, node)) {
			group->peers[node].peer =
				peer_get(group->control, group->peers[node].address);
		}
	}
	if (with_switch && group->local_count > 0 && switchml_group_claim(group, error) != 0) {
		*blamed = NODE_SWITCH;
		return error->code;
	}
	return group_start_lanes(group, blamed, error);
}

void
group_on_plan(struct peer *peer, struct fields *fields)
{
	json_t *tickets = field_array(fields, "tickets", 0, IPC_MAX_RANKS);
	bool with_switch = json_is_true(json_object_get(fields->message, "switchml"));
	struct group *group = read_plan(peer, fields);
	uint32_t blamed = NO_NODE;
	struct error error;

	if (group != NULL && !fields->valid) {
		group_abandon(group);
	} else if (group != NULL && set_up(group, tickets, with_switch, &blamed, &error) != 0) {
		group_fail(group, &error, blamed);
	}
}

/* Probes can get through although two stations answer for one address. */
static int
check_addresses(struct group *group, uint32_t *blamed, struct error *error)
{
	struct port *port = group->control->port;

	for (uint32_t node = 0; node < group->layout->nodes; node++) {
		if (group->neighbours[node] != NULL &&
		    port_neighbour_check(port, group->neighbours[node], error) != 0) {
			*blamed = node;
			return error_set(error, error->code,
					 "Host %s cannot use its path to %s: %s.",
					 group->control->self.name, group->layout->node[node].name,
					 error->text);
		}
	}
	return 0;
}

static bool
is_proved(const struct group *group)
{
	if (group->lanes_state != LANES_RUNNING || group->lanes_proved != group->layout->lanes) {
		return false;
	}
	for (uint32_t node = 0; node < group->layout->nodes; node++) {
		const struct peer *peer = group->peers[node].peer;

		if (group_has_link(group->layout, node) &&
		    (peer == NULL || peer->state != PEER_READY)) {
			return false;
		}
	}
	return true;
}

/* A rival for this node's address may answer the others' ARP later than the probes take. */
static bool
waits_for_a_rival(const struct group *group)
{
	struct port_info port;

	if (group->layout->nodes == 1 || clock_now_ns() >= group->planned_ns + RIVAL_WAIT_NS) {
		return false;
	}
	port_get_info(group->control->port, &port);
	return port.address_conflict;
}

/*
 * Reports to the rendezvous once both the data paths and the control connections work, and watches
 * the addresses until the group starts.
 */
void
group_review_proof(struct group *group)
{
	uint32_t blamed;
	struct error error;

	if (group->started || !is_proved(group)) {
		return;
	}
	if (check_addresses(group, &blamed, &error) != 0) {
		group_fail(group, &error, blamed);
	} else if (!group->reported_ready && !waits_for_a_rival(group)) {
		group->reported_ready = true;
		peer_send(group->rendezvous, message_about("plan_ready", group->layout->id));
	}
}

static void
welcome(struct group *group, struct local_rank *local)
{
	const struct group_layout *layout = group->layout;
	struct member *member = local->member;
	struct ipc_reply reply;

	ipc_reply_init(&reply, member->joining.id);
	reply.joined.lanes = layout->lanes;
	reply.joined.hosts = layout->hosts;
	reply.joined.mark_bytes = group_mark_bytes(layout);
	reply.joined.min_window_bytes =
		MAX(MAX(MIN_WINDOW_MARKS, layout->lanes) * group_mark_bytes(layout),
		    switchml_group_window_bytes(group));
	member->joining.waiting = false;
	client_reply(member->client, &reply, &local->rings_fd, 1);
	local->rings_fd = -1;
}

static struct group *
find_unstarted(struct peer *peer, struct fields *fields)
{
	struct group *group = group_find(peer->control, field_id(fields, "id"));

	return group != NULL && group->rendezvous == peer ? group : NULL;
}

void
group_on_register(struct peer *peer, struct fields *fields)
{
	struct group *group = find_unstarted(peer, fields);

	if (group != NULL) {
		switchml_group_register(group);
	}
}

void
group_on_start(struct peer *peer, struct fields *fields)
{
	struct group *group = find_unstarted(peer, fields);
	const struct group_layout *layout;

	if (group == NULL) {
		return;
	}
	layout = group->layout;
	group->rendezvous = NULL;
	group->started = true;
	group->started_ns = clock_now_ns();
	group->control->counters.groups_started++;
	log_info("Group \"%s\" started: ranks %u, hosts %u, aggregators %u, lanes %u.", group->name,
		 layout->size, layout->hosts, layout->nodes - layout->hosts, layout->lanes);
	if (group->notes[0] != '\0') {
		log_warning("Group \"%s\": %s", group->name, group->notes);
	}
	for (uint32_t i = 0; i < group->local_count; i++) {
		if (group->local[i].member != NULL && group->local[i].member->joining.waiting) {
			welcome(group, &group->local[i]);
		}
	}
	if (group->error.code != 0) {
		group_announce_failure(group);
	}
	if (group->lanes_state == LANES_STOPPED) {
		group_on_stopped(group);
	}
}

/* Its ranks go back to waiting, for a new plan or a refusal. */
void
group_abandon(struct group *group)
{
	group->rendezvous = NULL;
	group->abandoned = true;
	for (uint32_t i = 0; i < group->local_count; i++) {
		struct local_rank *local = &group->local[i];

		if (local->member != NULL && !local->leaving) {
			local->member->group = NULL;
			local->member = NULL;
			local->leaving = true;
		}
	}
	group_stop_lanes(group);
}

void
group_on_abandon(struct peer *peer, struct fields *fields)
{
	struct group *group = find_unstarted(peer, fields);

	if (group != NULL) {
		group_abandon(group);
	}
}
