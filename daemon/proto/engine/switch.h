/* SPDX-License-Identifier: Apache-2.0 */
/*
 * How a lane hands collectives to a switch that sums in the network. The engine knows only this
 * table; daemon/switchml fills it in.
 */
#pragma once

#include "ipc/call.h"
#include "util/packet.h"

struct lane;
struct path;
struct switch_thread; /* one lane's share of the work with the switch */

struct switch_ops {
	/* The same answer on every lane of every host. */
	bool (*takes)(const struct call *call);

	/* NULL if this lane has no share. */
	struct switch_thread *(*create)(struct lane *lane);
	void (*destroy)(struct switch_thread *thread);

	/* The caller keeps the packet. False if the group's switch did not send it. */
	bool (*receive)(struct switch_thread *thread, const struct packet *packet);

	/* Returns whether a collective has moved; resends do not count. */
	bool (*poll)(struct switch_thread *thread);

	/* As in struct ipc_lane. */
	uint64_t (*position)(const struct switch_thread *thread);

	uint64_t (*deadline)(const struct switch_thread *thread);
	void (*expire)(struct switch_thread *thread);
};

/* Shared by a group's lanes, and owned by the control thread. */
struct switch_setup {
	const struct switch_ops *ops;
	struct path *path; /* set before any thread sends */
};
