/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One lane's connection to one node: streams of records that arrive once and in order. A receiver
 * holds what it cannot use yet and hands out credit as it consumes, so a late rank stops its
 * senders without a single resend. The layers above never see loss.
 */
#pragma once

#include "core/lane_setup.h"
#include "proto/congestion.h"
#include "proto/io.h"
#include "proto/loans.h"
#include "proto/wire.h"

struct out_stream {
	struct packet *open; /* being filled; sent when full or flushed */
	uint16_t next;	     /* sequence */
	uint16_t credit;
};

struct in_stream {
	struct packet **held; /* by sequence % depth; NULL if the stream is unused on this link */
	uint32_t offset;      /* of the next record in the head packet */
	uint16_t head;
	uint16_t announced; /* the head last sent in a numbered packet, which is sure to arrive */
};

struct sent_packet {
	struct packet *packet; /* NULL for a ping */
	struct loan *loan;     /* if the packet borrows its payload */
	uint64_t sent_ns;
	bool unacked;
	bool repeated; /* so its round trip is ambiguous */
};

/* What the links of a lane share. */
struct link_set {
	const struct lane_setup *setup;
	struct lane_io io;
	uint64_t now_ns;
	uint64_t deadline_ns;  /* no later than any link's */
	struct link *dirty;    /* links that may have something to send */
	bool transfer_arrived; /* saves the lane from polling every link's STREAM_TRANSFER */
};

struct link {
	struct link_set *set; /* NULL: this lane has no link to the node */
	struct link_stats *stats;
	struct link *next_dirty;
	uint32_t node;
	uint32_t packet_bytes;
	bool is_dirty;
	bool closed; /* the node has finished: nothing more goes out */

	/* Sending. In number order: oldest <= first_in_flight <= next_number. */
	struct out_stream out[STREAM_COUNT];
	struct sent_packet *sent; /* by number & sent_mask, so ordered by deadline too */
	uint32_t sent_mask;
	uint32_t oldest;
	uint32_t first_in_flight; /* unacknowledged packets before it are lost */
	uint32_t next_number;
	uint32_t largest_acked;
	uint32_t in_flight;
	uint32_t open_packets;
	uint32_t pings;	     /* since the last acknowledgement */
	uint64_t waiting_ns; /* since when an acknowledgement has been due */
	uint64_t timeout_ns; /* when to ping */
	uint64_t loss_ns;    /* when to look for losses again */
	struct congestion congestion;

	/* Receiving. */
	struct in_stream in[STREAM_COUNT];
	uint32_t depth;
	uint32_t ack_largest;
	uint64_t ack_bits;
	uint32_t acks_owed;
	uint64_t ack_ns; /* when they must go out alone */
	bool saw_repeat;

	/* Proving the path. */
	uint32_t proved_bytes;
	uint32_t probe_rounds;
};

/* -ENOMEM leaves the link safe to destroy. */
int link_init(struct link *link, struct link_set *set, uint32_t node);
void link_destroy(struct link *link);

/* Drops what is unsent or unacknowledged. What has arrived can still be read. */
void link_close(struct link *link);

/* Takes the packet, whose header names this link. */
void link_receive(struct link *link, struct packet *packet);

/* Whether a record with this payload fits now. If so, link_append() may follow. */
bool link_reserve(struct link *link, enum stream_id stream, uint32_t payload_bytes);

/* Returns where the payload goes. It stays valid until the next reserve or flush on this link. */
uint8_t *link_append(struct link *link, enum stream_id stream, const struct wire_record *record);

/* In place of link_append(): sends the record now, and reads the payload until it returns the loan.
 */
void link_lend(struct link *link, enum stream_id stream, const struct wire_record *record,
	       const uint8_t *payload, struct loan *loan);

/* Reserves, appends and copies. Returns false if there is no room. */
bool link_put(struct link *link, enum stream_id stream, const struct wire_record *record,
	      const void *payload);

/* The stream's next record, or NULL. Its length has been checked against its packet. */
static inline const struct wire_record *
link_peek(const struct link *link, enum stream_id stream)
{
	const struct in_stream *in = &link->in[stream];
	const struct packet *packet = in->held[in->head & (link->depth - 1)];

	return packet == NULL ? NULL : (const struct wire_record *)(packet->data + in->offset);
}

void link_pop(struct link *link, enum stream_id stream);

/* Sends what the dirty links have pending: records, resends, credit and acknowledgements. */
void link_set_flush(struct link_set *set);

/* Acts on due timers; a flush must follow. False if the path is dead. */
bool link_expire(struct link *link);

static inline bool
link_proved(const struct link *link)
{
	return link->closed || link->proved_bytes == link->packet_bytes;
}

static inline bool
link_drained(const struct link *link)
{
	return link->oldest == link->next_number && link->open_packets == 0;
}
