/* SPDX-License-Identifier: Apache-2.0 */
/* What all the links on one lcore share: its packet buffers, and what is known of each path. */
#pragma once

#include "plan/layout.h"
#include "proto/congestion/congestion.h"
#include "proto/congestion/packing.h"
#include "proto/link/wire.h"

#include <sys/queue.h>

/* Outlives its links, so that a new group starts where the last one ended. */
struct path_state {
	struct endpoint endpoint; /* first, as the tree's key */
	uint32_t links;
	TAILQ_ENTRY(path_state) unused;
	struct congestion congestion;
	TAILQ_HEAD(, link) waiting; /* links with packets to send, which take turns */
	bool busy;
	uint64_t unhindered_bytes; /* sent since a packet last had to wait for the path */

	/* The last probe that passed. */
	uint64_t proved_ns;
	uint32_t proved_bytes;
	uint32_t proved_lane;
};

#define PACKED_ROOM_BYTES (GROUP_MAX_MTU + 512)

/* A record that arrives packed or in pieces. Its payload is aligned, as in a packet. */
struct assembly {
	alignas(IPC_CACHE_LINE) uint8_t packed[PACKED_ROOM_BYTES];
	SLIST_ENTRY(assembly) spare;
	bool whole;
	uint8_t padding[IPC_CACHE_LINE - sizeof(void *) - sizeof(bool) -
			sizeof(struct wire_record)];
	struct wire_record record; /* `bytes` counts what has come, until it is whole */
	uint8_t payload[GROUP_MAX_MTU];
};

/* Half the buffers are for sending and half for receiving, so neither can stop the other. */
struct link_commons {
	uint32_t half;
	uint32_t sending; /* being filled, queued or unacknowledged */
	uint32_t held;	  /* received, and not yet consumed */
	uint32_t lent;	  /* as credit, beyond each stream's base */

	void *paths;			 /* for tsearch() */
	TAILQ_HEAD(, path_state) unused; /* oldest first */
	uint32_t unused_count;
	uint32_t busy_paths;
	uint64_t short_queues_until_ns; /* since one of the paths has lost packets or had marks */
	uint64_t nic_free_ns; /* when the NIC will have sent what links have metered into it */

	struct packing packing;
	uint8_t packed[PACKED_ROOM_BYTES]; /* the record being sent */
	SLIST_HEAD(, assembly) assemblies; /* spare */
};

void commons_init(struct link_commons *commons, uint32_t buffers);

/* Once no link is left. */
void commons_destroy(struct link_commons *commons);

struct path_state *commons_get_path(struct link_commons *commons, const struct endpoint *endpoint,
				    uint32_t packet_bytes);
void commons_put_path(struct link_commons *commons, struct path_state *path);

struct assembly *commons_get_assembly(struct link_commons *commons);
void commons_put_assembly(struct link_commons *commons, struct assembly *assembly);

static inline void
commons_count_busy(struct link_commons *commons, struct path_state *path)
{
	commons->busy_paths -= path->busy;
	path->busy = path->congestion.in_flight > 0 || !TAILQ_EMPTY(&path->waiting);
	commons->busy_paths += path->busy;
}
