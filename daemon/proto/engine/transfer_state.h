/* SPDX-License-Identifier: Apache-2.0 */
/* A lane's sends, receives and offers, shared by the transfer modules. */
#pragma once

#include "proto/engine/lane_state.h"

#include <sys/queue.h>

#define SLOT_BITS 16

enum transfer_state {
	TRANSFER_FREE,
	SEND_UNMATCHED,
	SEND_MATCHED,
	RECEIVE_HELD,	     /* behind one with the same tag that has not been offered yet */
	RECEIVE_ASKING,	     /* every host, for a send from any of its ranks */
	RECEIVE_WITHDRAWING, /* that query, since one host has answered */
	RECEIVE_NEW,
	RECEIVE_OFFERED,
	TRANSFER_MOVING,
	TRANSFER_GATHERING, /* the home lane has moved its stripes, and waits for the others */
};

/* One lane's part in a send or receive. */
struct transfer {
	TAILQ_ENTRY(transfer) entry;
	enum transfer_state state;
	struct lane_rank *local;
	struct ipc_transfer *shared;
	struct posting posting;
	uint32_t peer;	     /* NO_PEER until a receive from any rank has found one */
	uint32_t receive_id; /* the receiving rank << SLOT_BITS | its slot */
	uint32_t serial;     /* of a query or another lane's stripes, since slots are reused */
	uint32_t granted;    /* marks that the receiver has announced */
	uint64_t bytes;	     /* of the message */
	uint64_t next;	     /* the first byte that this lane has yet to move */
	uint64_t progress_ns;

	uint32_t hosts_asked;	   /* the hosts below this one hold the receive's query */
	struct transfer *follower; /* the receive that is held behind this one */

	uint32_t home;	   /* the lane that matched the message and reports to the rank */
	uint32_t lanes;	   /* that share it: 1, or all */
	uint32_t reported; /* marks, as the rank or the home lane has been told */
	uint32_t positions[IPC_MANY_LANES]; /* on the home lane: each other lane's next mark */
};

#define NO_PEER ((uint32_t)CALL_ANY_SOURCE)

/* A receive, here or on another host, that waits for a send from this host. */
struct offer {
	TAILQ_ENTRY(offer) entry;
	uint32_t receive_id;
	uint32_t serial;
	struct wire_offer wire;
};

TAILQ_HEAD(transfer_list, transfer);
TAILQ_HEAD(offer_list, offer);

/* The table is large, but only the entries that have been used take up memory. */
struct transfers {
	struct transfer_list sends; /* in posting order, like the other lists */
	struct transfer_list receives;
	struct offer_list offers;
	struct offer_list queries; /* from receives that have no source yet */
	uint32_t offer_count;	   /* in both lists */
	bool queries_due;	   /* one may have an answer */
	uint32_t last_serial;
	struct transfer table[]; /* by local rank, then by slot */
};

/* Never 0, which stands for none. */
static inline uint32_t
transfer_new_serial(struct lane *lane)
{
	return lane->transfers->last_serial = lane->transfers->last_serial % UINT32_MAX + 1;
}

static inline struct transfer *
transfer_at(struct lane *lane, const struct lane_rank *local, uint32_t slot)
{
	return &lane->transfers->table[(local - lane->locals) * IPC_TRANSFERS + slot];
}

/* The entry that a record is addressed to. NULL unless that is a slot of a local rank. */
static inline struct transfer *
transfer_by_receive_id(struct lane *lane, uint32_t receive_id)
{
	struct lane_rank *local = lane_local_rank(lane, receive_id >> SLOT_BITS);
	uint32_t slot = receive_id & ((1U << SLOT_BITS) - 1);

	return local != NULL && slot < IPC_TRANSFERS ? transfer_at(lane, local, slot) : NULL;
}

static inline bool
transfer_is_send(const struct transfer *transfer)
{
	return transfer->posting.descriptor.call.collective == COLLECTIVE_SEND;
}
