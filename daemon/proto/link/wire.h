/* SPDX-License-Identifier: Apache-2.0 */
/* The UDP payload, in little-endian order: a header, then records on one stream or options. */
#pragma once

#include "ipc/call.h"
#include "util/packet.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "fields and tensors go as they are");

/* One number covers the packets and the messages between control threads. */
#define PROTOCOL_VERSION_MIN 1
#define PROTOCOL_VERSION 1

/* Additions to a version, a bit each. A group uses those that all its daemons have. */
#define FEATURE_LARGE_WINDOWS 0x1U /* struct wire_feedback in the header, and options */
#define FEATURE_PACKING 0x2U	   /* RECORD_PACKED, RECORD_SPLIT and the int8 wire */
#define FEATURE_TREES 0x4U	   /* blocks and calls may pass through plan/tree.h */
#define FEATURE_TAKEOVER 0x8U	   /* aggregators may come and go; see engine/takeover.h */
#define FEATURE_BALANCES 0x10U	   /* alltoallv in one hop; see engine/agreement.h */
#define FEATURE_RUNS 0x20U	   /* runs of blocks, and hosts in turn; see engine/route.h */
#define FEATURE_STRIPES 0x100U	   /* every lane moves a share of a large message */
#define FEATURE_ANY_SOURCE 0x200U  /* as IPC_FEATURE_ANY_SOURCE, which every rank must have too */
#define FEATURE_SEALED 0x400U	   /* see seal.h; a plan has it only if a node asks for it */
#define FEATURE_RAILS 0x1000U	   /* several ports on a node; a plan has it only if one has them */
#define FEATURE_MANY_LANES 0x2000U /* as IPC_FEATURE_MANY_LANES, which every rank must have too */
#define PROTOCOL_FEATURES                                                                          \
	(FEATURE_LARGE_WINDOWS | FEATURE_PACKING | FEATURE_TREES | FEATURE_TAKEOVER |              \
	 FEATURE_BALANCES | FEATURE_RUNS | FEATURE_STRIPES | FEATURE_ANY_SOURCE | FEATURE_RAILS |  \
	 FEATURE_MANY_LANES | FEATURE_SEALED)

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
	PACKET_RAIL_PROBE, /* `number` is a rail_probe, `sequence` the lane on whose path it goes */
	PACKET_KINDS,
};

/* These carry neither credit nor acknowledgements. */
enum rail_probe {
	RAIL_ASK,    /* full size */
	RAIL_ANSWER, /* the same, and by the same path */
	RAIL_SETTLE, /* the sender uses this path from now on */
};

#define HEADER_ACK_NOW 0x1    /* the sender's window is full */
#define HEADER_SAW_REPEAT 0x2 /* a resend turned out to be needless */
#define HEADER_FEEDBACK 0x4   /* tells a dissector that `feedback` stands in place of ack_bits */
#define ACK_BITS 64

/*
 * Numbers further than this from the expected one are stale. A sender never has so many packets
 * out, and with MAX_CREDIT it keeps the 16-bit sequences and credits unambiguous.
 */
#define NUMBER_HORIZON 8192
#define MAX_CREDIT 16384
#define BASE_CREDIT 4 /* with FEATURE_LARGE_WINDOWS, what a stream starts with */

/* Takes the place of ack_bits in a group with FEATURE_LARGE_WINDOWS. */
struct __attribute__((packed)) wire_feedback {
	uint16_t unsettled;	/* how many numbers, up to `number`, the sender still asks about */
	uint8_t wanted;		/* the credit that the sender asks for; see wire_pack_credit() */
	uint8_t marks;		/* counts the packets that arrived with ECN's mark */
	uint32_t arrival_stamp; /* of the highest number that this packet acknowledges, or 0 */
};

struct __attribute__((packed)) wire_header {
	uint8_t version;
	uint8_t kind;
	uint8_t flags;
	uint8_t lane;
	uint16_t sender;   /* node */
	uint16_t sequence; /* the packet's place in its stream, kept by a resend */
	uint64_t group;
	uint32_t number; /* counts the link's transmissions, so a resend gets a new one */
	uint32_t ack;	 /* the highest number received; cumulative with FEATURE_LARGE_WINDOWS */
	union {
		uint64_t ack_bits; /* bit i: ack - i was received */
		struct wire_feedback feedback;
	};
	uint16_t credit[STREAM_COUNT]; /* the first sequence that may not be sent yet */
};

/* Options follow the header of an acknowledgement. A receiver skips the types that it lacks. */
enum option_type {
	OPTION_ACK_RANGES = 1, /* struct wire_range, ascending */
};

struct __attribute__((packed)) wire_option {
	uint16_t type;
	uint16_t bytes; /* that follow */
};

/* Numbers that have arrived, as distances from the header's `ack`. */
struct __attribute__((packed)) wire_range {
	uint16_t first;
	uint16_t last;
};

#define RECORD_ZERO 0x1	  /* `bytes` zero bytes, which are left out */
#define RECORD_PACKED 0x2 /* the payload is its own length in 16 bits, then packed values */
#define RECORD_SPLIT 0x4  /* the stream's next record continues the payload */
/* On STREAM_TRANSFER, two bits mark the records of a take-over. */
#define RECORD_CONTRIBUTION 0x8 /* to a block whose aggregator is lost */
#define RECORD_RESULT 0x10	/* of such a block */
#define RECORD_STANDING 0x18	/* a wire_standing */
#define RECORD_TAKEOVER 0x18	/* the mask */
#define RECORD_ALIGN 8

/* A collective's columns. Block b of every row is column COLUMN_DATA + b. */
enum column {
	COLUMN_OPEN,	/* the call itself, for comparison */
	COLUMN_SIZES,	/* alltoallv: each pair's byte count */
	COLUMN_CONFIRM, /* alltoallv: a balance, or the call again once the counts have matched */
	COLUMN_DATA,
};

struct __attribute__((packed)) wire_record {
	uint32_t op;	    /* on STREAM_TRANSFER: the receiving rank << 16 | its slot */
	uint32_t column;    /* on STREAM_TRANSFER: an enum transfer_record */
	uint32_t signature; /* a hash of the call; on STREAM_TRANSFER, a serial number or 0 */
	uint16_t bytes;
	uint8_t format; /* see record_format() */
	uint8_t flags;
};

enum transfer_record {
	TRANSFER_OFFER,	  /* a wire_offer: a receive has been posted */
	TRANSFER_GRANT,	  /* a wire_offer again, with more marks ready */
	TRANSFER_MESSAGE, /* a uint64_t: the bytes that follow */
	TRANSFER_DATA,
	TRANSFER_STRIPES,  /* a wire_stripes, in place of TRANSFER_MESSAGE on the other lanes */
	TRANSFER_QUERY,	   /* a wire_offer with no source: has any rank there a send for it? */
	TRANSFER_ANSWER,   /* that wire_offer, with a source that has */
	TRANSFER_WITHDRAW, /* the query is no longer wanted */
};

struct __attribute__((packed)) wire_stripes {
	uint64_t bytes;	 /* of the whole message */
	uint32_t source; /* rank */
	uint32_t home;	 /* the lane that matched it */
};

struct __attribute__((packed)) wire_offer {
	uint64_t capacity; /* bytes */
	uint32_t source;   /* rank */
	int32_t tag;
	uint32_t ready;
	uint32_t accepts_shorter;
};

/*
 * A lane's report to its team's first host, or that host's answer for the whole team. Each replaces
 * the one before. A position is op << 32 | column.
 */
struct __attribute__((packed)) wire_standing {
	uint64_t done;	      /* no earlier block is needed any more */
	uint64_t aggregators; /* that can be used; in an answer, those that serve from `boundary` */
	uint64_t boundary;    /* where the lane waits for a change; in an answer, the last change */
	uint32_t asked;	      /* counts the changes that have been announced */
	uint32_t decided;     /* and in an answer those that have been made */
};

_Static_assert(sizeof(struct wire_header) + sizeof(struct wire_record) == SML_HEADER_BYTES,
	       "behind Ethernet, IP and UDP, a packet's first block starts at byte 96");

/* Compares packet numbers, which wrap. */
static inline bool
number_after(uint32_t number, uint32_t other)
{
	return (int32_t)(number - other) > 0;
}

static inline bool
sequence_after(uint32_t sequence, uint32_t other)
{
	return (int16_t)(sequence - other) > 0;
}

/* A floating-point number of four and four bits, rounded down. */
static inline uint8_t
wire_pack_credit(uint32_t packets)
{
	uint32_t shift = 28 - (uint32_t)__builtin_clz(packets | 15);

	return (uint8_t)(shift << 4 | packets >> shift);
}

static inline uint32_t
wire_unpack_credit(uint8_t packed)
{
	return (packed & 15U) << (packed >> 4);
}

/* The first option of this type in an acknowledgement, if it lies within the packet; else NULL. */
static inline const struct wire_option *
wire_find_option(const struct packet *packet, enum option_type type)
{
	for (uint32_t end = sizeof(struct wire_header);
	     end + sizeof(struct wire_option) <= packet->bytes;) {
		const struct wire_option *option = (const void *)(packet->data + end);

		end += sizeof(*option) + option->bytes;
		if (option->type == type && end <= packet->bytes) {
			return option;
		}
	}
	return NULL;
}

/* All that an aggregator or an unpacker needs to know of a call. */
static inline uint8_t
record_format(const struct call *call)
{
	return (uint8_t)(call->dtype | call->reduction << 3 | call->wire << 6);
}

static inline struct call
record_call(const struct wire_record *record)
{
	return (struct call){.collective = COLLECTIVE_ALLREDUCE,
			     .dtype = record->format & 7,
			     .reduction = record->format >> 3 & 7,
			     .wire = record->format >> 6};
}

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

	if (packet->bytes < sizeof(*header) || header->version < PROTOCOL_VERSION_MIN ||
	    header->version > PROTOCOL_VERSION || header->kind >= PACKET_KINDS) {
		return NULL;
	}
	return header;
}
