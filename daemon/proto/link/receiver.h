/* SPDX-License-Identifier: Apache-2.0 */
/* A link's receiving half: checks packets, puts them in order and decides when to acknowledge. */
#pragma once

#include "proto/link/link_state.h"

/* The stream's next record, or NULL. Its length has been checked against its packet. */
static inline const struct wire_record *
link_peek(const struct link *link, enum stream_id stream)
{
	const struct in_stream *in = &link->in[stream];
	const struct packet *packet = in->held[in->head & in->mask].packet;

	return packet == NULL ? NULL : (const struct wire_record *)(packet->data + in->offset);
}

void link_pop(struct link *link, enum stream_id stream);

/* False for a packet that is malformed, stale or beyond the credit. */
bool receiver_accepts(const struct link *link, const struct packet *packet);

/* Notes the arrival of a packet with a number, and schedules its acknowledgement. */
void receiver_note_number(struct link *link, const struct packet *packet);

/* Takes a packet with records. Returns false, and leaves it, if it is a repeat or was copied. */
bool receiver_hold(struct link *link, struct packet *packet);

/* Frees what has arrived on a closed link. */
void receiver_drop_held(struct link *link);

/* The same, and the streams. */
void receiver_discard(struct link *link);
