/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Moves matched messages. A large one is cut into stripes, which the lanes take in turn. The lane
 * that matched it, its home, starts the sender's other lanes, and their first records start the
 * receiver's. On each host they tell the home lane how far they are, and it alone tells the rank.
 */
#pragma once

#include "proto/engine/transfer_state.h"

/* Takes a rank's send or receive into the table and its list. NULL after failing the lane. */
struct transfer *transfer_open(struct lane *lane, struct lane_rank *local, uint32_t slot);

/* Returns whether the record was valid. */
bool transfer_take_data(struct lane *lane, uint32_t node, const struct wire_record *record,
			const void *payload);

/* Halts the lane because of a record from that node which makes no sense. */
void transfer_reject(struct lane *lane, uint32_t node);

/* Emits the data of matched sends, and returns whether there was any. */
bool transfers_send(struct lane *lane);

/* From another lane of the group on this host. The lane must be polled afterwards. */
void transfers_take_message(struct lane *lane, const struct lane_message *message, uint64_t now_ns);
