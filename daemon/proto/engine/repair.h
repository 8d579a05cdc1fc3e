/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Does again what a lost aggregator may have left undone.
 *
 * A result overwrites its input in place, and its rank may have moved on, while another host still
 * lacks that result. So each host logs what it sends to aggregators until its whole team is past
 * those blocks. After a loss it sends that again, on the stream whose records never wait. The
 * team's hosts take turns to sum these blocks, in the order that the aggregator would have used.
 */
#pragma once

#include "proto/engine/lane_state.h"

struct repairs *repairs_create(struct lane *lane);
void repairs_destroy(struct lane *lane);

bool repair_log_has_room(const struct lane *lane, enum stream_id stream);
void repair_log(struct lane *lane, uint32_t aggregator, enum stream_id stream,
		const struct wire_record *record, const void *payload);

/* Whether the log has a block at this position or later. */
bool repair_log_reaches(const struct lane *lane, uint64_t position);

/* The lane has just lost this aggregator. */
void repair_replay(struct lane *lane, uint32_t aggregator);

/* A RECORD_CONTRIBUTION or RECORD_RESULT from a host of the team. False if it makes no sense. */
bool repair_take(struct lane *lane, uint32_t host, const struct wire_record *record);

/* What the aggregator would have sent for the block, or NULL. */
const struct wire_record *repair_find(struct lane *lane, const struct wire_record *block);

/* No host of the team needs an earlier block. */
void repair_release(struct lane *lane, uint64_t position);

/* Sends what waits. Returns whether there was work. */
bool repair_poll(struct lane *lane);

/* Whether no host can need anything from this one. */
bool repair_is_idle(const struct lane *lane);
