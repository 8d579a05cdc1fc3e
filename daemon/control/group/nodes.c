/* SPDX-License-Identifier: Apache-2.0 */
#include "control/group/nodes.h"

#include "util/alloc.h"
#include "util/util.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define GUESSED_MBPS 10000 /* of a link that does not say */
#define LAST_WORDS_NS (100 * NS_PER_MS)
#define WRONG_DAEMON "another daemon answers there, so check its control.advertise"

void
node_from_info(struct group_layout *layout, uint32_t node, const struct daemon_info *info)
{
	struct group_node *place = &layout->node[node];

	*place = (struct group_node){.endpoint = info->endpoint, .speed_mbps = info->speed_mbps};
	memcpy(place->name, info->name, NODE_NAME_BYTES);
	memcpy(place->rack, info->rack, NODE_NAME_BYTES);
	if (layout->rails != NULL) {
		layout->rails[node] = (struct node_rails){.list = info->rails};
	}
}

struct daemon_info
node_to_info(const struct nodes *nodes, uint32_t node)
{
	const struct group_layout *layout = nodes->layout;
	const struct group_node *place = &layout->node[node];
	struct daemon_info info = {nodes->all[node].daemon, .endpoint = place->endpoint,
				   .speed_mbps = place->speed_mbps};

	memcpy(info.name, place->name, NODE_NAME_BYTES);
	memcpy(info.rack, place->rack, NODE_NAME_BYTES);
	memcpy(info.address, nodes->all[node].address, IPC_ADDRESS_BYTES);
	if (layout->rails != NULL) {
		info.rails = layout->rails[node].list;
	}
	return info;
}

void
nodes_add(struct nodes *nodes, uint32_t node, const struct daemon_info *info, struct peers *peers)
{
	const struct group_layout *layout = nodes->layout;
	struct remote_node *remote = &nodes->all[node];

	remote->daemon = info->id;
	memcpy(remote->address, info->address, IPC_ADDRESS_BYTES);
	if (group_has_link(layout, node)) {
		remote->peer = peer_get(peers, remote->address, remote->daemon);
	} else if (node != layout->self) {
		nodes_set_done(nodes, node);
	}
}

void
nodes_open(struct nodes *nodes, const struct group_layout *layout, const struct plan *plan,
	   struct peers *peers)
{
	const struct daemon_info *planned = plan->nodes.items;

	*nodes = (struct nodes){layout, .all = must_alloc(layout->node_room, sizeof(*nodes->all))};
	for (uint32_t node = 0; node < layout->nodes; node++) {
		nodes_add(nodes, node, &planned[node], peers);
	}
}

bool
nodes_are_connected(const struct nodes *nodes)
{
	for (uint32_t node = 0; node < nodes->layout->nodes; node++) {
		const struct peer *peer = nodes->all[node].peer;

		if (group_has_link(nodes->layout, node) &&
		    (peer == NULL || peer->state != PEER_READY)) {
			return false;
		}
	}
	return true;
}

bool
nodes_have_losses(const struct nodes *nodes)
{
	for (uint32_t node = 0; node < nodes->layout->nodes; node++) {
		if (nodes->all[node].loss != NULL) {
			return true;
		}
	}
	return false;
}

uint64_t
nodes_bytes_in_flight(const struct nodes *nodes)
{
	uint32_t mbps = nodes->layout->node[nodes->layout->self].speed_mbps;
	uint64_t rtt_ns = 0;

	for (uint32_t node = 0; node < nodes->layout->nodes; node++) {
		const struct peer *peer = nodes->all[node].peer;

		if (peer != NULL && peer->state == PEER_READY &&
		    peer->peers->io->least_rtt_ns != NULL) {
			rtt_ns = MAX(rtt_ns, peer->peers->io->least_rtt_ns(peer));
		}
	}
	/* A rank's window holds a few times this, and must not be what limits the links' credit. */
	return MAX(rtt_ns * (mbps > 0 ? mbps : GUESSED_MBPS) / 8000,
		   group_is_large(nodes->layout)
			   ? (uint64_t)nodes->layout->hosts * nodes->layout->block_bytes *
				     GROUP_LARGE_CREDIT / 4
			   : 0);
}

uint32_t
nodes_find(const struct nodes *nodes, const struct peer *peer)
{
	for (uint32_t node = nodes->layout->nodes; node-- > 0;) {
		if (nodes->all[node].daemon == peer->info.id && node != nodes->layout->self) {
			return node;
		}
	}
	return NO_NODE;
}

uint32_t
nodes_broadcast(const struct nodes *nodes, const struct message *message)
{
	char *text = message_encode(message);
	uint32_t sent = 0;

	for (uint32_t node = 0; node < nodes->layout->nodes; node++) {
		peer_send_text(nodes->all[node].peer, message->id, text);
		sent += nodes->all[node].peer != NULL;
	}
	free(text);
	return sent;
}

void
nodes_review(struct nodes *nodes, const struct peer *peer, bool silenced)
{
	for (uint32_t node = 0; (peer->users > 0 || silenced) && node < nodes->layout->nodes;
	     node++) {
		struct remote_node *remote = &nodes->all[node];
		bool is_right = remote->daemon == peer->info.id,
		     is_lost = peer->state == PEER_CLOSING;

		if (remote->peer == peer ? is_lost || !is_right
					 : silenced && is_right && remote->peer != NULL) {
			remote->loss =
				must_have(strdup(is_lost ? peer->reason.text : WRONG_DAEMON));
			/* After a reset, its last messages may be behind on another connection. */
			remote->certain_ns =
				peer->peers->self->now_ns +
				(peer->reason.code == -EHOSTUNREACH ? 0 : LAST_WORDS_NS);
			peer_put(remote->peer);
			remote->peer = NULL;
		}
	}
}

void
nodes_set_done(struct nodes *nodes, uint32_t node)
{
	struct remote_node *remote = &nodes->all[node];

	peer_put(remote->peer);
	free(remote->loss);
	remote->peer = NULL;
	remote->loss = NULL;
	nodes->hosts_done += !remote->done && node < nodes->layout->hosts;
	remote->done = true;
}
