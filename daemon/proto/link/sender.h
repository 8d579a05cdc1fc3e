/* SPDX-License-Identifier: Apache-2.0 */
/* A link's sending half: fills packets, keeps them until acknowledged, and resends the lost. */
#pragma once

#include "proto/link/link_state.h"

/* Whether a record with this payload fits now. If so, link_append() may follow. */
bool link_reserve(struct link *link, enum stream_id stream, uint32_t payload_bytes);

/* Returns where the payload goes. It stays valid until the next reserve or flush on this link. */
uint8_t *link_append(struct link *link, enum stream_id stream, const struct wire_record *record);

/* In place of link_append(): ends the packet, and reads the payload until it releases the block. */
void link_send_zero_copy(struct link *link, enum stream_id stream, const struct wire_record *record,
			 const uint8_t *payload, struct zero_copy_block *block);

/* Reserves, appends and copies. Returns false if there is no room. */
bool link_put(struct link *link, enum stream_id stream, const struct wire_record *record,
	      const void *payload);

/* The same two steps for a record that may end in the next packet, or turn out shorter. */
bool link_reserve_split(struct link *link, enum stream_id stream, uint32_t payload_bytes);
void link_put_split(struct link *link, enum stream_id stream, const struct wire_record *record,
		    const uint8_t *payload);

/* Queues the packets that are being filled. */
void sender_close_packets(struct link *link);

/* Sends the oldest lost packet, else the oldest queued one. False if the pool is empty. */
bool sender_send_next(struct link *link);

/* Sends an empty packet with a new number, which is resent until it arrives. */
void sender_ping(struct link *link);

/* Adds to the bytes in flight, on the link and on its path. */
void sender_count_flight(struct link *link, int64_t bytes);

/* Lets go of an entry's packet. sender_forget_acked() then moves past such entries. */
void sender_release(struct link *link, struct sent_packet *sent);
void sender_forget_acked(struct link *link);

/* Something was acknowledged. Without progress, it was smaller than what is being lost. */
void sender_on_answer(struct link *link, bool progress);

/* Asks for an acknowledgement, which shows what is missing. No data is resent on a guess. */
void sender_time_out(struct link *link);

/* Drops what is unsent or unacknowledged. */
void sender_discard(struct link *link);
