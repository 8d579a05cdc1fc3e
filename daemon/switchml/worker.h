/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One SwitchML worker thread: sums its slice of each job through the switch. It lives as long as
 * the session, because job numbers and slot use carry over from job to job. One thread calls it.
 */
#pragma once

#include "switchml/shape.h"
#include "util/counter.h"
#include "util/error.h"

enum switchml_type { SWITCHML_INT32, SWITCHML_FLOAT32 };

/* Written by the thread's lane. */
struct switchml_thread_stats {
	alignas(IPC_CACHE_LINE) _Atomic enum switchml_probe probe; /* the one at the join */
	counter operations;
	counter host_operations; /* collectives that the switch cannot do */
	counter tx_packets;	 /* resends and probes included */
	counter rx_packets;
	counter retransmits;
	counter rx_ignored; /* repeated results, and datagrams that are no results */
	counter nan_blocks; /* some worker's block held NaN, Inf or too large a value */
};

/* Elements are 4 bytes, and count from the start of the job, not of the slice. */
struct switchml_worker_io {
	void *context;
	/* NULL if there is none now. */
	struct packet *(*allocate)(void *context);
	/* Takes the packet. Packets must leave in the order of these calls. */
	void (*send)(void *context, struct packet *packet);
	/* False while that input is not ready. Each element is read once, before it is written. */
	bool (*read)(void *context, uint64_t first, uint32_t count, void *out);
	/* The sums, in any order. The callee may change values. */
	void (*write)(void *context, uint64_t first, uint32_t count, void *values);
};

/* The shape has been checked. The worker is one allocation, for free(). */
struct switchml_worker *switchml_worker_create(const struct switchml_shape *shape, uint32_t thread,
					       const struct switchml_worker_io *io,
					       struct switchml_thread_stats *stats);

/* Once the last job has finished. Every thread starts every job, even if its slice is empty. */
void switchml_worker_start(struct switchml_worker *worker, uint64_t elements,
			   enum switchml_type type);

/* Sends what is due, and retries input that was not ready. */
void switchml_worker_poll(struct switchml_worker *worker, uint64_t now_ns);

/*
 * A datagram from the switch's address to this thread's port; the caller keeps it, and polls after
 * a burst. Fails on a reply that contradicts what was sent: the session is then beyond repair.
 */
int switchml_worker_receive(struct switchml_worker *worker, const struct packet *packet,
			    uint64_t now_ns, struct error *error);

/* When the next resend is due, or NEVER. */
uint64_t switchml_worker_deadline(const struct switchml_worker *worker);

bool switchml_worker_finished(const struct switchml_worker *worker);

/* The slice's first element not yet written; the job's element count once there is none. */
uint64_t switchml_worker_undelivered(const struct switchml_worker *worker);

/* Since when requests have been out with no result at all; NEVER while none is out. */
uint64_t switchml_worker_waiting_since(const struct switchml_worker *worker);
