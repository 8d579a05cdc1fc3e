/* SPDX-License-Identifier: Apache-2.0 */
#include "report.h"

#include "fatal.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void
flush_output(void)
{
	if (fflush(stdout) != 0 || ferror(stdout))
		fatal(EXIT_FAILURE, "cannot write the results: %s", strerror(errno));
}

static bool
prints_table(const struct session *session)
{
	return session->rank == 0 && !session->options->json;
}

static const char *
operation_name(const struct options *options, const struct row *row)
{
	return options->collective->source == SOURCE_REDUCTION ? row->operation->name : "none";
}

static int
shown_root(const struct options *options)
{
	return collective_has_root(options->collective) ? options->root : -1;
}

/* In GB/s. */
static double
bandwidth(const struct row *row, const struct measurement *measurement)
{
	return (double)row->bytes / measurement->median_us / 1e3;
}

static double
bus_bandwidth(const struct session *session, const struct row *row,
	      const struct measurement *measurement)
{
	int passes = session->options->collective->passes;
	double factor = passes > 0 ? passes * (session->size - 1.0) / session->size : 1;

	return factor * bandwidth(row, measurement);
}

void
report_begin(struct report *report, const struct session *session)
{
	const struct options *options = session->options;

	*report = (struct report){.session = session};
	if (!prints_table(session))
		return;
	printf("# sml-perf %s: %s, ranks %d, hosts %d, %s memory, %s wire\n", sml_version(),
	       options->collective->name, session->size, sml_group_hosts(session->group),
	       memory_kind_names[options->memory], wire_names[options->wire]);
	printf("# Times are medians of %zu iterations, after %zu to warm up.\n#\n",
	       options->iterations, options->warmup_iterations);
	printf("#%74s%31s\n", "out-of-place", "in-place");
	printf("#%11s  %12s  %8s  %6s  %6s", "size", "count", "type", "redop", "root");
	for (int i = 0; i < BOTH_PLACEMENTS; i++)
		printf("  %7s  %6s  %6s %6s", "time", "algbw", "busbw", "#wrong");
	printf("\n#%11s  %12s  %33s  %6s  %6s%16s  %6s  %6s\n", "(B)", "(elements)", "(us)",
	       "(GB/s)", "(GB/s)", "(us)", "(GB/s)", "(GB/s)");
	flush_output();
}

static void
print_columns(const struct session *session, const struct row *row,
	      const struct measurement *measurement)
{
	double time = measurement->median_us;
	int decimals = time >= 10000 ? 0 : time >= 100 ? 1 : 2;

	printf("  %7.*f  %6.2f  %6.2f", decimals, time, bandwidth(row, measurement),
	       bus_bandwidth(session, row, measurement));
	if (session->options->check)
		printf(" %6" PRIu64, measurement->wrong);
	else
		printf(" %6s", "N/A");
}

static void
print_table_row(const struct session *session, const struct row *row,
		const struct measurement *measurements)
{
	const struct options *options = session->options;

	printf("%12zu  %12zu  %8s  %6s  %6d", row->bytes, row->count, row->type->name,
	       operation_name(options, row), shown_root(options));
	for (enum placement placement = 0; placement < BOTH_PLACEMENTS; placement++) {
		if (options_include(options, placement))
			print_columns(session, row, &measurements[placement]);
		else
			printf("  %7s  %6s  %6s %6s", "N/A", "N/A", "N/A", "N/A");
	}
	printf("\n");
}

static void
print_json_times(const char *prefix, const struct session *session, const struct row *row,
		 const struct measurement *measurement)
{
	const struct {
		const char *name;
		double value;
	} fields[] = {
		{"time_us", measurement->median_us},
		{"mean_us", measurement->mean_us},
		{"min_us", measurement->min_us},
		{"p90_us", measurement->p90_us},
		{"p99_us", measurement->p99_us},
		{"max_us", measurement->max_us},
		{"algbw_gb_per_s", bandwidth(row, measurement)},
		{"busbw_gb_per_s", bus_bandwidth(session, row, measurement)},
	};

	for (size_t i = 0; i < sizeof(fields) / sizeof(*fields); i++)
		printf(", \"%s%s\": %.7g", prefix, fields[i].name, fields[i].value);
}

/* The plain fields describe the first placement that ran, but "wrong" covers both. */
static void
print_json_row(const struct session *session, const struct row *row,
	       const struct measurement *measurements, uint64_t wrong)
{
	const struct options *options = session->options;
	enum placement first = options->placement == IN_PLACE ? IN_PLACE : OUT_OF_PLACE;

	printf("{\"collective\": \"%s\", \"bytes\": %zu, \"count\": %zu, \"type\": \"%s\", "
	       "\"op\": \"%s\", \"root\": %d, \"ranks\": %d, \"hosts\": %d, \"memory\": \"%s\", "
	       "\"wire\": \"%s\", \"distribution\": \"%s\", \"iterations\": %zu, \"in_place\": %s",
	       options->collective->name, row->bytes, row->count, row->type->name,
	       operation_name(options, row), shown_root(options), session->size,
	       sml_group_hosts(session->group), memory_kind_names[options->memory],
	       wire_names[options->wire], distribution_names[options->distribution],
	       options->iterations, first == IN_PLACE ? "true" : "false");
	print_json_times("", session, row, &measurements[first]);
	if (options->placement == BOTH_PLACEMENTS)
		print_json_times("in_place_", session, row, &measurements[IN_PLACE]);
	if (options->check)
		printf(", \"wrong\": %" PRIu64 "}\n", wrong);
	else
		printf(", \"wrong\": null}\n");
}

void
report_row(struct report *report, const struct row *row,
	   const struct measurement measurements[BOTH_PLACEMENTS])
{
	const struct session *session = report->session;
	uint64_t wrong = 0;

	for (enum placement placement = 0; placement < BOTH_PLACEMENTS; placement++) {
		if (!options_include(session->options, placement))
			continue;
		wrong += measurements[placement].wrong;
		report->bus_bandwidth_sum += bus_bandwidth(session, row, &measurements[placement]);
		report->measurements++;
	}
	report->wrong += wrong;
	if (prints_table(session))
		print_table_row(session, row, measurements);
	else if (session->rank == 0)
		print_json_row(session, row, measurements, wrong);
	flush_output();
}

void
report_end(const struct report *report)
{
	if (!prints_table(report->session))
		return;
	if (report->session->options->check)
		printf("# Out of bounds values : %" PRIu64 " %s\n", report->wrong,
		       report->wrong == 0 ? "OK" : "FAILED");
	printf("# Avg bus bandwidth    : %g\n#\n",
	       report->bus_bandwidth_sum / (double)report->measurements);
	flush_output();
}
