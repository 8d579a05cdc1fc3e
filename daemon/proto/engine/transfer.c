/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/transfer.h"

#include "proto/engine/fault.h"
#include "proto/engine/records.h"
#include "proto/engine/takeover.h"
#include "proto/engine/transfer_data.h"
#include "proto/engine/transfer_match.h"
#include "util/alloc.h"
#include "util/util.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

struct transfers *
transfers_create(const struct lane *lane)
{
	struct transfers *transfers =
		must_alloc(1, sizeof(*transfers) +
				      sizeof(struct transfer) * IPC_TRANSFERS * lane->local_count);

	TAILQ_INIT(&transfers->sends);
	TAILQ_INIT(&transfers->receives);
	TAILQ_INIT(&transfers->offers);
	TAILQ_INIT(&transfers->queries);
	return transfers;
}

void
transfers_destroy(struct transfers *transfers)
{
	transfers_free_offers(transfers);
	free(transfers);
}

static void
take_record(struct lane *lane, uint32_t node, const struct wire_record *record)
{
	bool is_data = record->column >= TRANSFER_MESSAGE && record->column <= TRANSFER_STRIPES;

	if (record->flags & RECORD_TAKEOVER) {
		if (!takeover_take(lane, node, record)) {
			transfer_reject(lane, node);
		}
	} else if (record->op >> SLOT_BITS >= lane->layout->size || record->flags != 0 ||
		   record->column > TRANSFER_WITHDRAW ||
		   !(is_data ? transfer_take_data : transfer_take_offer)(lane, node, record,
									 record_payload(record))) {
		transfer_reject(lane, node);
	}
}

static bool
start_queued(struct lane *lane, struct lane_rank *local)
{
	const struct ipc_lane *queue = IPC_LANE(local->memory.rings, lane->setup.index);
	uint32_t queued = atomic_load_explicit(&queue->transfers_queued, memory_order_acquire);
	bool any = queued != local->transfers_taken;

	/* If the count is corrupt, the loop fails at the first slot that is named twice. */
	while (queued != local->transfers_taken && !lane->halted) {
		const uint16_t *slot =
			&queue->transfer_queue[local->transfers_taken++ % IPC_TRANSFERS];
		struct transfer *transfer =
			transfer_open(lane, local, __atomic_load_n(slot, __ATOMIC_RELAXED));

		if (transfer != NULL && transfer_is_send(transfer)) {
			transfer_match_send(lane, transfer);
		} else if (transfer != NULL) {
			transfer_queue_receive(lane, transfer);
		}
	}
	return any;
}

static bool
poll_links(struct lane *lane)
{
	bool worked = false;

	for (uint32_t host = 0; host < lane->layout->hosts; host++) {
		const struct wire_record *record;

		while (host != lane->layout->self && !lane->halted &&
		       (record = records_peek(lane, host, STREAM_TRANSFER)) != NULL) {
			take_record(lane, host, record);
			records_pop(lane, host, STREAM_TRANSFER);
			worked = true;
		}
	}
	return worked;
}

bool
transfers_poll(struct lane *lane)
{
	bool worked = false;

	if (lane->set.transfer_arrived) {
		lane->set.transfer_arrived = false;
		worked = poll_links(lane);
	}
	for (uint32_t i = 0; i < lane->local_count; i++) {
		worked |= lane->locals[i].memory.rings != NULL &&
			  start_queued(lane, &lane->locals[i]);
	}
	worked |= transfers_offer(lane);
	return transfers_send(lane) || worked;
}

bool
transfers_pending(const struct lane *lane)
{
	const struct transfers *transfers = lane->transfers;

	return !TAILQ_EMPTY(&transfers->sends) || !TAILQ_EMPTY(&transfers->receives) ||
	       !TAILQ_EMPTY(&transfers->offers);
}

/* Only the home lane keeps time, since it hears of every lane's progress. */
static void
watch_transfer(struct lane *lane, const struct transfer *transfer, bool peer_is_gone)
{
	const struct ipc_descriptor *descriptor = &transfer->posting.descriptor;
	uint64_t timeout_ns =
		ipc_timeout_ns(transfer->posting.shared, transfer->local->memory.timeout_ns);
	char text[CALL_TEXT_BYTES], peer[NODE_TEXT_BYTES] = "any rank. Check the senders";

	if (peer_is_gone && transfer->state != TRANSFER_GATHERING) {
		lane_fail_gone(lane,
			       transfer->peer != NO_PEER ? transfer->peer : lane->first_absent,
			       &descriptor->call);
	} else if (transfer->home == lane->setup.index &&
		   lane->set.now_ns - transfer->progress_ns >= timeout_ns) {
		if (transfer->peer != NO_PEER) {
			snprintf(peer, sizeof(peer), "rank %u on host %s. Check that rank",
				 transfer->peer, group_host_name(lane->layout, transfer->peer));
		}
		lane_fail(
			lane, FAULT_FINAL, -ETIMEDOUT,
			"Rank %u's %s with tag %d timed out after %.1f s, waiting for %s, or raise "
			"the group's timeout.",
			transfer->local->rank, call_describe(&descriptor->call, text),
			descriptor->tag, (double)timeout_ns / NS_PER_S, peer);
	}
}

/*
 * A departed rank's last message may still be on its way, so a receive is given up only by the
 * sender's host, or once that host has delivered everything. One that is still asking has no
 * message on its way, and is given up when no other rank is left.
 */
static bool
source_is_gone(const struct lane *lane, const struct transfer *receive)
{
	const struct link *link;
	uint32_t rank = 0;

	if (receive->peer != NO_PEER) {
		link = &lane->links[lane->layout->host_of_rank[receive->peer]];
		return link->closed && link_peek(link, STREAM_TRANSFER) == NULL;
	}
	while (rank < lane->layout->size &&
	       (lane->departed[rank] || rank == receive->local->rank)) {
		rank++;
	}
	return receive->state == RECEIVE_ASKING && rank == lane->layout->size && rank > 1;
}

void
transfers_watch(struct lane *lane)
{
	const struct transfer *transfer;
	const struct offer *offer;

	TAILQ_FOREACH (transfer, &lane->transfers->sends, entry) {
		watch_transfer(lane, transfer, lane->departed[transfer->peer]);
	}
	TAILQ_FOREACH (transfer, &lane->transfers->receives, entry) {
		watch_transfer(lane, transfer, source_is_gone(lane, transfer));
	}
	TAILQ_FOREACH (offer, &lane->transfers->offers, entry) {
		if (lane->departed[offer->wire.source]) {
			lane_fail_gone(lane, offer->wire.source, NULL);
		}
	}
}
