/* SPDX-License-Identifier: Apache-2.0 */
/* Turns a full set of seats into a running group. An aggregator that fails costs one more round. */
#include "control/formation.h"

#include "core/text.h"
#include "core/util.h"
#include "proto/wire.h"

#include <errno.h>
#include <stdlib.h>

#define SCOUTING_NS (2 * NS_PER_S)
#define MIN_HOSTS_FOR_AGGREGATORS 3 /* two hosts already send no more than the tensor */
#define ONE_HOST_MTU 1500	    /* unused, but every plan has one */

static const struct daemon_info *
info_of(const struct formation *formation, uint32_t node)
{
	return &formation->nodes[node].peer->info;
}

static uint32_t
find_daemon(const struct formation *formation, uint64_t id)
{
	for (uint32_t node = 0; node < formation->node_count; node++) {
		if (info_of(formation, node)->id == id) {
			return node;
		}
	}
	return NO_NODE;
}

static void
tell_nodes(const struct formation *formation, const char *type)
{
	for (uint32_t node = 0; node < formation->node_count; node++) {
		peer_send(formation->nodes[node].peer, message_about(type, formation->id));
	}
}

static void
abandon_plan(struct formation *formation)
{
	if (formation->state == FORMATION_PROVING) {
		tell_nodes(formation, "abandon");
		formation->state = FORMATION_SCOUTING;
	}
	formation->node_count = formation->hosts;
}

void
planner_end(struct formation *formation)
{
	abandon_plan(formation);
	for (uint32_t i = 0; i < GROUP_MAX_AGGREGATORS; i++) {
		peer_put(formation->aggregators[i]);
		formation->aggregators[i] = NULL;
	}
	free(formation->nodes);
	free(formation->host_of_rank);
	formation->nodes = NULL;
	formation->host_of_rank = NULL;
	formation->node_count = formation->hosts = 0;
}

/* Forgets an aggregator. A reason, which is a sentence, reaches every host's log and statistics. */
static void
leave_out(struct formation *formation, struct peer *peer, const char *reason)
{
	for (uint32_t i = 0; i < GROUP_MAX_AGGREGATORS; i++) {
		if (formation->aggregators[i] == peer) {
			formation->aggregators[i] = NULL;
			peer_put(peer);
		}
	}
	if (reason != NULL) {
		error_set(&formation->notes, 0, "%s%sAggregator %s was left out: %s",
			  formation->notes.text, formation->notes.text[0] != '\0' ? " " : "",
			  peer->address, reason);
	}
}

/* Whether a daemon can exchange packets with the nodes so far. */
static int
check_node(const struct formation *formation, const struct daemon_info *info, struct error *error)
{
	char ip[IP_TEXT_BYTES];

	if (info->ip == 0) {
		return error_set(error, -ECONNREFUSED,
				 "The daemon on %s has no port, so it serves only one-host groups. "
				 "Run smlctl "
				 "setup there, or set port.device.",
				 info->name);
	}
	for (uint32_t node = 0; node < formation->node_count; node++) {
		const struct daemon_info *other = info_of(formation, node);

		if (other->id == info->id) {
			continue;
		}
		if (other->ip == info->ip) {
			return error_set(
				error, -EADDRINUSE,
				"Hosts %s (%s) and %s (%s) both use the address %s. Change "
				"port.address on one of them.",
				other->name, other->mac, info->name, info->mac,
				text_of_ip(info->ip, ip));
		}
		if (other->version_min > info->version_max ||
		    other->version_max < info->version_min) {
			return error_set(error, -EPROTONOSUPPORT,
					 "No protocol version is shared by hosts %s and %s. "
					 "Upgrade the older one.",
					 other->name, info->name);
		}
	}
	return 0;
}

static uint32_t
smallest_mtu(const struct formation *formation)
{
	uint32_t mtu = GROUP_MAX_MTU;

	for (uint32_t host = 0; host < formation->hosts; host++) {
		mtu = MIN(mtu, info_of(formation, host)->mtu);
	}
	return formation->hosts == 1 ? ONE_HOST_MTU : mtu;
}

static void
add_aggregator(struct formation *formation, struct peer *peer)
{
	struct error error;

	if (peer->state != PEER_READY) {
		leave_out(formation, peer, "It did not answer.");
	} else if (find_daemon(formation, peer->info.id) != NO_NODE) {
		leave_out(formation, peer, NULL); /* it is a host of this group, or has two names */
	} else if (!peer->info.aggregates) {
		leave_out(formation, peer, "Its aggregator.serve is not set.");
	} else if (peer->info.mtu < smallest_mtu(formation)) {
		leave_out(formation, peer, "Its port.mtu is smaller than the hosts'.");
	} else if (check_node(formation, &peer->info, &error) != 0) {
		leave_out(formation, peer, error.text);
	} else {
		formation->nodes[formation->node_count++].peer = peer;
	}
}

/* The part of the plan that every node gets. */
static json_t *
describe_plan(const struct formation *formation)
{
	json_t *plan = message_about("plan", formation->id);
	json_t *nodes = json_array(), *placement = json_array();
	uint32_t lanes = 1, switch_lanes, version = PROTOCOL_VERSION;

	for (uint32_t node = 0; node < formation->node_count; node++) {
		const struct daemon_info *info = info_of(formation, node);

		lanes = MAX(lanes, info->lcores);
		version = MIN(version, info->version_max);
		json_array_append_new(nodes, json_pack("{ss sI ss sI sI sI sb}", "name", info->name,
						       "daemon", (json_int_t)info->id, "address",
						       info->address, "ip", (json_int_t)info->ip,
						       "udp_port", (json_int_t)info->udp_port,
						       "speed_mbps", (json_int_t)info->speed_mbps,
						       "single_frames", info->single_frames));
	}
	for (uint32_t rank = 0; rank < formation->size; rank++) {
		json_array_append_new(placement, json_integer(formation->host_of_rank[rank]));
	}
	json_object_set_new(plan, "name", json_string(formation->name));
	json_object_set_new(plan, "notes", json_string(formation->notes.text));
	json_object_set_new(plan, "nodes", nodes);
	json_object_set_new(plan, "host_of_rank", placement);
	switch_lanes = switchml_plan_describe(&formation->switchml, plan);
	with_number(plan, "version", version);
	with_number(plan, "lanes", MAX(lanes, switch_lanes));
	return with_number(plan, "mtu", smallest_mtu(formation));
}

static void
send_plan(struct formation *formation)
{
	json_t *common;

	randombytes_buf(&formation->id, sizeof(formation->id));
	formation->state = FORMATION_PROVING;
	common = describe_plan(formation);
	for (uint32_t node = 0; node < formation->node_count; node++) {
		json_t *plan = json_copy(common), *tickets = json_array();

		for (uint32_t rank = 0; rank < formation->size; rank++) {
			if (formation->host_of_rank[rank] == node) {
				json_array_append_new(
					tickets,
					json_integer((json_int_t)formation->seats[rank].ticket));
			}
		}
		json_object_set_new(plan, "tickets", tickets);
		formation->nodes[node].ready = false;
		peer_send(formation->nodes[node].peer, with_number(plan, "self", node));
	}
	json_decref(common);
}

/* Sends a plan, once every aggregator has answered or had its time. */
static void
try_plan(struct formation *formation)
{
	struct error error;

	for (uint32_t i = 0; i < GROUP_MAX_AGGREGATORS; i++) {
		if (formation->aggregators[i] != NULL &&
		    formation->aggregators[i]->state != PEER_READY &&
		    clock_now_ns() < formation->scouting_deadline_ns) {
			return;
		}
	}
	for (uint32_t i = 0; i < GROUP_MAX_AGGREGATORS; i++) {
		if (formation->aggregators[i] != NULL) {
			add_aggregator(formation, formation->aggregators[i]);
		}
	}
	if (formation->aggregators_required && formation->hosts >= MIN_HOSTS_FOR_AGGREGATORS &&
	    formation->node_count == formation->hosts) {
		error_set(&error, -ECONNREFUSED,
			  "Group \"%s\" requires an aggregator and has none. %s", formation->name,
			  formation->notes.text[0] != '\0' ? formation->notes.text
			  : formation->aggregators_off	   ? "Another rank has turned them off."
						       : "List a spare host in aggregator.use.");
		formation_refuse(formation, &error);
		return;
	}
	if (switchml_plan_decide(formation, &error) != 0) {
		formation_refuse(formation, &error);
		return;
	}
	send_plan(formation);
}

static int
place_hosts(struct formation *formation, struct error *error)
{
	formation->nodes = control_alloc(GROUP_MAX_NODES, sizeof(*formation->nodes));
	formation->host_of_rank = control_alloc(formation->size, sizeof(*formation->host_of_rank));
	for (uint32_t rank = 0; rank < formation->size; rank++) {
		struct peer *peer = formation->seats[rank].peer;
		uint32_t host = find_daemon(formation, peer->info.id);

		if (host == NO_NODE && formation->hosts == GROUP_MAX_HOSTS) {
			return error_set(error, -EINVAL, "A group spans at most %d hosts.",
					 GROUP_MAX_HOSTS);
		}
		if (host == NO_NODE) {
			host = formation->hosts++;
			formation->nodes[formation->node_count++].peer = peer;
		}
		formation->host_of_rank[rank] = (uint16_t)host;
	}
	for (uint32_t host = 0; formation->hosts > 1 && host < formation->hosts; host++) {
		if (check_node(formation, info_of(formation, host), error) != 0) {
			return error->code;
		}
	}
	return 0;
}

void
planner_begin(struct formation *formation)
{
	struct error error;
	uint32_t count = 0;
	const char *name;
	json_t *value;

	formation->state = FORMATION_SCOUTING;
	if (place_hosts(formation, &error) != 0) {
		formation_refuse(formation, &error);
		return;
	}
	if (!formation->aggregators_off && formation->hosts >= MIN_HOSTS_FOR_AGGREGATORS) {
		json_object_foreach (formation->aggregator_names, name, value) {
			formation->aggregators[count++] = peer_get(formation->control, name);
		}
	}
	formation->scouting_deadline_ns = clock_now_ns() + SCOUTING_NS;
	try_plan(formation);
}

/* The formation whose plan the message is about, and the sender's node in it. */
static struct formation *
find_proving(struct peer *peer, struct fields *fields, uint32_t *node)
{
	uint64_t id = field_id(fields, "id");
	struct formation *formation;

	LIST_FOREACH (formation, &peer->control->formations, entry) {
		if (formation->state == FORMATION_PROVING && formation->id == id) {
			*node = find_daemon(formation, peer->info.id);
			return *node != NO_NODE ? formation : NULL;
		}
	}
	return NULL;
}

void
planner_on_ready(struct peer *peer, struct fields *fields)
{
	uint32_t node;
	struct formation *formation = find_proving(peer, fields, &node);

	if (formation == NULL) {
		return;
	}
	formation->nodes[node].ready = true;
	for (node = 0; node < formation->node_count; node++) {
		if (!formation->nodes[node].ready) {
			return;
		}
	}
	if (formation->switchml.planned && !formation->switchml.registering) {
		formation->switchml.registering = true;
		for (node = 0; node < formation->hosts; node++) {
			formation->nodes[node].ready = false;
		}
		tell_nodes(formation, "register");
		return;
	}
	tell_nodes(formation, "start");
	formation->state = FORMATION_RUNNING;
	planner_end(formation);
}

static void
plan_without(struct formation *formation, struct peer *aggregator, const char *reason)
{
	abandon_plan(formation);
	leave_out(formation, aggregator, reason);
	try_plan(formation);
}

void
planner_on_failed(struct peer *peer, struct fields *fields)
{
	uint32_t node, blamed = field_number(fields, "blamed", 0, NO_NODE);
	struct formation *formation = find_proving(peer, fields, &node);
	struct error error;

	field_error(fields, &error);
	if (formation == NULL) {
		return;
	}
	if (blamed == NODE_SWITCH && formation->switchml.planned) {
		abandon_plan(formation);
		switchml_plan_veto(&formation->switchml, error.text);
		try_plan(formation);
		return;
	}
	if (node < formation->hosts && blamed < formation->node_count) {
		node = blamed;
	}
	if (node < formation->hosts) {
		formation_refuse(formation, &error);
	} else {
		plan_without(formation, formation->nodes[node].peer, error.text);
	}
}

void
planner_peer_ready(struct peer *peer)
{
	struct formation *formation, *next;

	LIST_FOREACH_SAFE (formation, &peer->control->formations, entry, next) {
		planner_tick(formation);
	}
}

void
planner_peer_lost(struct formation *formation, struct peer *peer)
{
	struct error reason;

	for (uint32_t i = 0; i < GROUP_MAX_AGGREGATORS; i++) {
		if (formation->aggregators[i] == peer) {
			error_set(&reason, 0, "Its control connection failed: %s.",
				  peer->reason.text);
			plan_without(formation, peer, reason.text);
			return;
		}
	}
}

void
planner_tick(struct formation *formation)
{
	if (formation->state == FORMATION_SCOUTING) {
		try_plan(formation);
	}
}
