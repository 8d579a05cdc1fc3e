/* SPDX-License-Identifier: Apache-2.0 */
/* What an lcore does for its lanes: buffers, sending, sealing, and mail to each other. */
#pragma once

#include "lcore/relay.h"
#include "proto/link/io.h"

/* It names its lane instead of pointing to it, since the group may be gone when it arrives. */
struct posted_message {
	struct lcore_message message;
	uint64_t group;
	struct lane_message content;
};

struct lane_io lane_io_of(struct running_lane *running);

/* Sends another lane's packet on this one's path. */
void lane_io_carry(const struct running_lane *carrier, const struct relayed_packet *relayed);
