/* SPDX-License-Identifier: Apache-2.0 */
/* The UDP payload, in little-endian order: a header, then records on one stream. */
#pragma once

#include "core/packet.h"
#include "ipc/call.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "fields and tensors go as they are");

/* One number covers the packets and the messages between control threads. */
#define PROTOCOL_VERSION_MIN 1
#define PROTOCOL_VERSION 1

enum stream_id {
	STREAM_UP,	 /* contributions, to a block's owner */
	STREAM_DOWN,	 /* results, from it */
	STREAM_TRANSFER, /* sends and receives */
	STREAM_COUNT,
};

/* Kinds below STREAM_COUNT carry records on that stream. */
enum packet_kind {
	PACKET_PING = STREAM_COUNT, /* numbered and acknowledged, but empty */
	PACKET_ACK,		    /* not numbered */
	PACKET_PROBE,		    /* padded, to test the path */
	PACKET_PROBE_REPLY,	    /* `number` is the probe's length */
	PACKET_KINDS,
};

#define HEADER_ACK_NOW 0x1    /* the sender's window is full */
#define HEADER_SAW_REPEAT 0x2 /* a resend turned out to be needless */
#define ACK_BITS 64

struct __attribute__((packed)) wire_header {
	uint8_t version;
	uint8_t kind;
	uint8_t flags;
	uint8_t lane;
	uint16_t sender;   /* node */
	uint16_t sequence; /* the packet's place in its stream, kept by a resend */
	uint64_t group;
	uint32_t number;      /* counts the link's transmissions, so a resend gets a new one */
	uint32_t ack_largest; /* the highest number received */
	uint64_t ack_bits;    /* bit i: ack_largest - i was received */
	uint16_t credit[STREAM_COUNT]; /* the first sequence that may not be sent yet */
};

#define RECORD_ZERO 0x1 /* `bytes` zero bytes, which are left out */
#define RECORD_ALIGN 8

/* A collective's columns. Block b of every row is column COLUMN_DATA + b. */
enum column {
	COLUMN_OPEN,	/* the call itself, for comparison */
	COLUMN_SIZES,	/* alltoallv: each pair's byte count */
	COLUMN_CONFIRM, /* alltoallv: the call again, once the counts have matched */
	COLUMN_DATA,
};

struct __attribute__((packed)) wire_record {
	uint32_t op;	    /* on STREAM_TRANSFER: the receiving rank << 16 | its slot */
	uint32_t column;    /* on STREAM_TRANSFER: an enum transfer_record */
	uint32_t signature; /* a hash of the call */
	uint16_t bytes;
	uint8_t format; /* dtype | reduction << 3 | bf16_wire << 6, for aggregators */
	uint8_t flags;
};

enum transfer_record {
	TRANSFER_OFFER,	  /* a wire_offer: a receive has been posted */
	TRANSFER_GRANT,	  /* a wire_offer again, with more marks ready */
	TRANSFER_MESSAGE, /* a uint64_t: the bytes that follow */
	TRANSFER_DATA,
};

struct __attribute__((packed)) wire_offer {
	uint64_t capacity; /* bytes */
	uint32_t source;   /* rank */
	int32_t tag;
	uint32_t ready;
	uint32_t accepts_shorter;
};

_Static_assert(sizeof(struct wire_header) + sizeof(struct wire_record) == SML_HEADER_BYTES,
	       "behind Ethernet, IP and UDP, a packet's first block starts at byte 96");

static inline const uint8_t *
record_payload(const struct wire_record *record)
{
	return (const uint8_t *)(record + 1);
}

static inline uint32_t
record_length(const struct wire_record *record)
{
	uint32_t payload = record->flags & RECORD_ZERO ? 0 : record->bytes;

	return (uint32_t)sizeof(*record) +
	       (payload + RECORD_ALIGN - 1) / RECORD_ALIGN * RECORD_ALIGN;
}

/* NULL unless the packet starts with a header that this release understands. */
static inline const struct wire_header *
wire_header_of(const struct packet *packet)
{
	const struct wire_header *header = (const struct wire_header *)packet->data;

	if (packet->bytes < sizeof(*header) || header->version != PROTOCOL_VERSION ||
	    header->kind >= PACKET_KINDS) {
		return NULL;
	}
	return header;
}
