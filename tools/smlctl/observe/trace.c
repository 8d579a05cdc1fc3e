/* SPDX-License-Identifier: Apache-2.0 */
/* Recent operations in the Trace Event format, which Perfetto and chrome://tracing open. */
#include "ipc/units.h"
#include "tools/smlctl/observe/destination.h"
#include "tools/smlctl/observe/view.h"
#include "tools/smlctl/observe/words.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_FILE "sml-trace.json"
#define MAX_TRACKS 256 /* the daemon keeps no more operations than this */

struct timeline {
	json_t *events;
	json_int_t process;
	json_int_t tracks; /* used by the groups so far */
	size_t operations;
};

static void
add_label(struct timeline *timeline, const char *what, json_int_t track, const char *text)
{
	char *safe = printable(text);

	json_array_append_new(timeline->events, json_pack("{ss ss sI sI s{so}}", "ph", "M", "name",
							  what, "pid", timeline->process, "tid",
							  track, "args", "name", json_text(safe)));
	free(safe);
}

/* Whole microseconds, since a double cannot hold finer Unix times. */
static json_int_t
time_us(const json_t *operation, const char *key)
{
	return number_of(operation, key) / (long)NS_PER_US;
}

static void
add_slice(struct timeline *timeline, json_int_t track, const char *name, const json_t *operation,
	  const char *from, const char *to)
{
	json_int_t start_us = time_us(operation, from);

	json_array_append_new(
		timeline->events,
		json_pack("{ss ss sI sI sI sI s{sI sI}}", "ph", "X", "name", name, "pid",
			  timeline->process, "tid", track, "ts", start_us, "dur",
			  time_us(operation, to) - start_us, "args", "operation",
			  (json_int_t)number_of(operation, "number"), "ns",
			  (json_int_t)(number_of(operation, to) - number_of(operation, from))));
}

/* Slices on one track must nest, so operations that overlap go on tracks of their own. */
static void
add_group(struct timeline *timeline, const json_t *group, const json_t *operations)
{
	json_int_t free_from_us[MAX_TRACKS], tracks = 0;
	json_t *operation;
	size_t index;

	json_array_foreach (operations, index, operation) {
		json_int_t own = 0, track;

		while (own < tracks && own < MAX_TRACKS - 1 &&
		       free_from_us[own] > time_us(operation, "posted_unix_ns")) {
			own++;
		}
		track = timeline->process + timeline->tracks + own + 1;
		if (own == tracks) {
			tracks++;
			add_label(timeline, "thread_name", track,
				  textf("%s (%.8s)", text_of(group, "name"), text_of(group, "id")));
		}
		free_from_us[own] = time_us(operation, "finished_unix_ns");
		add_slice(timeline, track, text_of(operation, "call"), operation, "posted_unix_ns",
			  "finished_unix_ns");
		add_slice(timeline, track, "waiting for other hosts", operation, "posted_unix_ns",
			  "agreed_unix_ns");
		add_slice(timeline, track, "moving data", operation, "agreed_unix_ns",
			  "finished_unix_ns");
	}
	timeline->tracks += tracks;
	timeline->operations += json_array_size(operations);
}

/* Differs between daemons, as process ids need not, so that several hosts' traces can be merged. */
static json_int_t
process_number(const json_t *daemon)
{
	const char *address = text_of(daemon, "control_address");
	uint32_t hash[crypto_generichash_BYTES / sizeof(uint32_t)];

	crypto_generichash((uint8_t *)hash, sizeof(hash), (const uint8_t *)address, strlen(address),
			   NULL, 0);
	return hash[0] >> 2;
}

static int
gather(struct stats *stats, const char *name, struct timeline *timeline)
{
	json_t *daemon, *groups, *group, *reply;
	int status = stats_ask_status(stats, &daemon);
	size_t index;

	if (status != EXIT_OK) {
		return status;
	}
	groups = keep(matching_groups(keep(daemon), "ended_groups", name));
	json_array_extend(groups, keep(matching_groups(daemon, "groups", name)));
	if (json_array_size(groups) == 0) {
		return fail_for_no_group(name);
	}
	timeline->process = process_number(daemon);
	add_label(timeline, "process_name", timeline->process, text_of(daemon, "host"));
	json_array_foreach (groups, index, group) {
		status = stats_ask(
			stats, json_pack("{ss ss}", "command", "trace", "id", text_of(group, "id")),
			STATS_TIMEOUT_MS, &reply);
		if (status != EXIT_OK) {
			break;
		}
		add_group(timeline, group, json_object_get(reply, "operations"));
		json_decref(reply);
	}
	return status;
}

static int
run(const struct invocation *invocation)
{
	const char *path = option_text(invocation, "write");
	struct timeline timeline = {.events = keep(json_array())};
	struct destination destination;
	struct stats *stats;
	int status = stats_open(invocation->socket, &stats);

	if (status == EXIT_OK) {
		status = gather(stats, invocation->arguments[0], &timeline);
	}
	stats_close(stats);
	if (status == EXIT_OK) {
		status = destination_open(path != NULL ? path : DEFAULT_FILE, &destination);
	}
	if (status != EXIT_OK) {
		return status;
	}
	json_dumpf(keep(json_pack("{sO}", "traceEvents", timeline.events)), destination.file,
		   JSON_COMPACT | JSON_ENSURE_ASCII);
	fputc('\n', destination.file);
	return destination_close(invocation, &destination,
				 json_pack("{sI}", "operations", (json_int_t)timeline.operations),
				 textf("Wrote %s to %s; open it at https://ui.perfetto.dev.",
				       of_things((double)timeline.operations, "operation").text,
				       destination.path));
}

static const struct command trace_command = {
	.name = "trace",
	.arguments = "[NAME]",
	.max_arguments = 1,
	.summary = "Save recent operations as a timeline for Perfetto",
	.description =
		"Covers this host's last 255 collectives of each group, or of those with this\n"
		"name or id. The last 8 groups that ended are included.",
	.options = {{"write", "FILE", "where to write; - is a pipe (default " DEFAULT_FILE ")",
		     'w'}},
	.run = run,
};

REGISTER_COMMAND(trace_command)
