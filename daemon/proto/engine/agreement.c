/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/agreement.h"

#include "proto/engine/fault.h"
#include "proto/link/receiver.h"
#include "proto/link/sender.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

/* Copies the payload of the expected record, if that has arrived. */
static bool
peek(struct lane *lane, uint32_t node, enum stream_id stream, const struct wire_record *expected,
     void *payload)
{
	const struct wire_record *record = link_peek(&lane->links[node], stream);

	if (record == NULL || memcmp(record, expected, sizeof(*record)) != 0) {
		return false;
	}
	memcpy(payload, record_payload(record), record->bytes);
	return true;
}

bool
agreement_check(struct lane *lane, const struct op *op, uint32_t host, const void *call)
{
	struct call theirs;

	memcpy(&theirs, call, sizeof(theirs));
	if (memcmp(&theirs, &op->call, sizeof(theirs)) != 0) {
		lane_fail_mismatch(lane, op->number, lane->locals[0].rank, &op->call,
				   group_rank_at(lane->layout, host, 0), &theirs);
	}
	return !lane->halted;
}

static bool
call_matches(struct lane *lane, const struct op *op, uint32_t host, enum stream_id stream,
	     const struct wire_record *expected)
{
	struct call theirs;

	return peek(lane, host, stream, expected, &theirs) &&
	       agreement_check(lane, op, host, &theirs);
}

static bool
compare_calls(struct lane *lane, const struct op *op, const struct wire_record *record,
	      const struct route *route)
{
	const struct group_layout *layout = lane->layout;
	bool complete = true;

	/* Looks past a missing host, so that a late rank does not hide a wrong one. */
	for (uint32_t host = 0; host < layout->hosts; host++) {
		complete &= host == layout->self || call_matches(lane, op, host, STREAM_UP, record);
	}
	for (uint32_t host = 0; complete && host < layout->hosts; host++) {
		complete = !route_forwards_to(layout, route, host) ||
			   link_reserve(&lane->links[host], STREAM_DOWN, record->bytes);
	}
	for (uint32_t host = 0; complete && host < layout->hosts; host++) {
		if (route_forwards_to(layout, route, host)) {
			link_put(&lane->links[host], STREAM_DOWN, record, &op->call);
		}
		if (host != layout->self) {
			link_pop(&lane->links[host], STREAM_UP);
		}
	}
	return complete;
}

static bool
step_call(struct lane *lane, struct op *op, const struct wire_record *record, enum role role,
	  const struct route *route)
{
	if (role == ROLE_SEND) {
		return link_put(&lane->links[route->owner], STREAM_UP, record, &op->call);
	}
	if (role == ROLE_REDUCE ? !compare_calls(lane, op, record, route)
				: !call_matches(lane, op, route->owner, STREAM_DOWN, record)) {
		return false;
	}
	if (role == ROLE_RECEIVE) {
		link_pop(&lane->links[route->owner], STREAM_DOWN);
	}
	op->agreed_ns = lane->set.now_ns;
	return true;
}

static bool
step_sizes(struct lane *lane, const struct op *op, const struct wire_record *record, enum role role,
	   const struct route *route)
{
	const struct group_layout *layout = lane->layout;
	struct lane_rank *source = lane_local_rank(lane, route->source);
	struct lane_rank *target = lane_local_rank(lane, route->target);
	uint32_t source_host = layout->host_of_rank[route->source];
	uint64_t sent = 0, expected;

	if (source != NULL) {
		sent = lane_rank_row_bytes(source, op_posting(lane, op, source), SIDE_IN,
					   route->in_row);
	}
	if (role == ROLE_SEND) {
		return link_put(&lane->links[route->owner], STREAM_UP, record, &sent);
	}
	if (source == NULL && !peek(lane, source_host, STREAM_UP, record, &sent)) {
		return false;
	}
	expected =
		lane_rank_row_bytes(target, op_posting(lane, op, target), SIDE_OUT, route->out_row);
	if (sent != expected) {
		lane_fail(lane, FAULT_FINAL, -EPROTO,
			  "Ranks disagree on operation %u, alltoallv: rank %u on host %s sends "
			  "%" PRIu64 " bytes to rank %u on host %s, which expects %" PRIu64
			  ". Each count sent must equal the count received.",
			  op->number, route->source, group_host_name(layout, route->source), sent,
			  route->target, group_host_name(layout, route->target), expected);
		return false;
	}
	if (source == NULL) {
		link_pop(&lane->links[source_host], STREAM_UP);
	}
	return true;
}

uint64_t
agreement_hash_count(uint32_t source, uint32_t target, uint64_t bytes)
{
	return hash_mix(hash_mix(hash_mix((uint64_t)source << 32 | target) ^ bytes));
}

/* Waits for good on another sum than zero, since some host is then about to report the counts. */
static bool
step_balances(struct lane *lane, const struct op *op, const struct wire_record *record,
	      enum role role, const struct route *route)
{
	const struct group_layout *layout = lane->layout;
	uint64_t sum = op->balance;

	if (role == ROLE_SEND) {
		return link_put(&lane->links[route->owner], STREAM_UP, record, &op->balance);
	}
	for (uint32_t host = 0; host < layout->hosts; host++) {
		uint64_t theirs = 0;

		if (host != layout->self && !peek(lane, host, STREAM_UP, record, &theirs)) {
			return false;
		}
		sum += theirs;
	}
	for (uint32_t host = 0; sum == 0 && host < layout->hosts; host++) {
		if (host != layout->self) {
			link_pop(&lane->links[host], STREAM_UP);
		}
	}
	return sum == 0;
}

bool
agreement_step(struct lane *lane, struct op *op, uint32_t column, enum role role,
	       const struct route *route)
{
	struct wire_record record = {op->number, column, .bytes = sizeof(uint64_t)};

	if (column == COLUMN_SIZES) {
		return step_sizes(lane, op, &record, role, route);
	}
	if (column == COLUMN_CONFIRM && agreement_uses_balances(lane->layout)) {
		return step_balances(lane, op, &record, role, route);
	}
	record.bytes = sizeof(struct call);
	return step_call(lane, op, &record, role, route);
}
