/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Simulated daemons with their real client and stats sockets. The clock and the network are the
 * simulator's, so no input can make them touch a real one.
 */
#pragma once

#include "control/admin/socket.h"
#include "control/client/socket.h"
#include "fuzz.h"
#include "tests/sim/cluster.h"

#define WORLD_DAEMONS 4 /* the last is the aggregator of the others */

struct world {
	struct cluster *cluster;
	struct event_base *base;
	struct client_server client_servers[WORLD_DAEMONS];
	struct stats_server stats_servers[WORLD_DAEMONS];
};

struct world *world_open(bool with_key);

/* Every client must have gone. Requires that the daemons come to rest, holding nothing. */
void world_close(struct world *world, bool cut_connections);

/* Serves the sockets, and lets a network's round trip pass. */
void world_turn(struct world *world);
void world_settle(struct world *world);
void world_tick(struct world *world);

/* Return the far end of a new connection. */
int world_connect_client(struct world *world, uint32_t daemon);
int world_connect_stats(struct world *world, uint32_t daemon);

/* One of a daemon's control connections, or NULL. */
struct peer *world_take_peer(struct world *world, struct input *input);

static inline struct control *
world_control(struct world *world, uint32_t daemon)
{
	return &world->cluster->nodes[daemon].daemon->control;
}
