/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/observe/diagnosis.h"
#include "tools/smlctl/observe/racks.h"
#include "tools/smlctl/observe/view.h"
#include "tools/smlctl/observe/waiting.h"
#include "tools/smlctl/observe/words.h"

#define DEFAULT_INTERVAL_SECONDS 2
#define SURVEY_TIMEOUT_MS (2 * STATS_TIMEOUT_MS)
#define USUAL_ROWS 16

static const char *
describe_position(const json_t *result, const json_t *rank)
{
	long next = number_of(rank, "posted") - number_of(rank, "pending");

	if (flag_of(rank, "left")) {
		return "has left";
	}
	if (number_of(rank, "pending") > 0) {
		return textf("in #%ld for %s: %s", next, of_duration(real_of(rank, "call_ns")).text,
			     text_of(rank, "call"));
	}
	return textf(
		has_value(json_object_get(result, "awaited_ranks"), json_object_get(rank, "rank"))
			? "AWAITED: has not posted #%ld"
			: "before #%ld",
		next);
}

static int
most_trouble_first(const json_t *a, const json_t *b)
{
	int order = compare_reals(real_of(a, "posted"), real_of(b, "posted"));

	return order != 0 ? order
			  : compare_reals(real_of(b, "mean_late_ns"), real_of(a, "mean_late_ns"));
}

static int
most_resends_first(const json_t *a, const json_t *b)
{
	int order = compare_reals(real_of(b, "resend_share"), real_of(a, "resend_share"));

	return order != 0 ? order
			  : compare_reals(real_of(b, "lcore_share"), real_of(a, "lcore_share"));
}

static void
show_rank(const json_t *result, const json_t *rank)
{
	bool timed = json_object_get(rank, "mean_late_ns") != NULL;

	print_line("%4ld %s %8s  %s", number_of(rank, "rank"),
		   fitted(text_of(rank, "host"), 15).text,
		   timed ? of_duration(real_of(rank, "mean_late_ns")).text : "-",
		   describe_position(result, rank));
}

static void
show_node(const json_t *result, const json_t *node)
{
	const char *host = text_of(node, "host");

	if (!flag_of(node, "answered")) {
		print_line("%s no report", fitted(host, 20).text);
		return;
	}
	print_line("%s %10s %10s %7s %7s %7s %8s", fitted(host, 20).text,
		   of_bit_rate(real_of(node, "tx_bits_per_s")).text,
		   of_bit_rate(real_of(node, "rx_bits_per_s")).text,
		   of_share(real_of(node, "link_share")).text,
		   of_share(real_of(node, "lcore_share")).text,
		   of_share(real_of(node, "resend_share")).text,
		   of_duration(real_of(node, "rtt_ns")).text);
}

static const struct table {
	const char *key;
	const char *heading;
	int (*order)(const json_t *a, const json_t *b); /* for when not all rows are shown */
	void (*show)(const json_t *result, const json_t *row);
} tables[] = {
	{"ranks", "RANK HOST             LATE BY  NOW", most_trouble_first, show_rank},
	{"nodes", "HOST                    SENDING  RECEIVING    LINK   LCORE  RESENT      RTT",
	 most_resends_first, show_node},
};

static void
show_table(const json_t *result, const struct table *table, bool all)
{
	json_t *rows = json_object_get(result, table->key);
	size_t count = json_array_size(rows),
	       shown = all || count < USUAL_ROWS ? count : USUAL_ROWS;

	if (shown < count) {
		sort_array(rows, table->order);
	}
	print_line("%s", "");
	print_line("%s", table->heading);
	for (size_t i = 0; i < shown; i++) {
		table->show(result, json_array_get(rows, i));
	}
	if (shown < count) {
		print_line("(the worst %zu of %zu; --all shows the rest)", shown, count);
	}
}

static void
show(const json_t *result, bool all)
{
	const json_t *shares = json_object_get(result, "time_shares");
	const json_t *findings = json_object_get(result, "findings");
	double aggregators = real_of(result, "aggregators");

	print_wrapped("Group    ", "%s (%.8s), %s: %s on %s%s", text_of(result, "name"),
		      text_of(result, "id"), text_of(result, "state"),
		      of_things(real_of(result, "size"), "rank").text,
		      of_things(real_of(result, "hosts"), "host").text,
		      aggregators > 0
			      ? textf(", with %s", of_things(aggregators, "aggregator").text)
			      : "");
	show_racks(result, all);
	print_wrapped("Note     ", "%s", text_of(result, "notes"));
	print_wrapped("Sample   ", "%s and %s in %s %s",
		      of_things(real_of(result, "operations"), "operation").text,
		      of_bytes(real_of(result, "bytes")).text,
		      flag_of(result, "since_start") ? "the group's whole" : "the last",
		      of_duration(real_of(result, "span_ns")).text);
	print_wrapped("Time     ", "compute %s, late ranks %s, latency %s, moving data %s",
		      of_share(real_of(shares, "compute")).text,
		      of_share(real_of(shares, "late")).text,
		      of_share(real_of(shares, "latency")).text,
		      of_share(real_of(shares, "moving")).text);
	print_wrapped("Limit    ", "%s", text_of(result, "verdict"));
	for (size_t i = 0; i < json_array_size(findings); i++) {
		print_wrapped("Finding  ", "%s", text_at(findings, i));
	}
	for (size_t i = 0; i < sizeof(tables) / sizeof(tables[0]); i++) {
		show_table(result, &tables[i], all);
	}
}

/* Groups made from tokens share one name, and a job often has several. This picks the busiest. */
static int
choose_group(const json_t *status, const char *name, const json_t **chosen)
{
	json_t *groups = keep(matching_groups(status, "groups", name)), *group;
	json_t *ended = keep(matching_groups(status, "ended_groups", name));
	const json_t *last = json_array_get(ended, json_array_size(ended) - 1);
	size_t index;

	*chosen = json_array_get(groups, 0);
	json_array_foreach (groups, index, group) {
		*chosen = real_of(group, "bytes") > real_of(*chosen, "bytes") ? group : *chosen;
	}
	if (*chosen == NULL && last != NULL) {
		return fail(EXIT_FAILED, "the group \"%s\" has %s", text_of(last, "name"),
			    same(text_of(last, "state"), "failed")
				    ? textf("failed: %s", text_of(last, "failure"))
				    : "ended; 'smlctl trace' still has its last operations.");
	}
	if (*chosen == NULL) {
		return fail_for_no_group(name);
	}
	if (json_array_size(groups) > 1) {
		warning("%zu groups match, and this is the one that has moved most; 'smlctl "
			"status' lists the others' ids.",
			json_array_size(groups));
	}
	return EXIT_OK;
}

static int
survey(struct stats *stats, const json_t *group, const json_t **nodes)
{
	json_t *reply;
	int status = stats_ask(stats,
			       json_pack("{ss ss}", "command", "group", "id", text_of(group, "id")),
			       SURVEY_TIMEOUT_MS, &reply);

	*nodes = json_object_get(keep(reply), "nodes");
	return status;
}

/* The latest description of the group from the daemon that smlctl is connected to. */
static const json_t *
own_group(const json_t *status, const json_t *nodes, const json_t *earlier)
{
	const json_t *own = find_alike(nodes, status, "control_address");
	const json_t *group = json_object_get(json_object_get(own, "report"), "group");

	return group != NULL ? group : earlier;
}

static int
examine(const struct invocation *invocation, struct stats *stats, double interval_s)
{
	const json_t *group, *before, *after;
	json_t *reply, *result;
	int status = stats_ask_status(stats, &reply);

	if (status == EXIT_OK) {
		status = choose_group(keep(reply), invocation->arguments[0], &group);
	}
	if (status == EXIT_OK) {
		status = survey(stats, group, &before);
	}
	if (status == EXIT_OK) {
		pause_for(interval_s);
		status = survey(stats, group, &after);
	}
	if (status != EXIT_OK) {
		return status;
	}
	result = keep(diagnose(own_group(reply, after, group), before, after));
	if (invocation->json) {
		json_object_set(result, "schema", json_object_get(reply, "schema"));
		print_json(result);
	} else {
		show(result, option_given(invocation, "all"));
	}
	return same(text_of(result, "limit"), "failed") ? EXIT_FAILED : EXIT_OK;
}

static int
run(const struct invocation *invocation)
{
	double interval_s = DEFAULT_INTERVAL_SECONDS;
	int status = option_real(invocation, "interval", 0.1, 3600, &interval_s);
	struct stats *stats = NULL;

	if (status == EXIT_OK) {
		status = stats_open(invocation->socket, &stats);
	}
	if (status == EXIT_OK) {
		status = examine(invocation, stats, interval_s);
	}
	stats_close(stats);
	return status;
}

static const struct command group_command = {
	.name = "group",
	.arguments = "[NAME]",
	.max_arguments = 1,
	.summary = "Show a whole job, and what holds it up",
	.description =
		"Asks every host of the group twice, and names late ranks, lossy links and\n"
		"whether compute, the lcores or the link is the limit. NAME is a group's name\n"
		"or the start of its id; without it, the group that has moved most is shown.\n"
		"The status is 1 if there is no such group or it has failed.",
	.options =
		{
			{"interval", "SECONDS", "how long to watch: several steps (default 2)",
			 'i'},
			{"all", NULL, "list every rank and host, not only the worst 16", 'a'},
		},
	.run = run,
};

REGISTER_COMMAND(group_command)
