/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The columns before a collective's data, on lane 0. No collective finishes before they have shown
 * that every rank made the same call. Data does not wait for them, since it carries a signature.
 */
#pragma once

#include "proto/engine/lane_state.h"

/* Whether a host's call is this one's. If not, the lane halts. */
bool agreement_check(struct lane *lane, const struct op *op, uint32_t host, const void *call);

/*
 * Only a receiver's host compares an alltoallv's counts, and the others would need a second hop to
 * hear its verdict. Instead each host tells all others its balance: a hash of every count that its
 * ranks send, less one of every count that they expect. If all counts match, these add up to zero.
 */
static inline bool
agreement_uses_balances(const struct group_layout *layout)
{
	return layout->features & FEATURE_BALANCES &&
	       route_call_pattern(layout) == PATTERN_EXCHANGE;
}

/* What one count adds to the sender's balance, and takes from the receiver's. */
uint64_t agreement_hash_count(uint32_t source, uint32_t target, uint64_t bytes);

/* Takes one step. False if it must wait, or if the lane has halted. */
bool agreement_step(struct lane *lane, struct op *op, uint32_t column, enum role role,
		    const struct route *route);
