/* SPDX-License-Identifier: Apache-2.0 */
/* Puts a lane's failures into words. */
#include "proto/lane_state.h"

#include "core/text.h"
#include "ipc/units.h"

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
lane_fail_path(struct lane *lane, const struct link *link)
{
	const struct group_layout *layout = lane->layout;
	const struct group_node *node = &layout->node[link->node];
	char from[NODE_TEXT_BYTES], to[NODE_TEXT_BYTES], ip[IP_TEXT_BYTES];

	if (lane->halted) {
		return;
	}
	group_describe_node(layout, layout->self, from);
	group_describe_node(layout, link->node, to);
	text_of_ip(node->ip, ip);
	lane->fault.node = link->node;
	if (!link_proved(link) && link->proved_bytes > 0) {
		lane_fail(lane, FAULT_PATH, -EHOSTUNREACH,
			  "The path from %s to %s at UDP %s:%u drops large frames: an MTU of %u "
			  "passed, "
			  "but port.mtu is %u. Raise the MTU along the path or lower port.mtu.",
			  from, to, ip, node->udp_port + lane->setup.index,
			  link->proved_bytes + IP_UDP_HEADER_BYTES, layout->mtu);
		return;
	}
	lane_fail(lane, FAULT_PATH, -EHOSTUNREACH,
		  "The data path from %s to %s at UDP %s:%u gave no answer for %.1f s. Check the "
		  "link, the route and the firewall between them, in both directions.",
		  from, to, ip, node->udp_port + lane->setup.index,
		  (double)(lane->set.now_ns - link->waiting_ns) / NS_PER_S);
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
lane_fail_offence(struct lane *lane, const struct member *member)
{
	lane_fail(lane, FAULT_FINAL, -EPROTO,
		  "Rank %u on host %s posted an invalid operation: %s. Its shared memory may have "
		  "been overwritten.",
		  member->rank, group_host_name(lane->layout, member->rank), member->offence);
}
