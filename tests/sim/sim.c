/* SPDX-License-Identifier: Apache-2.0 */
#include "sim.h"

#include "core/util.h"
#include "tests/unit/random.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#define HANG_NS (30 * NS_PER_S)
#define RANKS_SHOWN 8

static void
print_line(const struct sim *sim, const char *format, va_list arguments)
{
	printf("  %.6f s: ", (double)sim->events.now_ns / NS_PER_S);
	vprintf(format, arguments);
	printf("\n");
}

void
sim_trace(struct sim *sim, const char *format, ...)
{
	va_list arguments;

	if (sim->verbose) {
		va_start(arguments, format);
		print_line(sim, format, arguments);
		va_end(arguments);
	}
}

void
sim_broken(struct sim *sim, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_line(sim, format, arguments);
	va_end(arguments);
	for (uint32_t rank = 0; rank < MIN(sim->scenario.size, RANKS_SHOWN); rank++) {
		rank_print(&sim->ranks[rank], stdout);
	}
	scenario_print(&sim->scenario, stdout);
	fflush(stdout);
	_exit(EXIT_FAILURE);
}

/* Now and then the thread has lost its CPU. */
uint64_t
sim_pause_ns(struct sim *sim)
{
	bool preempted = random_chance(&sim->random, 0.02);

	return random_between(&sim->random, 1, preempted ? 30 * NS_PER_MS : sim->scenario.pause_ns);
}

void
sim_run(uint64_t seed, uint32_t max_hosts, bool verbose, struct totals *totals)
{
	static struct sim run; /* one a process, which frees it by ending */
	struct sim *sim = &run;
	const struct scenario *scenario = &sim->scenario;

	*sim = (struct sim){.random = seed, .verbose = verbose, .totals = totals};
	scenario_choose(&sim->scenario, &sim->random, max_hosts);
	sim->nodes = calloc(scenario->nodes, sizeof(*sim->nodes));
	sim->ranks = calloc(scenario->size, sizeof(*sim->ranks));
	for (uint32_t node = 0; node < scenario->nodes; node++) {
		sim->nodes[node] = (struct node){sim, .layout = scenario_layout(scenario, node)};
	}
	workload_choose(&sim->workload, scenario, sim->nodes[0].layout, &sim->random);
	if (verbose) {
		scenario_print(scenario, stdout);
		workload_print(&sim->workload, stdout);
	}
	for (uint32_t rank = 0; rank < scenario->size; rank++) {
		rank_create(sim, rank);
	}
	control_start(sim);
	while (events_run_next(&sim->events) && sim->events.now_ns - sim->last_work_ns < HANG_NS) {
	}
	if (sim->nodes_stopped < scenario->nodes || sim->events.count > 0) {
		sim_broken(sim, "hang: no lane has worked since %.6f s",
			   (double)sim->last_work_ns / NS_PER_S);
	}
	if (!sim->failed && scenario->trouble >= TROUBLE_STUCK_RANK) {
		sim_broken(sim, "the job succeeded, but had to fail");
	}
	totals->runs[scenario->trouble]++;
	totals->most_hosts = MAX(totals->most_hosts, scenario->hosts);
}
