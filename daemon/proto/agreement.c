/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The columns before a collective's data, on lane 0. No collective finishes before they have shown
 * that every rank made the same call. Data does not wait for them, since it carries a signature.
 */
#include "proto/lane_state.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

static struct wire_record
record_for(const struct op *op, uint32_t column)
{
	return (struct wire_record){
		.op = op->number,
		.column = column,
		.bytes = column == COLUMN_SIZES ? sizeof(uint64_t) : sizeof(struct call),
	};
}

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

static bool
call_matches(struct lane *lane, const struct op *op, uint32_t host, enum stream_id stream,
	     const struct wire_record *expected)
{
	struct call theirs;

	if (!peek(lane, host, stream, expected, &theirs)) {
		return false;
	}
	if (memcmp(&theirs, &op->call, sizeof(theirs)) != 0) {
		lane_fail_mismatch(lane, op->number, lane->members[0].rank, &op->call,
				   group_rank_at(lane->layout, host, 0), &theirs);
		return false;
	}
	return true;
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
	if (role == ROLE_FEED) {
		return link_put(&lane->links[route->owner], STREAM_UP, record, &op->call);
	}
	if (role == ROLE_SERVE ? !compare_calls(lane, op, record, route)
			       : !call_matches(lane, op, route->owner, STREAM_DOWN, record)) {
		return false;
	}
	if (role == ROLE_COLLECT) {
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
	struct member *source = lane_member(lane, route->source);
	struct member *target = lane_member(lane, route->target);
	uint32_t source_host = layout->host_of_rank[route->source];
	uint64_t sent = 0, expected;

	if (source != NULL) {
		sent = member_row_bytes(source, op_posting(lane, op, source), SIDE_IN,
					route->in_row);
	}
	if (role == ROLE_FEED) {
		return link_put(&lane->links[route->owner], STREAM_UP, record, &sent);
	}
	if (source == NULL && !peek(lane, source_host, STREAM_UP, record, &sent)) {
		return false;
	}
	expected = member_row_bytes(target, op_posting(lane, op, target), SIDE_OUT, route->out_row);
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

bool
agreement_step(struct lane *lane, struct op *op, uint32_t column, enum role role,
	       const struct route *route)
{
	struct wire_record record = record_for(op, column);

	return column == COLUMN_SIZES ? step_sizes(lane, op, &record, role, route)
				      : step_call(lane, op, &record, role, route);
}
