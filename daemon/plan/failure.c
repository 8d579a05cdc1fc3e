/* SPDX-License-Identifier: Apache-2.0 */
#include "plan/failure.h"

static const struct {
	const char *name;
	enum { BLAMES_NOBODY, BLAMES_NODE, BLAMES_RANK } blames;
} kinds[FAILURE_KINDS] = {
	[FAILURE_OTHER] = {"other", BLAMES_NOBODY},
	[FAILURE_STOPPED] = {"stopped", BLAMES_NODE},
	[FAILURE_NODE_LOST] = {"node_lost", BLAMES_NODE},
	[FAILURE_RENDEZVOUS_LOST] = {"rendezvous_lost", BLAMES_NOBODY},
	[FAILURE_NO_ROUTE] = {"no_route", BLAMES_NODE},
	[FAILURE_PATH] = {"path", BLAMES_NODE},
	[FAILURE_RANK_GONE] = {"rank_gone", BLAMES_RANK},
	[FAILURE_INTERRUPTED] = {"interrupted", BLAMES_RANK},
	[FAILURE_ABORTED] = {"aborted", BLAMES_RANK},
	[FAILURE_LATE] = {"late", BLAMES_RANK},
	[FAILURE_TIMEOUT] = {"timeout", BLAMES_NOBODY},
	[FAILURE_SWITCH] = {"switch", BLAMES_NOBODY},
};

const char *
failure_name(const struct failure *failure)
{
	return kinds[failure->kind].name;
}

bool
failure_has_rank(const struct failure *failure, const struct group_layout *layout)
{
	return kinds[failure->kind].blames == BLAMES_RANK && failure->rank < layout->size;
}

uint32_t
failure_node(const struct failure *failure, const struct group_layout *layout)
{
	if (kinds[failure->kind].blames == BLAMES_NODE && failure->node < layout->nodes) {
		return failure->node;
	}
	return failure_has_rank(failure, layout) ? layout->host_of_rank[failure->rank]
	       : failure->kind == FAILURE_SWITCH ? NODE_SWITCH
						 : NO_NODE;
}

void
failure_describe(struct failure *failure, const struct group_layout *layout, const char *subject,
		 const char *detail)
{
	const char *own_name = layout->node[layout->self].name;
	struct error *error = &failure->error;
	char node[NODE_TEXT_BYTES];
	int code = error->code;

	switch (failure->kind) {
	case FAILURE_STOPPED:
		error_set(error, code, "The daemon on %s was stopped.",
			  group_describe_node(layout, failure->node, node));
		break;
	case FAILURE_NODE_LOST: /* its address; what the connection did */
		error_set(error, code,
			  "Host %s lost contact with the daemon on %s at TCP %s: %s. Check that "
			  "host, its smld and the network between them.",
			  own_name, group_describe_node(layout, failure->node, node), subject,
			  detail);
		break;
	case FAILURE_RENDEZVOUS_LOST: /* the same */
		error_set(error, code,
			  "The daemon on %s lost the rendezvous at TCP %s as the group was "
			  "starting: %s.",
			  own_name, subject, detail);
		break;
	case FAILURE_NO_ROUTE: /* what the transport says */
		error_set(error, code, "Host %s cannot reach %s: %s.", own_name,
			  layout->node[failure->node].name, subject);
		break;
	case FAILURE_PATH: /* the lane's sentence; what the transport says, or NULL */
		error_set(error, code, detail != NULL ? "%s The port reports that %s." : "%s",
			  subject, detail);
		break;
	case FAILURE_RANK_GONE: /* how it left; the call */
		error_set(error, code, "%s, so %s cannot finish.", subject, detail);
		break;
	case FAILURE_INTERRUPTED: /* how it left */
		error_set(error, code, "%s in the middle of an operation.", subject);
		break;
	case FAILURE_LATE: /* what timed out; the late ranks */
		error_set(error, code,
			  "%s, waiting for %s. Check what is late, or raise the group's timeout.",
			  subject, detail);
		break;
	case FAILURE_TIMEOUT: /* what timed out; why no rank is named */
		error_set(error, code, "%s on host %s, %s. Raise the group's timeout.", subject,
			  own_name, detail);
		break;
	default: /* a whole sentence */
		error_set(error, code, "%s", subject);
	}
}
