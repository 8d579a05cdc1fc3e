/* SPDX-License-Identifier: Apache-2.0 */
/* A daemon's groups and members. Admits joins, and passes each event to whom it concerns. */
#pragma once

#include "control/group/group.h"

/* Starts zeroed but for services.peers and services.switch_ports. */
struct groups {
	struct group_services services;
	LIST_HEAD(, group) all;
	LIST_HEAD(, member) members;
	uint32_t quiet_ticks;
};

struct group *groups_find(const struct groups *groups, uint64_t id);

/* For struct client_events, whose context is the groups. */
int groups_on_request(void *context, struct client *client, const struct ipc_request *request,
		      struct error *error);
void groups_on_client_closed(void *groups, struct client *client, const char *how);

/* Whether the daemon at the far end is a node of one of them. */
bool groups_have_node(const struct groups *groups, const struct peer *peer);

/* Whether an enrolment is for a group that a rank on this host is joining, or is in. */
bool groups_share_job(const struct groups *groups, const struct enrol *enrol);

/* A message "from the rendezvous" or "between the nodes". False if it makes no sense. */
bool groups_on_message(struct groups *groups, struct peer *peer, const struct message *message);
void groups_on_peer(struct groups *groups, struct peer *peer);

/* Takes a message about a lane. */
void groups_on_lcore(struct groups *groups, struct lcore_message *message);

void groups_tick(struct groups *groups);

/* Fails all work, as for GROUP_ON_EXIT. Returns whether every lane has stopped. */
bool groups_prepare_exit(struct groups *groups, bool at_once);

/* Frees the members that are gone. Returns an ended group for the caller to free, or NULL. */
struct group *groups_take_ended(struct groups *groups);
