/* SPDX-License-Identifier: Apache-2.0 */
#include "control/dispatch.h"

#include "control/formation.h"
#include "control/group.h"
#include "control/member.h"
#include "control/stats.h"
#include "core/util.h"

#include <string.h>

static const struct {
	const char *type;
	void (*handle)(struct peer *peer, struct fields *fields);
} handlers[] = {
	/* To the rendezvous. */
	{"enrol", rendezvous_on_enrol},
	{"withdraw", rendezvous_on_withdraw},
	{"plan_ready", planner_on_ready},
	{"plan_failed", planner_on_failed},
	/* From the rendezvous. */
	{"refuse", member_on_refuse},
	{"plan", group_on_plan},
	{"register", group_on_register},
	{"start", group_on_start},
	{"abandon", group_on_abandon},
	/* Between any two daemons. */
	{"ping_open", ping_on_open},
	{"ping_ready", ping_on_ready},
	{"ping_close", ping_on_close},
};

/* Between the nodes of a running group. */
static const struct {
	const char *type;
	void (*handle)(struct group *group, uint32_t node, struct fields *fields);
} group_handlers[] = {
	{"failed", group_on_failed},	{"departed", group_on_departed},
	{"done", group_on_done},	{"who_is_late", late_on_question},
	{"late", late_on_answer},	{"survivor", shrink_on_survivor},
	{"survey", survey_on_question}, {"report", survey_on_report},
};

/* A type that this release does not know comes from a later one, and is ignored. */
bool
dispatch_message(struct peer *peer, json_t *message)
{
	struct fields fields = {message, true};
	const char *type = field_string(&fields, "type", NODE_NAME_BYTES);

	for (size_t i = 0; i < ARRAY_SIZE(handlers); i++) {
		if (strcmp(type, handlers[i].type) == 0) {
			handlers[i].handle(peer, &fields);
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(group_handlers); i++) {
		if (strcmp(type, group_handlers[i].type) == 0) {
			struct group *group = group_find(peer->control, field_id(&fields, "id"));
			uint32_t node = group == NULL ? NO_NODE : group_node_of(group, peer);

			if (node != NO_NODE) {
				group_handlers[i].handle(group, node, &fields);
			}
		}
	}
	return fields.valid;
}

void
dispatch_peer_ready(struct peer *peer)
{
	planner_peer_ready(peer);
	groups_peer_ready(peer);
}

void
dispatch_peer_lost(struct peer *peer)
{
	rendezvous_peer_lost(peer);
	members_peer_lost(peer);
	groups_peer_lost(peer);
	pings_peer_lost(peer);
}
