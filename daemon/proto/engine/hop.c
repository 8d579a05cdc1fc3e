/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/hop.h"

#include "proto/engine/repair.h"

/* Packed records, of which a packet holds several, must not find the queue full first. */
#define BLOCKS_PER_CREDIT 4

static bool
is_logged(const struct lane *lane, uint32_t node)
{
	return group_is_aggregator(lane->layout, node) && lane->repairs != NULL;
}

bool
hop_make_room(struct lane *lane, uint32_t node, enum stream_id stream,
	      const struct wire_record *record)
{
	/* It waits for what is in flight from the other branches, and so must hold as much. */
	if (node == lane->layout->self) {
		return lane->own_queue[stream].bytes <=
		       (uint64_t)(lane->setup.window + BLOCKS_PER_CREDIT * lane->deepest_credit) *
			       lane->layout->block_bytes;
	}
	if (is_logged(lane, node) && !repair_log_has_room(lane, stream)) {
		return false;
	}
	return lane_has_lost(lane, node) || records_make_room(lane, node, stream, record);
}

void
hop_emit(struct lane *lane, uint32_t node, enum stream_id stream, struct outgoing *outgoing)
{
	if (node == lane->layout->self) {
		backlog_push(&lane->own_queue[stream], outgoing->record, outgoing->payload);
		return;
	}
	if (is_logged(lane, node)) {
		repair_log(lane, node, stream, outgoing->record, outgoing->payload);
	}
	if (!lane_has_lost(lane, node)) {
		records_emit(lane, node, stream, outgoing);
	}
}

const struct wire_record *
hop_peek(struct lane *lane, uint32_t node, enum stream_id stream,
	 const struct wire_record *expected)
{
	const struct wire_record *record;

	if (node == lane->layout->self) {
		const struct kept_record *kept = backlog_head(&lane->own_queue[stream]);

		record = kept != NULL ? &kept->record : NULL;
	} else {
		record = lane_has_lost(lane, node) ? repair_find(lane, expected)
						   : records_peek(lane, node, stream);
	}
	return record_matches(record, expected) ? record : NULL;
}

/* A repaired block is freed once the whole team is past it. */
void
hop_pop(struct lane *lane, uint32_t node, enum stream_id stream)
{
	if (node == lane->layout->self) {
		backlog_pop(&lane->own_queue[stream]);
	} else if (!lane_has_lost(lane, node)) {
		lane->deepest_credit =
			MAX(lane->deepest_credit, lane->links[node].in[stream].depth);
		records_pop(lane, node, stream);
	}
}
