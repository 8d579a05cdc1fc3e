/* SPDX-License-Identifier: Apache-2.0 */
/* "group": every node's report on one group, gathered over the control connections. */
#include "control/stats.h"

#include "core/text.h"
#include "core/util.h"

#include <stdlib.h>

#define ANSWER_NS (3 * NS_PER_S)
#define REPORT_COST_NS (100 * NS_PER_US) /* to receive one and pass it on */

/* All links while they are few, else each node's worst, so that the reply grows only linearly. */
#define LINKS_PER_SURVEY 4096
#define MIN_LINKS_PER_REPORT 8

struct survey {
	LIST_ENTRY(survey) entry;
	struct asker *asker;
	uint64_t group;
	uint32_t ticket;
	json_t *nodes; /* the reply's, by node */
	uint32_t answers_due;
	uint64_t deadline_ns;
};

struct node_link {
	uint32_t node;
	struct link_totals totals;
};

static int
more_resends_first(const void *one, const void *other)
{
	const struct node_link *a = one, *b = other;

	if (a->totals.retransmits != b->totals.retransmits) {
		return a->totals.retransmits > b->totals.retransmits ? -1 : 1;
	}
	return (int)a->node - (int)b->node;
}

static json_t *
describe_links(const struct group *group)
{
	const struct group_layout *layout = group->layout;
	struct node_link *links = control_alloc(layout->nodes, sizeof(*links));
	uint32_t count = 0, limit = MAX(LINKS_PER_SURVEY / layout->nodes, MIN_LINKS_PER_REPORT);
	json_t *array = json_array();

	for (uint32_t node = 0; node < layout->nodes; node++) {
		if (group_has_link(layout, node)) {
			links[count].node = node;
			stats_add_link(group, node, &links[count++].totals);
		}
	}
	qsort(links, count, sizeof(*links), more_resends_first);
	for (uint32_t i = 0; i < MIN(count, limit); i++) {
		json_t *link = json_object();

		PUT_MEMBER(link, &links[i], node);
		stats_put_link(link, &links[i].totals);
		json_array_append_new(array, link);
	}
	free(links);
	return array;
}

/* The port's and lcores' figures cover all groups, since those compete for them. */
static json_t *
make_report(const struct group *group)
{
	const struct control *control = group->control;
	json_t *busy = json_array();
	json_t *report = json_pack("{so so so}", "group", stats_describe_group(group), "links",
				   describe_links(group), "lcore_busy_ns", busy);
	struct port_stats port = {0};

	for (uint32_t i = 0; i < MIN(control->lcores->count, group->layout->lanes); i++) {
		json_array_append_new(
			busy, json_integer((json_int_t)control->lcores->lcore[i].stats.busy_ns));
	}
	if (control->port != NULL) {
		port_get_stats(control->port, &port);
	}
	put_count(report, "uptime_ns", clock_now_ns() - control->started_ns);
	put_count(report, "port_tx_bytes", port.tx_bytes);
	put_count(report, "port_rx_bytes", port.rx_bytes);
	return report;
}

static json_t *
describe_node(const struct group *group, uint32_t node)
{
	const struct group_layout *layout = group->layout;
	bool is_self = node == layout->self;
	char ip[IP_TEXT_BYTES];
	json_t *object = json_pack("{ss ss ss ss sb so}", "host", layout->node[node].name, "role",
				   group_is_aggregator(layout, node) ? "aggregator" : "host",
				   "address", text_of_ip(layout->node[node].ip, ip),
				   "control_address", group->peers[node].address, "asked",
				   is_self || group->peers[node].peer != NULL, "report",
				   is_self ? make_report(group) : json_null());

	PUT_MEMBER(object, &layout->node[node], speed_mbps);
	return object;
}

static void
survey_free(struct survey *survey)
{
	LIST_REMOVE(survey, entry);
	json_decref(survey->nodes);
	free(survey);
}

static void
conclude(struct survey *survey)
{
	stats_answer(survey->asker, json_pack("{sO}", "nodes", survey->nodes));
	survey_free(survey);
}

void
stats_on_group(struct asker *asker, json_t *request)
{
	struct control *control = asker->control;
	struct group *group = stats_find_group(asker, request);
	struct survey *survey;

	if (group == NULL || !group->started) {
		stats_refuse(asker, "No group of yours with that \"id\" is running here.");
		return;
	}
	survey = control_alloc(1, sizeof(*survey));
	survey->asker = asker;
	survey->group = group->layout->id;
	survey->ticket = control->next_survey++;
	survey->nodes = json_array();
	survey->deadline_ns = clock_now_ns() + ANSWER_NS;
	LIST_INSERT_HEAD(&control->surveys, survey, entry);
	for (uint32_t node = 0; node < group->layout->nodes; node++) {
		json_array_append_new(survey->nodes, describe_node(group, node));
		survey->answers_due += group->peers[node].peer != NULL;
	}
	group_broadcast(group, with_number(message_about("survey", survey->group), "ticket",
					   survey->ticket));
	stats_charge(control, survey->answers_due * REPORT_COST_NS);
	if (survey->answers_due == 0) {
		conclude(survey);
	}
}

void
survey_on_question(struct group *group, uint32_t node, struct fields *fields)
{
	json_t *answer = with_number(message_about("report", group->layout->id), "ticket",
				     field_number(fields, "ticket", 0, UINT32_MAX));

	json_object_set_new(answer, "report", make_report(group));
	peer_send(group->peers[node].peer, answer);
}

void
survey_on_report(struct group *group, uint32_t node, struct fields *fields)
{
	uint32_t ticket = field_number(fields, "ticket", 0, UINT32_MAX);
	json_t *report = json_object_get(fields->message, "report");
	struct survey *survey, *next;

	LIST_FOREACH_SAFE (survey, &group->control->surveys, entry, next) {
		json_t *entry = json_array_get(survey->nodes, node);

		if (survey->group == group->layout->id && survey->ticket == ticket &&
		    json_is_object(report) && json_is_null(json_object_get(entry, "report"))) {
			json_object_set(entry, "report", report);
			if (--survey->answers_due == 0) {
				conclude(survey);
			}
		}
	}
}

void
surveys_forget(const struct asker *asker)
{
	struct survey *survey, *next;

	LIST_FOREACH_SAFE (survey, &asker->control->surveys, entry, next) {
		if (survey->asker == asker) {
			survey_free(survey);
		}
	}
}

void
surveys_tick(struct control *control)
{
	struct survey *survey, *next;

	LIST_FOREACH_SAFE (survey, &control->surveys, entry, next) {
		if (clock_now_ns() >= survey->deadline_ns ||
		    group_find(control, survey->group) == NULL) {
			conclude(survey);
		}
	}
}
