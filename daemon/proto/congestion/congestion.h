/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A path's sending rate. It grows until a queue stands on the way out, and then follows what the
 * path delivers, so that the queue stays short. A flow that fills queues would take everything from
 * such a sender, so the sender measures the bottleneck's capacity and yields only down to its
 * share.
 *
 * The window is only a safeguard. Data flows both ways at once, so acknowledgements come in bunches
 * and make a poor clock.
 */
#pragma once

#include "plan/lane_stats.h"
#include "proto/congestion/delay.h"

/* On a short path that loses nothing, delay mostly shows that the hosts are busy. */
#define SHORT_PATH_NS NS_PER_MS

/* A packet as it was sent. */
struct flight {
	uint64_t sent_ns;
	uint32_t bytes;
	uint32_t offset; /* the path's bytes up to its end; wraps */
	uint32_t nic_ns; /* that it was expected to wait in this host's NIC */
};

/* A round trip's observations. It ends when a packet that was sent in it is acknowledged. */
struct round {
	uint64_t start_ns;   /* 0 until the first acknowledgement after idle time */
	uint64_t arrival_ns; /* of the packet before its first, less the path's least delay */
	uint64_t bytes;
	uint32_t packets;
	uint32_t marks;
	enum path_limit blocked_by; /* LIMIT_SENDER if nothing held packets back */
};

/* Rates are in bytes a nanosecond. */
struct congestion {
	struct delay delay;

	/* Set by the link whose turn it is. */
	uint32_t packet_bytes;
	uint32_t floor_bytes; /* see struct link_window */
	double link_rate;     /* of the slower NIC */
	uint32_t flows;	      /* that this daemon may be sending through one bottleneck */

	double rate;	  /* 0 before the first round trip */
	double delivered; /* in the last round that had enough to send */
	double delivered_before;
	double plateau;	 /* to return to, once a queue has been drained */
	uint64_t window; /* bytes, like the next three */
	uint64_t unpaced;
	uint64_t in_flight;
	uint32_t sent_bytes;
	uint32_t train_bytes; /* the most that is sent back to back */
	uint64_t next_send_ns;
	enum path_limit limit;

	struct round round;
	uint64_t standing_ns;  /* of the queue: the low edge of recent samples */
	uint64_t noise_ns;     /* the usual difference between two samples */
	uint64_t cut_ns;       /* losses and marks among earlier packets have been answered */
	uint32_t quiet_rounds; /* since the last sign of congestion */
	uint32_t settled;      /* packets acknowledged or lost, lately */
	uint32_t lost;	       /* among them */
	uint64_t lossy_until_ns;
	uint64_t marked_until_ns;
	bool short_queues; /* it is before one of those two */

	/* Capacity is the bytes that pauses withheld, over the queueing that this removed. */
	double withheld_bytes;
	double drained_ns;
	uint64_t pause_ns; /* when the pause being measured began; 0 if there is none */
	uint64_t owed_ns;  /* of pauses, not yet caught up */
	uint32_t rounds_since_pause;
	uint32_t pauses;
	struct flight sampled; /* the latest packet whose queueing is known */
	uint64_t queueing_ns;
};

void congestion_init(struct congestion *congestion, uint32_t packet_bytes);

/* The sender has something to send again, after having had nothing. */
void congestion_resume(struct congestion *congestion, uint64_t now_ns);

/* When the next train may start. NEVER: the window is full. */
uint64_t congestion_send_time(struct congestion *congestion, uint64_t now_ns);

/* How long a train may be. It ends earlier if the window fills. */
uint32_t congestion_train_bytes(const struct congestion *congestion);

static inline bool
congestion_has_room(const struct congestion *congestion)
{
	return congestion->in_flight < congestion->window;
}

/*
 * Returns the flight's offset. The caller keeps in_flight, since a silent link's packets stop
 * counting.
 */
uint32_t congestion_on_send(struct congestion *congestion, uint32_t bytes, uint64_t now_ns);
void congestion_on_ack(struct congestion *congestion, const struct flight *flight);
void congestion_on_loss(struct congestion *congestion, const struct flight *flight,
			uint64_t now_ns);

/* As delay_note_reordering(). A needless loss is taken back. */
void congestion_on_reordering(struct congestion *congestion, bool needless, uint64_t now_ns);

/* After congestion_on_ack(), for the newest packet that an acknowledgement covers. */
void congestion_on_sample(struct congestion *congestion, const struct flight *flight,
			  uint64_t queueing_ns, uint64_t now_ns);

/* Whether packets wait on the way for longer than a busy receiver alone would explain. */
bool congestion_queue_stands(const struct congestion *congestion);

/* The credit that keeps the path busy, also while a receiver waits for a resend. */
uint64_t congestion_wanted_bytes(const struct congestion *congestion, uint64_t now_ns);
