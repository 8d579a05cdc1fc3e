/* SPDX-License-Identifier: Apache-2.0 */
/* The receiver's side: offers receives, and stores their data. */
#include "proto/transfer.h"

#include "core/util.h"

#include <string.h>

static bool
take_data(struct lane *lane, struct transfer *receive, const void *data, uint32_t bytes)
{
	uint8_t *out;

	if (bytes != MIN(receive->bytes - receive->moved, lane->layout->block_bytes) ||
	    !posting_ready(&receive->posting, receive->moved + bytes,
			   group_mark_bytes(lane->layout))) {
		return false;
	}
	out = member_bytes(receive->member, &receive->posting, SIDE_OUT, 0, receive->moved, bytes);
	if (out == NULL) {
		lane_fail_offence(lane, receive->member);
		return false;
	}
	memmove(out, data, bytes);
	receive->moved += bytes;
	transfer_report(lane, receive);
	return true;
}

bool
receive_take_record(struct lane *lane, uint32_t node, const struct wire_record *record,
		    const void *payload)
{
	struct member *member = lane_member(lane, record->op >> SLOT_BITS);
	uint32_t slot = record->op & ((1U << SLOT_BITS) - 1);
	struct transfer *receive;

	if (member == NULL || slot >= IPC_TRANSFERS) {
		return false;
	}
	receive = transfer_at(lane, member, slot);
	if (receive->state !=
		    (record->column == TRANSFER_DATA ? RECEIVE_MOVING : RECEIVE_OFFERED) ||
	    lane->layout->host_of_rank[transfer_peer(receive)] != node) {
		return false;
	}
	if (record->column == TRANSFER_DATA) {
		return take_data(lane, receive, payload, record->bytes);
	}
	if (record->bytes != sizeof(receive->bytes)) {
		return false;
	}
	memcpy(&receive->bytes, payload, sizeof(receive->bytes));
	if (receive->bytes > call_row_bytes(&receive->posting.descriptor.call)) {
		return false;
	}
	receive->state = RECEIVE_MOVING;
	atomic_store(&receive->shared->message_bytes, receive->bytes);
	if (receive->bytes == 0) {
		transfer_report(lane, receive);
	}
	return true;
}

/* Offers new receives, in order, and announces the room that staged ones have gained. */
bool
receives_poll(struct lane *lane)
{
	struct transfer *receive;
	bool worked = false;

	TAILQ_FOREACH (receive, &lane->transfers->receives, entry) {
		const struct ipc_descriptor *descriptor = &receive->posting.descriptor;
		struct wire_offer offer = {call_row_bytes(&descriptor->call),
					   transfer_peer(receive), descriptor->tag, 0,
					   descriptor->accepts_shorter};
		bool is_new = receive->state == RECEIVE_NEW;

		posting_ready(&receive->posting, offer.capacity, group_mark_bytes(lane->layout));
		offer.ready = receive->posting.ready;
		if (!is_new && offer.ready == receive->granted) {
			continue;
		}
		if (!transfer_emit(lane, receive, is_new ? TRANSFER_OFFER : TRANSFER_GRANT, &offer,
				   sizeof(offer))) {
			break;
		}
		receive->state = is_new ? RECEIVE_OFFERED : receive->state;
		receive->granted = offer.ready;
		worked = true;
	}
	return worked;
}
