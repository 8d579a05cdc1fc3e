/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Pairs receives with sends. A receive offers itself to the sender's host, which does the matching.
 *
 * One from any rank first asks every host, and offers itself to the rank in the first answer. That
 * rank's send stays free meanwhile: earlier receives were offered before the query, on the same
 * stream, and later ones with the tag are held back. All of them are on one lane.
 */
#pragma once

#include "proto/engine/transfer_state.h"

/* For a transfer that has just been opened. */
void transfer_match_send(struct lane *lane, struct transfer *send);
void transfer_queue_receive(struct lane *lane, struct transfer *receive);

/* Takes a record that is not a message's data, and returns whether it was valid. */
bool transfer_take_offer(struct lane *lane, uint32_t node, const struct wire_record *record,
			 const void *payload);

/* Emits the offers, grants, queries and answers that are due. Returns whether there were any. */
bool transfers_offer(struct lane *lane);

void transfers_free_offers(struct transfers *transfers);
