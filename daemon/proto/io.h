/* SPDX-License-Identifier: Apache-2.0 */
/* All that a lane needs from the world: an lcore provides it, and so does the simulator. */
#pragma once

#include "core/packet.h"
#include "ipc/rings.h"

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
};
