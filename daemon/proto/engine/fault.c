/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/fault.h"

#include "ipc/units.h"
#include "plan/lane_end.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

void
lane_fail(struct lane *lane, enum fault_kind kind, int code, const char *format, ...)
{
	char text[IPC_ERROR_BYTES];
	va_list arguments;

	if (lane->halted) {
		return;
	}
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	lane->halted = true;
	lane->fault.kind = kind;
	lane->fault.op = lane->finished;
	error_set(&lane->fault.error, code, "%s", text);
}

void
lane_fail_mismatch(struct lane *lane, uint32_t op, uint32_t rank, const struct call *call,
		   uint32_t other_rank, const struct call *other_call)
{
	char text[CALL_TEXT_BYTES], other_text[CALL_TEXT_BYTES];

	lane_fail(lane, FAULT_FINAL, -EPROTO,
		  "Ranks disagree on operation %u: rank %u on host %s called %s, but rank %u on "
		  "host %s called %s. Every rank must make the same calls in the same order.",
		  op, rank, group_host_name(lane->layout, rank), call_describe(call, text),
		  other_rank, group_host_name(lane->layout, other_rank),
		  call_describe(other_call, other_text));
}

void
lane_describe_path(const struct lane *lane, const struct link *link, struct fault *fault)
{
	const struct group_layout *layout = lane->layout;
	struct lane_end end = group_lane_end(layout, link->node, link->failover.carrier);
	char from[NODE_TEXT_BYTES], to[NODE_TEXT_BYTES], where[2 * ENDPOINT_TEXT_BYTES];

	group_describe_node(layout, layout->self, from);
	group_describe_node(layout, link->node, to);
	endpoint_describe(end.endpoint, end.slot, where);
	*fault = (struct fault){FAULT_PATH, link->node, .op = lane->finished};
	if (link->passed_bytes > 0 && link->passed_bytes < link->packet_bytes) {
		error_set(&fault->error, -EHOSTUNREACH,
			  "The path from %s to %s at %s drops large frames: an MTU of %u passed, "
			  "but port.mtu is %u. Raise the MTU along the path or lower port.mtu.",
			  from, to, where, link->passed_bytes + layout->packet_overhead,
			  layout->mtu);
		return;
	}
	if (link->lost_bytes > 0 && !link->silent) {
		error_set(
			&fault->error, -EHOSTUNREACH,
			"The path from %s to %s at %s answers pings, but drops data packets of %u "
			"bytes. Check the firewall and the offloads between them.",
			from, to, where, link->lost_bytes + layout->packet_overhead);
		return;
	}
	error_set(&fault->error, -EHOSTUNREACH,
		  "The data path from %s to %s at %s gave no answer for %.1f s. Check the "
		  "link, the route and the firewall between them, in both directions.",
		  from, to, where, (double)(lane->set.now_ns - link->waiting_ns) / NS_PER_S);
}

void
lane_fail_path(struct lane *lane, const struct link *link)
{
	lane_describe_path(lane, link, &lane->fault);
	lane->halted = true;
}

void
lane_fail_gone(struct lane *lane, uint32_t absent_rank, const struct call *call)
{
	char text[CALL_TEXT_BYTES];

	if (!lane->halted) {
		lane->fault.rank = absent_rank;
	}
	lane_fail(lane, FAULT_GONE, -ECONNRESET, "%s",
		  call != NULL ? call_describe(call, text) : "a receive from it");
}

void
lane_fail_invalid(struct lane *lane, const struct lane_rank *local)
{
	lane_fail(lane, FAULT_FINAL, -EPROTO,
		  "Rank %u on host %s posted an invalid operation: %s. Its shared memory may have "
		  "been overwritten.",
		  local->rank, group_host_name(lane->layout, local->rank), local->invalid);
}
