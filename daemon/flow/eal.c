/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/eal.h"

#include "flow/compat.h"
#include "flow/dpdk_log.h"
#include "flow/placement.h"
#include "util/alloc.h"
#include "util/util.h"

#include <assert.h>

#define MAX_ARGUMENTS (16 + 2 * EAL_MAX_NICS + SETTINGS_MAX_EAL_ARGS)
/* DPDK's own tables, its timers and the rings. Only what is touched becomes resident. */
#define BASE_MEMORY_MIB 32

/* DPDK keeps pointers into its command line, and starts once in a process. */
static char *arguments[MAX_ARGUMENTS + 1];
static int argument_count;

static void
add(const char *argument)
{
	arguments[argument_count++] = (char *)argument;
}

static char *
lcores_option(const struct placement *placement, uint32_t workers)
{
	char *option;
	size_t bytes;
	FILE *out = must_have(open_memstream(&option, &bytes));

	for (uint32_t lcore = 0; lcore <= workers; lcore++) {
		const cpu_set_t *cpus =
			lcore > 0 ? &placement->workers[lcore - 1] : &placement->control;

		fprintf(out, "%s%u@(", lcore > 0 ? "," : "--lcores=", lcore);
		for (int cpu = 0, left = CPU_COUNT(cpus); left > 0; cpu++)
			if (CPU_ISSET(cpu, cpus))
				fprintf(out, "%d%c", cpu, --left > 0 ? ',' : ')');
	}
	fclose(out);
	return option;
}

static int
explain_failure(const struct settings *settings, bool hugepages, int code, struct error *error)
{
	const char *fix = "set log_level = \"debug\" for all of its messages";

	if (code == -EINVAL && settings->eal.arg_count > 0)
		fix = "check eal.args";
	else if (code == -ENODEV)
		fix = "check port.device";
	else if ((code == -EACCES || code == -ENOMEM) && hugepages)
		fix = "it needs free hugepages: `smlctl setup` reserves them, and `smlctl doctor` "
		      "checks them";
	return error_set(error, code, "DPDK did not start (%s); %s", dpdk_log_reason(code), fix);
}

int
eal_start(const struct settings *settings, const struct nic_claim *claims, uint32_t claim_count,
	  struct error *error)
{
	static char memory_option[24];
	bool hugepages = settings->memory.hugepages == CHOICE_YES;
	uint64_t memory_mib = BASE_MEMORY_MIB;
	bool has_pci = false;
	struct topology topologies[EAL_MAX_NICS];
	struct placement placement;

	assert(claim_count <= EAL_MAX_NICS);
	for (uint32_t i = 0; i < MAX(claim_count, 1); i++)
		topology_read(claim_count > 0 ? claims[i].numa_node : -1, &topologies[i]);
	if (placement_choose(settings, topologies, &placement, error) != 0)
		return error->code;
	add("smld");
	add("--no-telemetry");
	add(lcores_option(&placement, settings->lcores.count));
	for (const struct nic_claim *claim = claims; claim < claims + claim_count; claim++) {
		memory_mib += claim->dpdk_memory_mib;
		has_pci |= claim->is_pci;
		/* Hardware decides how memory is addressed, so it cannot be probed later. */
		if (claim->hardware[0] != '\0') {
			add("-a");
			add(claim->hardware);
			hugepages |= settings->memory.hugepages == CHOICE_AUTO;
		}
	}
	add(hugepages ? "--in-memory" : "--no-huge");
	if (!hugepages) {
		snprintf(memory_option, sizeof(memory_option), "-m%" PRIu64, memory_mib);
		add(memory_option);
		add("--no-shconf");
		add("--iova-mode=va");
	}
	if (!has_pci)
		add("--no-pci");
	for (uint32_t i = 0; i < settings->eal.arg_count; i++)
		add(settings->eal.args[i]);

	dpdk_log_capture();
	/* DPDK makes a runtime folder that it will leave empty, but carries on if it cannot. */
	setenv("RUNTIME_DIRECTORY", "/dev/null", 1);
	if (rte_eal_init(argument_count, arguments) < 0)
		return explain_failure(settings, hugepages, -MAX(rte_errno, 1), error);
	return 0;
}
