/* SPDX-License-Identifier: Apache-2.0 */
/* A group's control connections, one to each node that this daemon exchanges packets with. */
#pragma once

#include "control/peer/peer.h"

struct remote_node {
	uint64_t daemon;
	char address[IPC_ADDRESS_BYTES];
	struct peer *peer;   /* NULL without a link, and once done or lost */
	char *loss;	     /* how its connection ended, until the group has acted on that */
	uint64_t certain_ns; /* when the group may act on it */
	uint64_t retry_ns;   /* when a lost aggregator's daemon may serve again */
	bool failed;	     /* an aggregator that was lost without having left by itself */
	bool done;	     /* nothing more is expected from it */
};

struct nodes {
	const struct group_layout *layout;
	struct remote_node *all;
	uint32_t hosts_done;
};

/* Copies what a plan says of a node into a layout, and back. */
void node_from_info(struct group_layout *layout, uint32_t node, const struct daemon_info *info);
struct daemon_info node_to_info(const struct nodes *nodes, uint32_t node);

/* Dials them. Before `all` is freed, each must be set done. */
void nodes_open(struct nodes *nodes, const struct group_layout *layout, const struct plan *plan,
		struct peers *peers);

/* One that has been appended to the layout. */
void nodes_add(struct nodes *nodes, uint32_t node, const struct daemon_info *info,
	       struct peers *peers);
bool nodes_are_connected(const struct nodes *nodes);
bool nodes_have_losses(const struct nodes *nodes);

/* What this host's links carry in the round trip to the farthest node. */
uint64_t nodes_bytes_in_flight(const struct nodes *nodes);

/* The other node at the far end of a connection, or NO_NODE. The newest, if it came back. */
uint32_t nodes_find(const struct nodes *nodes, const struct peer *peer);

/* To every node that has a connection. Returns how many that is. */
uint32_t nodes_broadcast(const struct nodes *nodes, const struct message *message);

/* A connection is ready or lost. With `silenced`, its daemon counts as lost on all of them. */
void nodes_review(struct nodes *nodes, const struct peer *peer, bool silenced);

void nodes_set_done(struct nodes *nodes, uint32_t node);
