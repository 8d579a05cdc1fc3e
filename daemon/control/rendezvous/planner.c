/* SPDX-License-Identifier: Apache-2.0 */
#include "control/rendezvous/planner.h"

#include "control/rendezvous/rail_plan.h"
#include "proto/link/wire.h"
#include "util/alloc.h"
#include "util/util.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DIALLING_NS (2 * NS_PER_S)
#define ONE_HOST_MTU 1500 /* unused, but every plan has one */

static uint32_t
find_daemon(const struct planner *planner, uint64_t id)
{
	for (uint32_t node = 0; node < planner->node_count; node++) {
		if (planner->nodes[node]->info.id == id) {
			return node;
		}
	}
	return NO_NODE;
}

/* The rendezvous's own address is the one at which another host has reached it. */
static const struct daemon_info *
info_of(const struct planner *planner, uint32_t node)
{
	const struct daemon_info *info = &planner->nodes[node]->info;

	if (info->id == planner->peers->self->info.id && planner->hosts > 1) {
		return &planner->nodes[node == 0]->greeting->info;
	}
	return info;
}

static bool
plan_is_out(const struct planner *planner)
{
	return planner->state == PLANNER_PROVING || planner->state == PLANNER_REGISTERING;
}

static void
tell_nodes(const struct planner *planner, enum message_type type)
{
	for (uint32_t node = 0; node < planner->node_count; node++) {
		peer_send(planner->nodes[node], &(struct message){type, .id = planner->id});
	}
}

static void
abandon_plan(struct planner *planner)
{
	if (plan_is_out(planner)) {
		tell_nodes(planner, MESSAGE_ABANDON);
		planner->state = PLANNER_DIALLING;
	}
	planner->node_count = planner->hosts;
}

/* A started group keeps only its ranks, to hold its name. */
static void
release_nodes(struct planner *planner)
{
	for (uint32_t i = 0; i < GROUP_MAX_AGGREGATORS; i++) {
		peer_put(planner->aggregators[i]);
		planner->aggregators[i] = NULL;
	}
	planner->node_count = planner->hosts = 0;
}

void
planner_init(struct planner *planner, struct peers *peers, const struct enrol *first)
{
	*planner = (struct planner){
		.peers = peers,
		.size = first->size,
		.sums_in_racks = first->features & IPC_JOIN_RACKS,
		.ranks = must_alloc(first->size, sizeof(*planner->ranks)),
		.aggregator_names = json_object(),
		.nodes = must_alloc(first->size + GROUP_MAX_AGGREGATORS, sizeof(struct peer *)),
		.host_of_rank = must_alloc(first->size, sizeof(*planner->host_of_rank)),
	};
	memcpy(planner->name, first->name, sizeof(planner->name));
}

/* Nodes hear that a plan is abandoned first, so that they do not report each refused rank. */
void
planner_destroy(struct planner *planner)
{
	abandon_plan(planner);
	release_nodes(planner);
	for (uint32_t rank = 0; planner->error.code != 0 && rank < planner->size; rank++) {
		planner_refuse(planner->ranks[rank], &planner->error);
	}
	json_decref(planner->aggregator_names);
	free((void *)planner->nodes);
	free(planner->host_of_rank);
	free(planner->ranks);
}

void
planner_refuse(struct enrolled_rank rank, const struct error *error)
{
	peer_send(rank.peer,
		  &(struct message){MESSAGE_REFUSE, rank.ticket, .failure.error = *error});
}

/* Forgets an aggregator. A reason, which is a sentence, reaches every host's log and statistics. */
static void
leave_out(struct planner *planner, struct peer *peer, const char *reason)
{
	for (uint32_t i = 0; i < GROUP_MAX_AGGREGATORS; i++) {
		if (planner->aggregators[i] == peer) {
			planner->aggregators[i] = NULL;
			peer_put(peer);
		}
	}
	if (reason != NULL) {
		error_set(&planner->notes, 0, "%s%sAggregator %s was left out: %s",
			  planner->notes.text, planner->notes.text[0] != '\0' ? " " : "",
			  peer->address, reason);
	}
}

/* Whether a daemon can exchange packets with the nodes so far. */
static int
check_node(const struct planner *planner, const struct daemon_info *info, struct error *error)
{
	char address[ENDPOINT_TEXT_BYTES];

	if (!endpoint_is_set(&info->endpoint)) {
		return error_set(error, -ECONNREFUSED,
				 "The daemon on %s has no port, so it serves only one-host groups. "
				 "Run smlctl setup there, or set port.device.",
				 info->name);
	}
	for (uint32_t node = 0; node < planner->node_count; node++) {
		const struct daemon_info *other = info_of(planner, node);
		/* Daemons on one host can share its address, each on sockets of its own. */
		bool are_apart = other->host_tag != 0 && other->host_tag == info->host_tag &&
				 other->endpoint.udp_port != info->endpoint.udp_port &&
				 strcmp(other->mac, info->mac) == 0;

		if (other->id != info->id && !are_apart &&
		    endpoint_compare(&other->endpoint, &info->endpoint) == 0) {
			return error_set(
				error, -EADDRINUSE,
				"Hosts %s (%s) and %s (%s) both use the address %s. Change "
				"port.address on one of them.",
				other->name, other->mac, info->name, info->mac,
				endpoint_address(&info->endpoint, address));
		}
		if (endpoint_is_set(&other->endpoint) && !rdma_plan_connects(other, info)) {
			return error_set(
				error, -ENETUNREACH,
				"Hosts %s (%s) and %s (%s) share no network. Give both the "
				"same kind of port.device.",
				other->name, endpoint_network(&other->endpoint), info->name,
				endpoint_network(&info->endpoint));
		}
		if ((other->seals || info->seals) &&
		    !(other->features & info->features & FEATURE_SEALED)) {
			return error_set(
				error, -ECONNREFUSED,
				"Host %s has control.seal set, but the daemon on %s cannot seal. "
				"It is of release 0.1.0, or in FIPS mode.",
				(info->seals ? info : other)->name,
				(info->features & FEATURE_SEALED ? other : info)->name);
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
smallest_mtu(const struct planner *planner)
{
	uint32_t mtu = GROUP_MAX_MTU;

	for (uint32_t host = 0; host < planner->hosts; host++) {
		mtu = MIN(mtu, info_of(planner, host)->mtu);
	}
	return planner->hosts == 1 ? ONE_HOST_MTU : mtu;
}

static void
add_aggregator(struct planner *planner, struct peer *peer)
{
	struct error error;

	if (peer->state != PEER_READY) {
		leave_out(planner, peer, "It did not answer.");
	} else if (find_daemon(planner, peer->info.id) != NO_NODE) {
		leave_out(planner, peer, NULL); /* it is a host of this group, or has two names */
	} else if (!peer->info.aggregates) {
		leave_out(planner, peer, "Its aggregator.serve is not set.");
	} else if (peer->info.mtu < smallest_mtu(planner)) {
		leave_out(planner, peer, "Its port.mtu is smaller than the hosts'.");
	} else if (planner->sums_in_racks && !(peer->info.features & FEATURE_TREES)) {
		leave_out(planner, peer, "It is of release 0.1.0, and knows no racks.");
	} else if (check_node(planner, &peer->info, &error) != 0) {
		leave_out(planner, peer, error.text);
	} else {
		planner->nodes[planner->node_count++] = peer;
	}
}

/* The rendezvous counts for the version, since it words the plan. */
static void
send_plan(struct planner *planner)
{
	struct daemon_info *nodes = must_alloc(planner->node_count, sizeof(*nodes));
	uint64_t *tickets = must_alloc(planner->size, sizeof(*tickets));
	struct message message = {MESSAGE_PLAN,
				  .plan = {.version = planner->peers->self->info.version_max,
					   .features = planner->peers->self->info.features,
					   .mtu = smallest_mtu(planner),
					   .nodes = {planner->node_count, nodes},
					   .host_of_rank = {planner->size, planner->host_of_rank}}};
	struct plan *plan = &message.plan;
	char *shared = NULL, *text;
	bool sealed = false;

	plan->features &= ~planner->lacked_features;
	if (planner->aggregators_off || planner->hosts < GROUP_MIN_TEAM) {
		plan->features &= ~FEATURE_TAKEOVER;
	}
	plan->sums_in_racks = planner->sums_in_racks;
	plan->requires_aggregator = planner->aggregators_required;
	memcpy(plan->name, planner->name, sizeof(plan->name));
	memcpy(plan->notes, planner->notes.text, sizeof(plan->notes));
	for (uint32_t node = 0; node < planner->node_count; node++) {
		nodes[node] = *info_of(planner, node);
		plan->lanes = MAX(plan->lanes, nodes[node].lcores);
		plan->version = MIN(plan->version, nodes[node].version_max);
		plan->features &= nodes[node].features;
		sealed |= nodes[node].seals;
	}
	if (sealed) {
		randombytes_buf(plan->salt, sizeof(plan->salt));
		switchml_plan_veto(
			&planner->with_switch,
			"A host has control.seal set, and a switch cannot sum sealed packets.");
	} else {
		plan->features &= ~FEATURE_SEALED;
	}
	if (switchml_plan_decide(&planner->with_switch, planner->hosts, plan, &planner->error) ==
	    0) {
		rdma_plan_decide(&planner->rdma, plan);
		rail_plan_finish(plan);
		randombytes_buf(&message.id, sizeof(message.id));
		planner->id = message.id;
		planner->state = PLANNER_PROVING;
		planner->saw_outage = false;
		memset(planner->ready, false, sizeof(planner->ready));
	}
	for (; plan_is_out(planner) && plan->self < planner->node_count; plan->self++) {
		plan->tickets = (struct list){0, tickets};
		for (uint32_t rank = 0; rank < planner->size; rank++) {
			if (planner->host_of_rank[rank] == plan->self) {
				tickets[plan->tickets.count++] = planner->ranks[rank].ticket;
			}
		}
		text = message_encode_plan(&message, &shared);
		peer_send_text(planner->nodes[plan->self], message.id, text);
		free(text);
	}
	free(shared);
	free(nodes);
	free(tickets);
}

/* Sends a plan, once every aggregator has answered or had its time. */
void
planner_poll(struct planner *planner)
{
	struct peer **first = planner->aggregators, **end = first + GROUP_MAX_AGGREGATORS;
	bool waits = planner->state != PLANNER_DIALLING;

	for (uint32_t node = 0; plan_is_out(planner) && node < planner->node_count; node++) {
		planner->saw_outage |= peer_is_overdue(planner->nodes[node]);
	}
	for (struct peer **peer = first; !waits && peer < end; peer++) {
		waits = *peer != NULL && (*peer)->state != PEER_READY &&
			planner->peers->self->now_ns < planner->dialling_deadline_ns;
	}
	if (waits) {
		return;
	}
	for (struct peer **peer = first; peer < end; peer++) {
		if (*peer != NULL) {
			add_aggregator(planner, *peer);
		}
	}
	if (planner->aggregators_required && planner->hosts >= GROUP_MIN_TEAM &&
	    planner->node_count == planner->hosts) {
		error_set(&planner->error, -ECONNREFUSED,
			  "Group \"%s\" requires an aggregator and has none. %s", planner->name,
			  planner->notes.text[0] != '\0' ? planner->notes.text
			  : planner->aggregators_off	 ? "Another rank has turned them off."
							 : "List a spare host in aggregator.use.");
	} else {
		send_plan(planner);
	}
}

static int
place_hosts(struct planner *planner)
{
	for (uint32_t rank = 0; rank < planner->size; rank++) {
		uint32_t host = find_daemon(planner, planner->ranks[rank].peer->info.id);

		if (host == NO_NODE && planner->hosts == GROUP_MAX_HOSTS) {
			return error_set(&planner->error, -EINVAL,
					 "A group spans at most %d hosts.", GROUP_MAX_HOSTS);
		}
		if (host == NO_NODE) {
			host = planner->hosts++;
			planner->nodes[planner->node_count++] = planner->ranks[rank].peer;
		}
		planner->host_of_rank[rank] = host;
	}
	for (uint32_t host = 0; planner->hosts > 1 && host < planner->hosts; host++) {
		if (check_node(planner, info_of(planner, host), &planner->error) != 0) {
			return planner->error.code;
		}
	}
	return 0;
}

void
planner_add_rank(struct planner *planner, struct enrolled_rank rank, const struct enrol *enrol)
{
	char(*names)[PEER_ADDRESS_BYTES] = enrol->aggregators.items;
	uint32_t count = 0;
	const char *name;
	json_t *value;

	planner->ranks[enrol->rank] = rank;
	planner->lacked_features |=
		enrol->features & IPC_FEATURE_ANY_SOURCE ? 0 : FEATURE_ANY_SOURCE;
	planner->lacked_features |=
		enrol->features & IPC_FEATURE_MANY_LANES ? 0 : FEATURE_MANY_LANES;
	planner->aggregators_off |= enrol->offload == IPC_OFFLOAD_OFF;
	planner->aggregators_required |= enrol->offload == IPC_OFFLOAD_REQUIRE;
	for (uint32_t i = 0; i < enrol->aggregators.count; i++) {
		json_object_set_new(planner->aggregator_names, names[i], json_true());
	}
	switchml_plan_take_offer(&planner->with_switch, enrol, rank.peer->info.name);
	rdma_plan_take_offer(&planner->rdma, enrol, rank.peer->info.name);
	if (++planner->enrolled < planner->size || place_hosts(planner) != 0) {
		return;
	}
	json_object_foreach (planner->aggregator_names, name, value) {
		if (!planner->aggregators_off && planner->hosts >= GROUP_MIN_TEAM &&
		    count < GROUP_MAX_AGGREGATORS) {
			planner->aggregators[count++] = peer_get(planner->peers, name, 0);
		}
	}
	planner->state = PLANNER_DIALLING;
	planner->dialling_deadline_ns = planner->peers->self->now_ns + DIALLING_NS;
	planner_poll(planner);
}

static void
take_ready(struct planner *planner, uint32_t sender)
{
	planner->ready[sender] = true;
	if (memchr(planner->ready, false, planner->node_count) != NULL) {
		return;
	}
	if (planner->with_switch.planned && planner->state == PLANNER_PROVING) {
		planner->state = PLANNER_REGISTERING;
		memset(planner->ready, false, planner->hosts);
		tell_nodes(planner, MESSAGE_REGISTER);
	} else {
		planner->state = PLANNER_STARTED;
		tell_nodes(planner, MESSAGE_START);
		release_nodes(planner);
	}
}

static void
plan_without(struct planner *planner, struct peer *aggregator, const char *reason)
{
	abandon_plan(planner);
	leave_out(planner, aggregator, reason);
	planner_poll(planner);
}

/* The group can go on after an outage, or without the switch, RDMA or aggregator that failed. */
void
planner_on_message(struct planner *planner, const struct peer *peer, const struct message *message)
{
	const struct error *reported = &message->failure.error;
	uint32_t sender = plan_is_out(planner) ? find_daemon(planner, peer->info.id) : NO_NODE;
	bool blames_other = sender < planner->hosts && message->blamed < planner->node_count;
	uint32_t culprit = blames_other ? message->blamed : sender;

	if (sender == NO_NODE) {
		return;
	}
	if (message->type == MESSAGE_PLAN_READY) {
		take_ready(planner, sender);
	} else if (message->blamed == NODE_SWITCH && planner->with_switch.planned) {
		abandon_plan(planner);
		switchml_plan_veto(&planner->with_switch, reported->text);
		planner_poll(planner);
	} else if (planner->saw_outage ? culprit < planner->hosts
				       : rdma_plan_veto(&planner->rdma, &message->failure)) {
		abandon_plan(planner);
		planner_poll(planner);
	} else if (culprit >= planner->hosts) {
		plan_without(planner, planner->nodes[culprit], reported->text);
	} else {
		planner->error = *reported;
	}
}

void
planner_on_peer_lost(struct planner *planner, struct peer *peer)
{
	struct error reason;

	for (uint32_t i = 0; i < GROUP_MAX_AGGREGATORS; i++) {
		if (planner->aggregators[i] == peer) {
			error_set(&reason, 0, "Its control connection failed: %s.",
				  peer->reason.text);
			plan_without(planner, peer, reason.text);
		}
	}
}
