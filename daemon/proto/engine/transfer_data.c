/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/transfer_data.h"

#include "proto/engine/fault.h"
#include "proto/engine/records.h"
#include "util/util.h"

#include <errno.h>

/* Both ends derive the stripes from these two, so they are part of FEATURE_STRIPES. */
#define MIN_STRIPED_BYTES (256 * KIB) /* below this, waking other lcores costs what it saves */
#define STRIPE_BYTES (64 * KIB)	      /* rounded down to marks */

#define REPORT_PERIOD_NS (10 * NS_PER_MS) /* keeps the home lane from timing out */

struct transfer *
transfer_open(struct lane *lane, struct lane_rank *local, uint32_t slot)
{
	struct ipc_transfer *shared = &local->memory.rings->transfers[slot % IPC_TRANSFERS];
	struct transfer *transfer = transfer_at(lane, local, slot % IPC_TRANSFERS);
	struct posting posting;

	if (lane_rank_take(local, lane->layout, &shared->op, &posting) &&
	    (slot >= IPC_TRANSFERS || transfer->state != TRANSFER_FREE ||
	     !call_is_transfer(&posting.descriptor.call) ||
	     (call_has_any_source(&posting.descriptor.call) &&
	      !(lane->layout->features & FEATURE_ANY_SOURCE)))) {
		local->invalid = "its queue names a slot that holds no new send or receive";
	}
	if (local->invalid != NULL) {
		lane_fail_invalid(lane, local);
		return NULL;
	}
	local->transfers_open++;
	*transfer = (struct transfer){
		.local = local,
		.shared = shared,
		.posting = posting,
		.peer = (uint32_t)posting.descriptor.call.root,
		.receive_id = local->rank << SLOT_BITS | slot,
		.bytes = call_row_bytes(&posting.descriptor.call),
		.progress_ns = lane->set.now_ns,
		.home = lane->setup.index,
	};
	transfer->state = transfer_is_send(transfer) ? SEND_UNMATCHED : RECEIVE_NEW;
	TAILQ_INSERT_TAIL(transfer_is_send(transfer) ? &lane->transfers->sends
						     : &lane->transfers->receives,
			  transfer, entry);
	return transfer;
}

static void
close_transfer(struct lane *lane, struct transfer *transfer)
{
	TAILQ_REMOVE(transfer_is_send(transfer) ? &lane->transfers->sends
						: &lane->transfers->receives,
		     transfer, entry);
	transfer->state = TRANSFER_FREE;
	transfer->local->transfers_open--;
	counter_add(&lane->setup.stats->transfers, transfer->home == lane->setup.index);
}

static uint64_t
stripe_bytes(const struct group_layout *layout)
{
	return STRIPE_BYTES / group_mark_bytes(layout) * group_mark_bytes(layout);
}

static uint32_t
lanes_for(const struct group_layout *layout, uint64_t bytes)
{
	return layout->features & FEATURE_STRIPES && bytes >= MIN_STRIPED_BYTES ? layout->lanes : 1;
}

/* Where a lane's first stripe begins. The home lane has the very first. */
static uint64_t
first_byte(const struct group_layout *layout, const struct transfer *transfer, uint32_t index)
{
	return (index + layout->lanes - transfer->home) % layout->lanes * stripe_bytes(layout);
}

static bool
has_stripes(const struct group_layout *layout, const struct transfer *transfer, uint32_t index)
{
	return transfer->lanes > 1 && index != transfer->home &&
	       first_byte(layout, transfer, index) < transfer->bytes;
}

static uint64_t
window_of(const struct transfer *transfer)
{
	return MAX(transfer->posting.descriptor.in.window, transfer->posting.descriptor.out.window);
}

/* On the home lane. position is its own next mark. */
static void
tell_rank(struct lane *lane, struct transfer *transfer, uint32_t position)
{
	struct ipc_rings *rings = transfer->local->memory.rings;
	uint64_t mark_bytes = group_mark_bytes(lane->layout);

	transfer->progress_ns = lane->set.now_ns;
	transfer->state = position == IPC_ALL_MARKS ? TRANSFER_GATHERING : TRANSFER_MOVING;
	for (uint32_t index = 0; transfer->lanes > 1 && index < transfer->lanes; index++) {
		position = MIN(position, transfer->positions[index]);
	}
	if (position <= transfer->reported) {
		return;
	}
	transfer->reported = position;
	if (position == IPC_ALL_MARKS) {
		close_transfer(lane, transfer);
	} else {
		posting_ready(&transfer->posting, position * mark_bytes, (uint32_t)mark_bytes);
	}
	atomic_store(&transfer->shared->finished, position);
	/* A rank that stages is woken for half a window at a time, and others only at the end. */
	if (transfer->posting.ready <= (uint64_t)position + window_of(transfer) / 2 / mark_bytes &&
	    atomic_load(&rings->wake_on_transfer)) {
		lane->set.io.wake(lane->set.io.context, rings);
	}
}

/* On another lane. What it has not told stays within a quarter of a window, so staging goes on. */
static void
tell_home(struct lane *lane, struct transfer *transfer, uint32_t position)
{
	uint64_t mark_bytes = group_mark_bytes(lane->layout);
	bool rank_waits = transfer->posting.ready * mark_bytes < transfer->bytes;
	const struct lane_message message = {
		.type = LANE_STRIPES_MOVED,
		.sender = lane->setup.index,
		.entry = (uint32_t)(transfer - lane->transfers->table),
		.marks = position,
	};

	if (position == IPC_ALL_MARKS) {
		close_transfer(lane, transfer);
	} else if ((!rank_waits ||
		    (position - transfer->reported) * mark_bytes <= window_of(transfer) / 4) &&
		   lane->set.now_ns - transfer->progress_ns < REPORT_PERIOD_NS) {
		return;
	}
	transfer->reported = position;
	transfer->progress_ns = lane->set.now_ns;
	lane->set.io.post(lane->set.io.context, transfer->home, &message);
}

static void
report(struct lane *lane, struct transfer *transfer)
{
	uint32_t position = IPC_ALL_MARKS;

	if (transfer->next < transfer->bytes) {
		position = (uint32_t)(transfer->next / group_mark_bytes(lane->layout));
	}
	(transfer->home == lane->setup.index ? tell_rank : tell_home)(lane, transfer, position);
}

/* Steps over a block that has moved, and at a stripe's end over the other lanes' stripes. */
static void
advance(struct lane *lane, struct transfer *transfer, uint32_t bytes)
{
	counter_add(&lane->setup.stats->transfer_bytes, bytes);
	transfer->next += bytes;
	if (transfer->lanes > 1 && transfer->next % stripe_bytes(lane->layout) == 0) {
		transfer->next += (transfer->lanes - 1) * stripe_bytes(lane->layout);
	}
	report(lane, transfer);
}

/* The message's length and home are known. */
static void
start_moving(struct lane *lane, struct transfer *transfer)
{
	const struct group_layout *layout = lane->layout;

	transfer->state = TRANSFER_MOVING;
	transfer->lanes = lanes_for(layout, transfer->bytes);
	transfer->next = first_byte(layout, transfer, lane->setup.index);
	if (transfer->home != lane->setup.index) {
		return;
	}
	/* A receiver's other lanes may have reported already. */
	for (uint32_t index = 0; transfer->lanes > 1 && index < transfer->lanes; index++) {
		uint64_t first =
			has_stripes(layout, transfer, index)
				? first_byte(layout, transfer, index) / group_mark_bytes(layout)
				: IPC_ALL_MARKS;

		transfer->positions[index] = (uint32_t)MAX(transfer->positions[index], first);
	}
	report(lane, transfer);
}

/* This lane's next block in the rank's buffer. NULL if that is not ready, or is invalid. */
static uint8_t *
next_block(struct lane *lane, struct transfer *transfer, uint32_t *bytes)
{
	uint8_t *block;

	*bytes = (uint32_t)MIN(transfer->bytes - transfer->next, lane->layout->block_bytes);
	if (!posting_ready(&transfer->posting, transfer->next + *bytes,
			   group_mark_bytes(lane->layout))) {
		return NULL;
	}
	block = lane_rank_bytes(transfer->local, &transfer->posting,
				transfer_is_send(transfer) ? SIDE_IN : SIDE_OUT, 0, transfer->next,
				*bytes);
	if (block == NULL) {
		lane_fail_invalid(lane, transfer->local);
	}
	return block;
}

/* The first record of another lane's stripes, for a receive that only its home lane knows. */
static bool
take_stripes(struct lane *lane, uint32_t node, struct lane_rank *local,
	     const struct wire_record *record, const void *payload)
{
	const struct group_layout *layout = lane->layout;
	struct wire_stripes stripes;
	struct transfer *receive;

	if (record->bytes != sizeof(stripes) || record->signature == 0) {
		return false;
	}
	memcpy(&stripes, payload, sizeof(stripes));
	if (!group_has_rank_on(layout, stripes.source, node) || stripes.home >= layout->lanes) {
		return false;
	}
	receive = transfer_open(lane, local, record->op & ((1U << SLOT_BITS) - 1));
	if (receive == NULL || transfer_is_send(receive) || stripes.bytes > receive->bytes ||
	    (receive->peer != stripes.source && receive->peer != NO_PEER) ||
	    receive->shared->finished == IPC_ALL_MARKS) {
		return false;
	}
	receive->peer = stripes.source;
	receive->bytes = stripes.bytes;
	receive->home = stripes.home;
	receive->serial = record->signature;
	receive->lanes = lanes_for(layout, receive->bytes);
	if (!has_stripes(layout, receive, lane->setup.index)) {
		return false;
	}
	start_moving(lane, receive);
	return true;
}

bool
transfer_take_data(struct lane *lane, uint32_t node, const struct wire_record *record,
		   const void *payload)
{
	struct lane_rank *local = lane_local_rank(lane, record->op >> SLOT_BITS);
	struct transfer *receive = transfer_by_receive_id(lane, record->op);
	uint64_t message_bytes;
	uint32_t bytes;
	uint8_t *out;

	/* Stripes can reach a rank that has just died. Its home lane reports that. */
	if (receive == NULL || local->memory.rings == NULL) {
		return receive != NULL;
	}
	if (record->column == TRANSFER_STRIPES) {
		return take_stripes(lane, node, local, record, payload);
	}
	if (receive->state !=
		    (record->column == TRANSFER_DATA ? TRANSFER_MOVING : RECEIVE_OFFERED) ||
	    transfer_is_send(receive) || !group_has_rank_on(lane->layout, receive->peer, node)) {
		return false;
	}
	if (record->column == TRANSFER_DATA) {
		out = next_block(lane, receive, &bytes);
		if (out == NULL || bytes != record->bytes) {
			return false;
		}
		memmove(out, payload, bytes);
		advance(lane, receive, bytes);
		return true;
	}
	if (record->bytes != sizeof(message_bytes)) {
		return false;
	}
	memcpy(&message_bytes, payload, sizeof(message_bytes));
	if (message_bytes > receive->bytes) {
		return false;
	}
	receive->bytes = message_bytes;
	atomic_store(&receive->shared->message_bytes, message_bytes);
	atomic_store(&receive->shared->source, receive->peer);
	start_moving(lane, receive);
	return true;
}

void
transfer_reject(struct lane *lane, uint32_t node)
{
	lane_fail(lane, FAULT_FINAL, -EPROTO,
		  "Host %s sent a message that fits no receive. Its packets may be corrupt.",
		  lane->layout->node[node].name);
}

/* Sends a record to the receiver. False if it must wait, or if the lane has halted. */
static bool
emit(struct lane *lane, const struct transfer *send, enum transfer_record kind, const void *payload,
     uint32_t bytes)
{
	struct wire_record record = {send->receive_id, kind, send->serial,
				     .bytes = (uint16_t)bytes};
	uint32_t node = lane->layout->host_of_rank[send->peer];

	if (node != lane->layout->self) {
		record.format = record_format(&send->posting.descriptor.call);
		return records_send(lane, node, STREAM_TRANSFER, &record, payload);
	}
	if (!transfer_take_data(lane, node, &record, payload)) {
		transfer_reject(lane, node);
	}
	return !lane->halted;
}

/* Emits a matched send's first record. The home lane also starts the other lanes. */
static bool
begin_send(struct lane *lane, struct transfer *send)
{
	const struct wire_stripes stripes = {send->bytes, send->local->rank, send->home};
	const struct lane_message message = {
		.type = LANE_STRIPES_START,
		.sender = send->home,
		.entry = (uint32_t)(send - lane->transfers->table),
		.marks = send->granted,
		.receive_id = send->receive_id,
		.bytes = send->bytes,
	};
	bool is_home = send->home == lane->setup.index;

	if (is_home ? !emit(lane, send, TRANSFER_MESSAGE, &send->bytes, sizeof(send->bytes))
		    : !emit(lane, send, TRANSFER_STRIPES, &stripes, sizeof(stripes))) {
		return false;
	}
	start_moving(lane, send);
	for (uint32_t index = 0; is_home && index < send->lanes; index++) {
		if (has_stripes(lane->layout, send, index)) {
			lane->set.io.post(lane->set.io.context, index, &message);
		}
	}
	return true;
}

static bool
send_block(struct lane *lane, struct transfer *send)
{
	uint32_t bytes;
	const uint8_t *block = next_block(lane, send, &bytes);

	if (block == NULL ||
	    send->next + bytes > (uint64_t)send->granted * group_mark_bytes(lane->layout) ||
	    !emit(lane, send, TRANSFER_DATA, block, bytes)) {
		return false;
	}
	advance(lane, send, bytes);
	return true;
}

bool
transfers_send(struct lane *lane)
{
	struct transfer *send = TAILQ_FIRST(&lane->transfers->sends);
	uint32_t steps = 0;

	while (send != NULL && steps < lane->poll_blocks && !lane->halted) {
		struct transfer *next = TAILQ_NEXT(send, entry);

		if ((send->state == SEND_MATCHED && begin_send(lane, send)) ||
		    (send->state == TRANSFER_MOVING && send_block(lane, send))) {
			steps++;
			next = send->state == TRANSFER_FREE ? next : send;
		}
		send = next;
	}
	return steps > 0;
}

static void
start_stripes(struct lane *lane, struct lane_rank *local, const struct lane_message *message)
{
	struct transfer *send = transfer_open(lane, local, message->entry % IPC_TRANSFERS);

	if (send != NULL && !transfer_is_send(send)) {
		local->invalid = "a send changed while it was under way";
		lane_fail_invalid(lane, local);
	} else if (send != NULL) {
		send->state = SEND_MATCHED;
		send->peer = message->receive_id >> SLOT_BITS;
		send->receive_id = message->receive_id;
		send->serial = transfer_new_serial(lane);
		send->granted = message->marks;
		send->bytes = message->bytes;
		send->home = message->sender;
	}
}

void
transfers_take_message(struct lane *lane, const struct lane_message *message, uint64_t now_ns)
{
	struct lane_rank *local = &lane->locals[message->entry / IPC_TRANSFERS];
	struct transfer *transfer = &lane->transfers->table[message->entry];

	if (lane->halted || local->memory.rings == NULL) {
		return;
	}
	lane->set.now_ns = now_ns;
	if (message->type == LANE_STRIPES_START) {
		start_stripes(lane, local, message);
	} else if (transfer->state >= RECEIVE_OFFERED && transfer->home == lane->setup.index) {
		transfer->positions[message->sender] = message->marks;
		transfer->progress_ns = now_ns;
		if (transfer->state != RECEIVE_OFFERED) {
			report(lane, transfer);
		}
	}
}
