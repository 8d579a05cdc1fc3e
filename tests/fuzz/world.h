/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Control threads of several daemons on one event loop. Their clock, randomness, ports and lcores
 * are doubles, and so are name lookup and connect(): no input can make them touch the network.
 */
#pragma once

#include "control/peer.h"
#include "fuzz.h"

#define WORLD_DAEMONS 4 /* the last is the aggregator of the others */

struct port {
	uint32_t ip;
	uint32_t neighbours;
	bool capturing;
};

struct daemon {
	struct control control;
	struct settings settings;
	struct port port;
	struct lcores lcores;
	struct lane_handle *lanes[64]; /* running */
	uint32_t lane_count;
};

struct world {
	struct event_base *base;
	struct daemon daemons[WORLD_DAEMONS];
	uint64_t now_ns;
	uint64_t random;
	bool detach_interrupts; /* how lanes answer */
	bool paths_are_down;
};

struct world *world_open(bool with_key);

/* Every client must have gone. Requires that the daemons come to rest, holding nothing. */
void world_close(struct world *world, bool cut_connections);

/* Runs each control thread and its lcores once. */
void world_turn(struct world *world);
void world_settle(struct world *world);
void world_tick(struct world *world);

/* Return the far end of a new connection. */
int world_connect_client(struct daemon *daemon);
int world_connect_peer(struct daemon *daemon);
int world_connect_asker(struct daemon *daemon); /* to the stats socket */

void world_cut(struct peer *peer);
void world_report_fault(struct daemon *daemon, struct input *input);
