/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Records as the engine sees them. On the way they may be packed, and split between two packets so
 * that each packet is full.
 */
#pragma once

#include "proto/engine/lane_state.h"
#include "proto/link/receiver.h"
#include "proto/link/sender.h"

/* A record on its way to one or more nodes. It is packed at most once. */
struct outgoing {
	const struct wire_record *record;
	const void *payload;
	enum { PACKING_UNTRIED, PACKING_DONE, PACKING_USELESS } packing;
	uint32_t packed_bytes; /* in the lcore's commons, until the next record is packed */
};

/* Whether a record for this node must go through the next two functions. */
bool records_reshape(const struct lane *lane, uint32_t node, const struct wire_record *record);

bool records_reserve(struct lane *lane, uint32_t node, enum stream_id stream,
		     const struct wire_record *record);
void records_put(struct lane *lane, uint32_t node, enum stream_id stream,
		 struct outgoing *outgoing);

/* Whether any kind of record fits now. If so, records_emit() may follow. */
static inline bool
records_make_room(struct lane *lane, uint32_t node, enum stream_id stream,
		  const struct wire_record *record)
{
	if (records_reshape(lane, node, record)) {
		return records_reserve(lane, node, stream, record);
	}
	return link_reserve(&lane->links[node], stream,
			    record->flags & RECORD_ZERO ? 0 : record->bytes);
}

/* For a record that is not reshaped. Returns where the payload goes, or NULL if it is left out. */
static inline uint8_t *
records_append(struct lane *lane, uint32_t node, enum stream_id stream,
	       const struct wire_record *record)
{
	uint8_t *payload = link_append(&lane->links[node], stream, record);

	if (record->flags & RECORD_ZERO) {
		counter_add(&lane->setup.stats->zero_blocks, 1);
		return NULL;
	}
	return payload;
}

void records_emit(struct lane *lane, uint32_t node, enum stream_id stream,
		  struct outgoing *outgoing);

/* Makes room and emits. False if it must wait. */
bool records_send(struct lane *lane, uint32_t node, enum stream_id stream,
		  const struct wire_record *record, const void *payload);

const struct wire_record *records_assemble(struct lane *lane, uint32_t node, enum stream_id stream);

/* The stream's next record, whole and unpacked, or NULL. Damaged data halts the lane. */
static inline const struct wire_record *
records_peek(struct lane *lane, uint32_t node, enum stream_id stream)
{
	const struct wire_record *record = link_peek(&lane->links[node], stream);

	return lane->links[node].in[stream].assembly != NULL ||
			       (record != NULL && record->flags & (RECORD_PACKED | RECORD_SPLIT))
		       ? records_assemble(lane, node, stream)
		       : record;
}

void records_pop(struct lane *lane, uint32_t node, enum stream_id stream);

/* Whether two records are about the same block of the same call. The first may be NULL. */
static inline bool
record_matches(const struct wire_record *record, const struct wire_record *expected)
{
	return record != NULL && record->column == expected->column && record->op == expected->op &&
	       record->bytes == expected->bytes && record->signature == expected->signature &&
	       record->format == expected->format;
}

extern const uint8_t g_zero_block[GROUP_MAX_BLOCK_BYTES];

static inline const void *
record_values(const struct wire_record *record)
{
	return record->flags & RECORD_ZERO ? g_zero_block : record_payload(record);
}

/* For a block of a call that this lane has not seen. False if no call has such a block. */
bool record_read_format(const struct wire_record *record, struct reduce_format *format);
