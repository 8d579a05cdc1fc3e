/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Records to and from any node. One for this node waits in a queue for the lane's next role. One
 * for an aggregator is logged, and goes by way of a repair once that aggregator is lost.
 */
#pragma once

#include "proto/engine/records.h"

/* As records_make_room() and records_emit(). */
bool hop_make_room(struct lane *lane, uint32_t node, enum stream_id stream,
		   const struct wire_record *record);
void hop_emit(struct lane *lane, uint32_t node, enum stream_id stream, struct outgoing *outgoing);

/* The expected record, or NULL. It stays valid until hop_pop(). */
const struct wire_record *hop_peek(struct lane *lane, uint32_t node, enum stream_id stream,
				   const struct wire_record *expected);
void hop_pop(struct lane *lane, uint32_t node, enum stream_id stream);
