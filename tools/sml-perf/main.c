/* SPDX-License-Identifier: Apache-2.0 */
/* sml-perf: walks through the types, operations and sizes that were asked for. */
#include "fatal.h"
#include "report.h"

#include <inttypes.h>
#include <stdlib.h>

static size_t
next_size(const struct options *options, size_t bytes)
{
	if (options->step_factor == 1)
		return bytes + options->step_bytes;
	return bytes > 0 ? bytes * options->step_factor : 1;
}

static void
run_sizes(struct session *session, struct report *report, const struct type *type,
	  const struct operation *operation)
{
	const struct options *options = session->options;
	size_t runs = collective_is_split(options->collective) ? (size_t)session->size : 1;
	struct pattern *pattern = pattern_create(options, type, operation, session->rank,
						 session->size, &session->order);

	for (size_t bytes = options->min_bytes; bytes <= options->max_bytes;
	     bytes = next_size(options, bytes)) {
		size_t count = bytes / type->bytes / runs;
		struct row row = {type, operation, pattern, count, count * runs * type->bytes};
		struct measurement measurements[BOTH_PLACEMENTS] = {0};

		for (enum placement placement = 0; placement < BOTH_PLACEMENTS; placement++)
			if (options_include(options, placement))
				measurements[placement] = measure(session, &row, placement);
		report_row(report, &row, measurements);
	}
	pattern_destroy(pattern);
}

static void
run_cycle(struct session *session, struct report *report)
{
	const struct options *options = session->options;

	for (const struct type *type = types; type->name != NULL; type++) {
		if (options->type != NULL && options->type != type)
			continue;
		for (const struct operation *op = operations; op->name != NULL; op++)
			if ((options->operation == NULL || options->operation == op) &&
			    operation_suits(op, type))
				run_sizes(session, report, type, op);
	}
}

int
main(int argc, char **argv)
{
	struct options options;
	struct session session;
	struct report report;

	options_parse(argc, argv, &options);
	session_open(&session, &options);
	report_begin(&report, &session);
	for (size_t cycle = 0; options.cycles == 0 || cycle < options.cycles; cycle++)
		run_cycle(&session, &report);
	report_end(&report);
	session_close(&session);
	if (report.wrong > 0)
		fatal(EXIT_FAILURE, "%" PRIu64 " elements of the results were wrong", report.wrong);
	return EXIT_SUCCESS;
}
