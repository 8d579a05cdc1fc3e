/* SPDX-License-Identifier: Apache-2.0 */
/* What a lane measures. Its lcore writes; the control thread owns the memory and reads. */
#pragma once

#include "ipc/call.h"
#include "util/counter.h"

#define LATENCY_BUCKETS 160
#define TRACE_OPS 256

/* Why a path is not faster. */
enum path_limit {
	LIMIT_SENDER,	   /* it had nothing more to send */
	LIMIT_RECEIVER,	   /* it had no credit */
	LIMIT_BUFFERS,	   /* it had no packet buffers */
	LIMIT_RAMP,	   /* its rate is still growing */
	LIMIT_BANDWIDTH,   /* a queue stands */
	LIMIT_COMPETITION, /* a queue stands, and other traffic has half the bottleneck */
	LIMIT_ECN,
	LIMIT_LOSS,
	LIMIT_COUNT,
};

/* Towards one node. */
struct link_stats {
	counter tx_packets; /* with data, resends included */
	counter tx_bytes;   /* of their UDP payloads */
	counter rx_packets;
	counter rx_bytes;
	counter retransmits;
	counter timeouts;    /* pings sent because no acknowledgement came */
	counter rx_repeated; /* data that had already arrived */
	counter rx_rejected; /* malformed, stale or beyond the credit */
	counter rtt_ns;	     /* smoothed */
	counter ecn_marks;   /* that the peer has reported */

	/* Of the path, when this link last had data acknowledged. */
	counter measured_ns;
	counter least_rtt_ns;
	counter rate_bps;
	counter limit; /* an enum path_limit */
};

struct trace_entry {
	counter call_words[2]; /* a struct call */
	counter posted_ns;     /* by this host's last rank */
	counter agreed_ns;     /* when every rank was known to have posted */
	counter finished_ns;   /* on lane 0 */
};

struct lane_stats {
	counter zero_blocks; /* sent as a header alone */
	counter packing_saved_bytes;
	counter transfers; /* sends and receives finished */
	counter transfer_bytes;
	counter rail_moves;	  /* links that have left the lane's own rail */
	counter rail_returns;	  /* and that have come back */
	counter moved_node;	  /* at the far end of the last to leave */
	struct link_stats *links; /* by node */

	/* Lane 0 only, since it alone takes part in every collective. */
	counter operations;
	counter bytes;			     /* of each operation's larger buffer */
	counter moving_ns;		     /* time in which an agreed operation was unfinished */
	counter *waited_ns;		     /* by local rank: from posting to agreement, summed */
	counter latency[LATENCY_BUCKETS];    /* from posting to finishing */
	struct trace_entry trace[TRACE_OPS]; /* the nth operation is at n % TRACE_OPS */
};

static inline uint64_t
lane_stats_moved_links(const struct lane_stats *stats)
{
	uint64_t returns = counter_get(&stats->rail_returns),
		 moves = counter_get(&stats->rail_moves);

	return moves > returns ? moves - returns : 0;
}

/* Four buckets to each doubling. */
static inline uint32_t
latency_bucket(uint64_t ns)
{
	uint32_t top_bit, bucket;

	if (ns < 4) {
		return (uint32_t)ns;
	}
	top_bit = 63 - (uint32_t)__builtin_clzll(ns);
	bucket = 4 * (top_bit - 1) + (uint32_t)(ns >> (top_bit - 2) & 3);
	return bucket < LATENCY_BUCKETS ? bucket : LATENCY_BUCKETS - 1;
}

/* The smallest time that falls in a bucket. */
static inline uint64_t
latency_bucket_floor_ns(uint32_t bucket)
{
	return bucket < 4 ? bucket : (uint64_t)(4 + bucket % 4) << (bucket / 4 - 1);
}
