/* SPDX-License-Identifier: Apache-2.0 */
#include "blame.h"

#include "util/util.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>

#define PROMPT_NS NS_PER_S
#define VERDICT_NS (1500 * NS_PER_MS) /* after a join's timeout, to learn who was missing */

bool
blame_mentions(const struct error *error, const char *format, ...)
{
	char words[IPC_ERROR_BYTES];
	const char *found = error->text;
	va_list arguments;
	int length;

	va_start(arguments, format);
	length = vsnprintf(words, sizeof(words), format, arguments);
	va_end(arguments);
	while ((found = strcasestr(found, words)) != NULL && isdigit(words[length - 1]) &&
	       isdigit(found[length])) {
		found++;
	}
	return found != NULL;
}

static bool
shows_both_calls(const struct op *op, const struct error *error)
{
	char one[CALL_TEXT_BYTES], other[CALL_TEXT_BYTES];

	return op->variant == NULL ||
	       memcmp(&op->call, &op->variant->call, sizeof(op->call)) == 0 ||
	       (blame_mentions(error, "%s", call_describe(&op->call, one)) &&
		blame_mentions(error, "%s", call_describe(&op->variant->call, other)));
}

/* A rank that waits for a stuck one's message is itself late for others. */
static bool
has_messages(const struct workload *workload)
{
	for (uint32_t i = 0; i < workload->count; i++) {
		if (workload->ops[i].call.collective == COLLECTIVE_SEND) {
			return true;
		}
	}
	return false;
}

/* Before a group has formed, a daemon may be known only by its address or its missing ranks. */
static bool
names_node(const struct scenario *scenario, const struct error *error, uint32_t index)
{
	const struct node *node = &scenario->cluster->nodes[index];

	return blame_mentions(error, "%s", node->name) ||
	       (scenario->strikes_join && (blame_mentions(error, "%s", node->address) ||
					   blame_mentions(error, "never joined")));
}

static bool
is_deserved(const struct scenario *scenario, const struct rank *rank)
{
	const struct workload *workload = &rank->job->workload;
	const struct error *error = &rank->error;
	bool is_lost = error->code == -EHOSTUNREACH || error->code == -ECONNRESET ||
		       (scenario->strikes_join &&
			(error->code == -ETIMEDOUT || error->code == -ECONNREFUSED));
	bool names_rank = blame_mentions(error, "rank %u on host node%u", scenario->rank,
					 scenario->placement[scenario->rank]);

	switch (scenario->trouble) {
	case TROUBLE_DEAD_DAEMON:
		return is_lost && names_node(scenario, error, scenario->node);
	case TROUBLE_PARTITION:
		return is_lost && (names_node(scenario, error, scenario->node) ||
				   names_node(scenario, error, scenario->other_node));
	case TROUBLE_NARROW_PATH:
		/* Under heavy loss the probes may run out of time below the limit. */
		return is_lost && names_node(scenario, error, scenario->node) &&
		       names_node(scenario, error, scenario->other_node) &&
		       (scenario->cluster->conditions.loss_percent > 10
				? blame_mentions(error, "drops large frames")
				: blame_mentions(error, "MTU of %u ",
						 scenario->narrow_bytes + IP_UDP_HEADER_BYTES));
	case TROUBLE_KILLED_RANK:
	case TROUBLE_EARLY_LEAVE:
		return (error->code == -ECONNRESET && names_rank) ||
		       (is_lost && scenario->strikes_join && blame_mentions(error, "never joined"));
	case TROUBLE_ABORT:
		return (error->code == -ECANCELED && names_rank &&
			blame_mentions(error, ABORT_REASON)) ||
		       (is_lost && scenario->strikes_join && blame_mentions(error, "never joined"));
	case TROUBLE_STUCK_RANK:
		return error->code == -ETIMEDOUT && (names_rank || has_messages(workload));
	case TROUBLE_MISMATCH:
		return error->code == -EPROTO && blame_mentions(error, "disagree") &&
		       shows_both_calls(&workload->ops[workload->troubled], error);
	default:
		return false;
	}
}

/* Nobody can miss a rank or a data path before needing it, so those count from the last work. */
static uint64_t
deadline_ns(const struct scenario *scenario, const struct rank *rank, uint64_t struck_ns)
{
	uint64_t timeout_ns = rank->node->settings.control.peer_timeout_ms * NS_PER_MS;
	uint64_t needed_ns = MAX(struck_ns, scenario->cluster->last_work_ns);

	if (scenario->trouble == TROUBLE_STUCK_RANK) {
		return needed_ns + STUCK_TIMEOUT_MS * NS_PER_MS + PROMPT_NS;
	}
	if (!rank_has_joined(rank) && scenario->strikes_join) {
		return struck_ns + JOIN_TIMEOUT_MS * NS_PER_MS + VERDICT_NS;
	}
	switch (scenario->trouble) {
	case TROUBLE_DEAD_DAEMON:
		return (scenario->strikes_join ? needed_ns : struck_ns) +
		       (scenario->death <= DEATH_KILLED ? PROMPT_NS : timeout_ns);
	case TROUBLE_PARTITION:
		return needed_ns + timeout_ns;
	case TROUBLE_NARROW_PATH:
		return needed_ns + 2 * timeout_ns;
	default:
		return needed_ns + PROMPT_NS;
	}
}

void
blame_check(const struct scenario *scenario, const struct rank *rank, uint64_t struck_ns)
{
	uint64_t due_ns = deadline_ns(scenario, rank, struck_ns);

	if (!is_deserved(scenario, rank)) {
		cluster_broken(scenario->cluster, "rank %u has an undeserved error (%d): %s",
			       rank->number, -rank->error.code, rank->error.text);
	}
	if (rank->settled_ns > due_ns) {
		cluster_broken(scenario->cluster, "rank %u's error came %.3f s late: %s",
			       rank->number, (double)(rank->settled_ns - due_ns) / NS_PER_S,
			       rank->error.text);
	}
}
