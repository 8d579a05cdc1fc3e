/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Sends and receives. A receive offers itself to the sender's host, which does the matching and
 * then sends only what the receiver has room for, so records on this stream never have to wait.
 * Between two local ranks the same records are handled on the spot.
 */
#pragma once

#include "proto/lane_state.h"

#include <sys/queue.h>

#define MAX_OFFERS 16384 /* receives on one lane that wait for this host's sends */
#define SLOT_BITS 16

enum state {
	FREE,
	SEND_UNMATCHED,
	SEND_MATCHED,
	SEND_MOVING,
	RECEIVE_NEW,
	RECEIVE_OFFERED,
	RECEIVE_MOVING,
};

struct transfer {
	TAILQ_ENTRY(transfer) entry;
	enum state state;
	struct member *member;
	struct ipc_transfer *shared;
	struct posting posting;
	uint32_t receive_id; /* the receiving rank << SLOT_BITS | its slot */
	uint32_t granted;    /* marks that the receiver has announced */
	uint64_t bytes;	     /* of the message */
	uint64_t moved;
	uint64_t progress_ns;
};

struct offer {
	TAILQ_ENTRY(offer) entry;
	uint32_t receive_id;
	struct wire_offer wire;
};

TAILQ_HEAD(transfer_list, transfer);
TAILQ_HEAD(offer_list, offer);

/* The tables are large, but only the entries that have been used take up memory. */
struct transfers {
	struct transfer_list sends; /* in posting order, like receives and offers */
	struct transfer_list receives;
	struct offer_list offers;
	struct offer_list spare_offers;
	uint32_t offers_used;
	struct offer offer_table[MAX_OFFERS];
	struct transfer table[]; /* by member, then by slot */
};

static inline struct transfer *
transfer_at(struct lane *lane, const struct member *member, uint32_t slot)
{
	return &lane->transfers->table[(member - lane->members) * IPC_TRANSFERS + slot];
}

static inline uint32_t
transfer_peer(const struct transfer *transfer)
{
	return (uint32_t)transfer->posting.descriptor.call.root;
}

/* transfer.c */
void transfer_report(struct lane *lane, struct transfer *transfer);

/* Sends a record to the transfer's peer. False if it must wait, or if the lane has halted. */
bool transfer_emit(struct lane *lane, const struct transfer *transfer, enum transfer_record kind,
		   const void *payload, uint32_t bytes);

/* transfer_send.c and transfer_receive.c. Taking a record returns whether it was valid. */
void send_start(struct lane *lane, struct transfer *send);
bool send_take_record(struct lane *lane, uint32_t node, const struct wire_record *record,
		      const void *payload);
bool sends_poll(struct lane *lane);
bool receive_take_record(struct lane *lane, uint32_t node, const struct wire_record *record,
			 const void *payload);
bool receives_poll(struct lane *lane);
