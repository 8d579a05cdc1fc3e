/* SPDX-License-Identifier: Apache-2.0 */
/* A link's state, shared by the modules of this folder. */
#pragma once

#include "plan/lane_setup.h"
#include "plan/window.h"
#include "proto/link/acks.h"
#include "proto/link/commons.h"
#include "proto/link/io.h"
#include "proto/link/rotation.h"
#include "proto/link/zero_copy.h"
#include "util/util.h"

struct out_stream {
	struct packet *open;	  /* being filled; queued when full or flushed */
	struct packet *next_open; /* for the rest of a split record */
	uint16_t next;		  /* sequence */
	uint16_t credit;
	uint32_t queued;
};

struct held_packet {
	struct packet *packet;
	bool copied; /* to the heap, because the pool had no room */
};

/* In sequence order: head <= end <= limit, and credit <= limit. */
struct in_stream {
	struct held_packet *held;  /* by sequence & mask; NULL if this link has no such stream */
	struct assembly *assembly; /* of the next record, or NULL */
	uint32_t mask;
	uint32_t offset; /* of the next record in the head packet */
	uint32_t depth;	 /* how far credit is kept ahead of the head */
	uint32_t lent;	 /* of the pool */
	uint16_t head;
	uint16_t end; /* of what has arrived */
	uint16_t credit;
	uint16_t announced; /* the credit last sent in a numbered packet, which is sure to arrive */
	uint16_t limit;	    /* the most credit ever given, which the peer may still be using */
};

struct sent_packet {
	struct packet *packet;		   /* NULL for a ping */
	struct zero_copy_block *zero_copy; /* if the payload is in a rank's memory */
	struct flight flight;
	bool unacked;
	bool repeated; /* a ping that was sent again, so its round trip is unknown */
};

/* Holds the entries from oldest up to next, by number & mask, and grows as needed. */
struct packet_ring {
	struct sent_packet *entries;
	uint32_t mask;
	uint32_t oldest;
	uint32_t next;
};

static inline struct sent_packet *
ring_at(const struct packet_ring *ring, uint32_t number)
{
	return &ring->entries[number & ring->mask];
}

#define NIC_QUEUE_NS (4 * NS_PER_MS) /* what metering lets a NIC hold, if nothing is lost */
#define NODE_WORDS howmany(GROUP_MAX_NODES, 64)

/* What the links of a lane share. */
struct link_set {
	const struct lane_setup *setup;
	struct lane_io io;
	struct link *links; /* by node */
	uint64_t now_ns;
	uint64_t deadline_ns;  /* no later than any link's */
	uint64_t *due_ns;      /* the same by node, apart from the links for a quick scan */
	uint64_t flush_ns;     /* when pacing or credit next needs a flush */
	struct link *dirty;    /* links that may have something to send */
	bool transfer_arrived; /* saves the lane from polling every link's STREAM_TRANSFER */

	uint32_t sending; /* this lane's part of the commons' */
	uint32_t queued;
	uint32_t waiting_links;
	uint64_t waiting[NODE_WORDS]; /* a bit for each link that waits for its turn on its path */
	struct rotation rotation;

	uint32_t lent;
	bool warm;	    /* some stream may have more than its base credit */
	bool collecting;    /* the streams of collectives do */
	uint64_t active_ns; /* when data last moved */
	uint64_t rtt_ns;    /* of the link on which it did */
};

/* See failover.h. */
struct failover {
	uint64_t round_ns;	/* when a stalled link probes next; NEVER if it is not stalled */
	uint64_t home_round_ns; /* when one that has moved may probe its own lane's path */
	uint32_t carrier;	/* the lane on whose path it sends */
	uint32_t candidate;
	uint8_t answers; /* rounds in which only other paths than the carrier's answered */
	uint8_t home_answers;
	bool answered; /* in this round */
	bool home_answered;
};

struct link {
	struct link_set *set; /* NULL: this lane has no link to the node */
	struct link_stats *stats;
	struct path_state *path;
	struct link *next_dirty;
	uint32_t node;
	uint32_t packet_bytes;
	struct link_window window;
	bool large_windows; /* the group has that feature */
	bool is_dirty;
	bool closed; /* the node has finished: nothing more goes out */

	/* Sending. In number order: sent.oldest <= first_in_flight <= sent.next. */
	struct out_stream out[STREAM_COUNT];
	struct packet_ring queue; /* full packets that wait for the path */
	struct packet_ring sent;  /* ordered by deadline too */
	TAILQ_ENTRY(link) turn;
	uint32_t first_in_flight; /* unacknowledged packets before it are lost */
	uint32_t largest_acked;
	uint32_t credit_number; /* of the packet that the credit came from */
	uint32_t open_packets;
	uint64_t flight_bytes;
	bool silent;	     /* so it sends no data, and its flight is not counted on the path */
	uint8_t marks_seen;  /* the peer's count, as last heard */
	bool hurried;	     /* the newest packet asked to be acknowledged at once */
	uint8_t wanting;     /* credit, as on the wire */
	uint32_t pings;	     /* since the last acknowledgement */
	uint32_t lost_bytes; /* the largest packet lost since one as large was acknowledged */
	uint64_t waiting_ns; /* since when such an acknowledgement has been due */
	uint64_t timeout_ns; /* when to ping */
	uint64_t loss_ns;    /* when to look for losses again */

	/* Receiving. */
	struct in_stream in[STREAM_COUNT];
	uint32_t wanted; /* credit, as the peer has asked for it */
	bool transferring;
	uint32_t ack_largest;
	uint32_t ack_stamp; /* when that arrived */
	uint64_t ack_bits;  /* as on the wire */
	struct acks acks;   /* with large_windows */
	uint32_t acks_owed;
	uint64_t ack_ns; /* when they must go out alone */
	uint8_t marks;	 /* packets that arrived with ECN's mark */
	bool saw_repeat;

	/* Probing the path, at the start and when data goes missing. */
	bool proved;
	bool heard;
	uint32_t passed_bytes;
	uint32_t probe_rounds;
	uint64_t probe_ns;

	struct failover failover;
};

static inline bool
link_proved(const struct link *link)
{
	return link->closed || link->proved || link->set == NULL;
}

/* Whether the last flush left packets that wait for the path. */
static inline bool
link_is_waiting(const struct link *link)
{
	return link->set->waiting[link->node / 64] >> link->node % 64 & 1;
}

static inline void
link_mark_dirty(struct link *link)
{
	if (!link->is_dirty) {
		link->is_dirty = true;
		link->next_dirty = link->set->dirty;
		link->set->dirty = link;
	}
}

static inline void
link_note_activity(struct link *link)
{
	link->set->active_ns = link->set->now_ns;
	link->set->rtt_ns = link->path->congestion.delay.rtt_ns;
}

static inline struct packet *
link_alloc(struct link *link)
{
	return link->set->io.alloc(link->set->io.context);
}

static inline void
link_free(struct link *link, struct packet *packet)
{
	link->set->io.free(link->set->io.context, packet);
}

/* One path speaks for all, or the others would crowd it out of the NIC while it repairs a loss. */
static inline bool
link_set_has_short_queues(const struct link_set *set)
{
	return set->now_ns < set->io.commons->short_queues_until_ns;
}

/*
 * Paths that queue in one NIC would each take that queue for their own, and slow down in turn. Once
 * there is a sign of queues, the links therefore take turns at the NIC's speed.
 */
static inline bool
link_meters_nic(const struct link *link)
{
	const struct congestion *congestion = &link->path->congestion;

	return link->set->io.commons->busy_paths > 1 &&
	       (link_set_has_short_queues(link->set) ||
		congestion->queueing_ns >= NIC_QUEUE_NS / 2);
}

static inline bool
link_is_short(const struct link *link)
{
	return link->path->congestion.delay.least_ns < SHORT_PATH_NS &&
	       !link_set_has_short_queues(link->set);
}

static inline bool
link_has_lost_packets(const struct link *link)
{
	return link->sent.oldest != link->first_in_flight;
}

/* Keeps new packets within the peer's horizon, with numbers to spare for timeouts. */
static inline bool
link_has_sent_room(const struct link *link)
{
	return link->sent.next - link->sent.oldest < NUMBER_HORIZON - 64;
}
