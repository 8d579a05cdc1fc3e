/* SPDX-License-Identifier: Apache-2.0 */
/* All that a lane needs from the world: an lcore provides it, and so does the simulator. */
#pragma once

#include "ipc/rings.h"
#include "util/packet.h"

struct link_commons;

/* Between two lanes of a group on one host, about a send or receive that they share. */
struct lane_message {
	enum { LANE_STRIPES_START, LANE_STRIPES_MOVED } type;
	uint32_t sender; /* lane */
	uint32_t entry;	 /* the local rank's index * IPC_TRANSFERS + its slot */
	uint32_t marks;	 /* at the start, those granted; then the first that has yet to move */
	uint32_t receive_id;
	uint64_t bytes;
};

struct lane_io {
	void *context;
	/* NULL if none is free. */
	struct packet *(*alloc)(void *context);
	void (*free)(void *context, struct packet *packet);
	/*
	 * Packets of one flow share a source port. With keep, the lane goes on reading the packet
	 * and frees it later; otherwise the callee does.
	 */
	void (*send)(void *context, uint32_t node, uint32_t flow, struct packet *packet, bool keep);
	void (*wake)(void *context, struct ipc_rings *rings);
	struct link_commons *commons;
	/* Copies the message. One lane's messages to another arrive later, and in order. */
	void (*post)(void *context, uint32_t lane, const struct lane_message *message);
	/* As send, on another lane's path. Only in a group with rails. */
	void (*send_by)(void *context, uint32_t carrier, uint32_t node, uint32_t flow,
			struct packet *packet, bool keep);
};
