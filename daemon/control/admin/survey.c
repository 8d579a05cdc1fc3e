/* SPDX-License-Identifier: Apache-2.0 */
#include "control/admin/survey.h"

#include "control/admin/report.h"
#include "util/alloc.h"
#include "util/util.h"

#include <stdlib.h>

#define ANSWER_NS (3 * NS_PER_S)
#define REPORT_COST_NS (100 * NS_PER_US) /* to receive one and pass it on */

/* All links while they are few, else each node's worst, so that the reply grows only linearly. */
#define LINKS_PER_SURVEY 4096
#define MIN_LINKS_PER_REPORT 8

static int
more_resends_first(const void *one, const void *other)
{
	const json_t *a = *(json_t *const *)one, *b = *(json_t *const *)other;

	if (get_count(a, "retransmits") != get_count(b, "retransmits")) {
		return get_count(a, "retransmits") > get_count(b, "retransmits") ? -1 : 1;
	}
	return (int)get_count(a, "node") - (int)get_count(b, "node");
}

static json_t *
describe_links(const struct group *group)
{
	const struct group_layout *layout = group->layout;
	json_t **links = must_alloc(layout->nodes, sizeof(json_t *));
	uint32_t count = 0, limit = MAX(LINKS_PER_SURVEY / layout->nodes, MIN_LINKS_PER_REPORT);
	json_t *array = json_array();

	for (uint32_t node = 0; node < layout->nodes; node++) {
		if (group_has_link(layout, node)) {
			links[count] = json_pack("{si}", "node", (int)node);
			report_add_link(links[count++], group, node);
		}
	}
	qsort(links, count, sizeof(json_t *), more_resends_first);
	for (uint32_t i = 0; i < count; i++) {
		if (i < limit) {
			json_array_append(array, links[i]);
		}
		json_decref(links[i]);
	}
	free(links);
	return array;
}

/* The ports' and lcores' figures cover all groups, since those compete for them. */
static json_t *
make_report(const struct group *group)
{
	const struct self *self = group->self;
	json_t *busy = json_array();
	json_t *report = json_pack("{so so so}", "group", report_group(group), "links",
				   describe_links(group), "lcore_busy_ns", busy);
	uint64_t lcores = 0;

	for (uint32_t lane = 0; group->lanes.handles != NULL && lane < group->layout->lanes;
	     lane++) {
		lcores |= UINT64_C(1) << group->lanes.handles[lane].lcore;
	}
	for (; lcores != 0; lcores &= lcores - 1) {
		const struct lcore *lcore = &self->lcores->lcore[__builtin_ctzll(lcores)];

		json_array_append_new(busy, json_integer((json_int_t)lcore->stats.busy_ns));
	}
	add_count(report, "uptime_ns", self->now_ns - self->started_ns);
	add_count(report, "port_tx_bytes", 0);
	add_count(report, "port_rx_bytes", 0);
	for (uint32_t rail = 0; rail < self->lcores->rail_count; rail++) {
		struct transport *transport = self->lcores->rails[rail].transport;
		struct transport_stats nic;

		transport->ops->get_stats(transport, &nic);
		add_count(report, "port_tx_bytes", nic.total.tx_bytes);
		add_count(report, "port_rx_bytes", nic.total.rx_bytes);
	}
	return report;
}

static json_t *
describe_node(const struct group *group, uint32_t node)
{
	const struct group_layout *layout = group->layout;
	bool is_self = node == layout->self;
	char address[ENDPOINT_TEXT_BYTES];
	json_t *object =
		json_pack("{ss ss ss ss sb so}", "host", layout->node[node].name, "role",
			  group_is_aggregator(layout, node) ? "aggregator" : "host", "address",
			  endpoint_address(&layout->node[node].endpoint, address),
			  "control_address", group->nodes.all[node].address, "asked",
			  is_self || group->nodes.all[node].peer != NULL, "report",
			  is_self ? make_report(group) : json_null());

	ADD_MEMBER(object, &layout->node[node], speed_mbps);
	json_object_set_new(object, "rack", json_string(layout->node[node].rack));
	json_object_set_new(
		object, "lost",
		json_boolean(group_is_aggregator(layout, node) &&
			     group->aggregators.lost & group_aggregator_bit(layout, node)));
	return object;
}

static json_t *
conclude(struct survey *survey)
{
	json_t *reply = json_pack("{so}", "nodes", survey->nodes);

	survey->nodes = NULL;
	return reply;
}

json_t *
survey_start(struct stats_connection *connection, json_t *request)
{
	struct admin *admin = connection->admin;
	struct group *group = report_find_group(connection, request);
	struct survey *survey = &connection->survey;

	if (group == NULL || !group_has_started(group)) {
		return stats_refusal("No group of yours with that \"id\" is running here.");
	}
	*survey = (struct survey){json_array(), group->layout->id, admin->self->now_ns + ANSWER_NS,
				  .number = admin->next_survey++};
	for (uint32_t node = 0; node < group->layout->nodes; node++) {
		json_array_append_new(survey->nodes, describe_node(group, node));
	}
	survey->answers_due =
		nodes_broadcast(&group->nodes, &(struct message){MESSAGE_SURVEY, survey->group,
								 .survey = survey->number});
	stats_charge(admin, survey->answers_due * REPORT_COST_NS);
	return survey->answers_due == 0 ? conclude(survey) : NULL;
}

static void
take_report(struct admin *admin, uint32_t node, const struct message *message)
{
	struct stats_connection *connection;

	TAILQ_FOREACH (connection, &admin->connections, entry) {
		struct survey *survey = &connection->survey;
		json_t *entry = json_array_get(survey->nodes, node);

		if (survey->group == message->id && survey->number == message->survey &&
		    json_is_object(message->report) &&
		    json_is_null(json_object_get(entry, "report"))) {
			json_object_set(entry, "report", message->report);
			if (--survey->answers_due == 0) {
				stats_answer(connection, conclude(survey));
			}
		}
	}
}

void
survey_on_message(struct admin *admin, const struct peer *peer, const struct message *message)
{
	const struct group *group = groups_find(admin->groups, message->id);
	uint32_t node = group != NULL ? nodes_find(&group->nodes, peer) : NO_NODE;
	struct message answer = {MESSAGE_REPORT, message->id, .survey = message->survey};

	if (node != NO_NODE && message->type == MESSAGE_REPORT) {
		take_report(admin, node, message);
	} else if (node != NO_NODE) {
		answer.report = make_report(group);
		peer_send(group->nodes.all[node].peer, &answer);
		json_decref(answer.report);
	}
}

void
surveys_tick(struct admin *admin)
{
	struct stats_connection *connection;

	TAILQ_FOREACH (connection, &admin->connections, entry) {
		struct survey *survey = &connection->survey;

		if (survey->nodes != NULL && (admin->self->now_ns >= survey->deadline_ns ||
					      groups_find(admin->groups, survey->group) == NULL)) {
			stats_answer(connection, conclude(survey));
		}
	}
}
