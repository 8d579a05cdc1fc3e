/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Lets aggregators come and go under a running group. The team's first host leads each lane.
 *
 * The others report how far they have come, and which aggregators they can use. When those change,
 * the leader asks every lane to name a block that it has not reached and to wait there. From the
 * furthest of these, a new schedule of owners holds. Earlier blocks keep their owner, and repair.h
 * stands in for a lost one.
 */
#pragma once

#include "proto/engine/lane_state.h"

/* On a host, also in a group without FEATURE_TAKEOVER, whose schedule never changes. */
void takeover_init(struct lane *lane);
void takeover_destroy(struct lane *lane);

/*
 * The schedule for a block. NULL if the role must wait until that is certain. Lowers *blocks to 1
 * unless it holds for so many from there on.
 */
const struct owners *takeover_owners(const struct lane *lane, enum role role, uint64_t position,
				     uint32_t *blocks);

/* Closes the link, and starts to repair. */
void takeover_lose(struct lane *lane, uint32_t aggregator);

/* A host has left. */
void takeover_note_close(struct lane *lane);

/* A record with RECORD_TAKEOVER. False if it makes no sense. */
bool takeover_take(struct lane *lane, uint32_t host, const struct wire_record *record);

/* The next two need lane->repairs. Returns whether there was work. */
bool takeover_poll(struct lane *lane);

/* Whether the team can finish without this host, whatever happens to its aggregators. */
bool takeover_is_settled(const struct lane *lane);
