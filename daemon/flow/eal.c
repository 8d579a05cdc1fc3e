/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/eal.h"

#include "core/util.h"
#include "flow/claim.h"
#include "flow/compat.h"
#include "flow/dpdk_log.h"
#include "flow/placement.h"

#include <stdlib.h>
#include <unistd.h>

#define MAX_ARGUMENTS (16 + SETTINGS_MAX_EAL_ARGS)
/* DPDK's own tables, its timers and the rings. Only what is touched becomes resident. */
#define BASE_MEMORY_MIB 32

/* DPDK keeps pointers into its command line, and starts once in a process. */
static char *arguments[MAX_ARGUMENTS + 1];
static int argument_count;
static int device_lock = -1;

static void
add(const char *argument)
{
	arguments[argument_count++] = (char *)argument;
}

static void
print_lcore(FILE *out, uint32_t lcore, const cpu_set_t *cpus)
{
	char separator = '(';

	fprintf(out, "%s%u@", lcore > 0 ? "," : "--lcores=", lcore);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (CPU_ISSET(cpu, cpus)) {
			fprintf(out, "%c%d", separator, cpu);
			separator = ',';
		}
	}
	fputc(')', out);
}

static int
add_lcores(const struct settings *settings, const struct devargs *devargs, struct error *error)
{
	static char *option;
	struct topology topology;
	struct placement placement;
	size_t bytes;
	FILE *out;

	topology_read(devargs, &topology);
	if (placement_choose(settings, &topology, &placement, error) != 0)
		return error->code;
	out = open_memstream(&option, &bytes);
	if (out == NULL)
		return error_set(error, -ENOMEM, "out of memory");
	print_lcore(out, 0, &placement.control);
	for (uint32_t worker = 0; worker < settings->lcores.count; worker++)
		print_lcore(out, worker + 1, &placement.workers[worker]);
	fclose(out);
	add(option);
	return 0;
}

static bool
wants_hugepages(const struct settings *settings, const struct devargs *devargs)
{
	if (settings->memory.hugepages == CHOICE_AUTO)
		return devargs->kind == DEVICE_PCI || devargs->kind == DEVICE_OTHER_BUS;
	return settings->memory.hugepages == CHOICE_YES;
}

static void
add_memory(const struct settings *settings, const struct devargs *devargs)
{
	static char amount[24];
	uint64_t mib = BASE_MEMORY_MIB;

	if (wants_hugepages(settings, devargs)) {
		add("--in-memory");
		return;
	}
	/* Twice the budget, because DPDK keeps each small buffer within a page. */
	if (devargs->kind != DEVICE_NONE && !devargs_copies_frames(devargs))
		mib += UINT64_C(2) * settings->memory.buffers_mib * settings->lcores.count;
	snprintf(amount, sizeof(amount), "%" PRIu64, mib);
	add("--no-huge");
	add("--no-shconf");
	add("--iova-mode=va");
	add("-m");
	add(amount);
}

/* DPDK makes a runtime folder even when it will put nothing there, but carries on if it cannot. */
static int
init_without_runtime_folder(void)
{
	static const char variable[] = "RUNTIME_DIRECTORY";
	const char *inherited = getenv(variable);
	char *saved = inherited != NULL ? strdup(inherited) : NULL;
	int result;

	setenv(variable, "/dev/null", 1);
	result = rte_eal_init(argument_count, arguments) < 0 ? -MAX(rte_errno, 1) : 0;
	if (saved != NULL)
		setenv(variable, saved, 1);
	else
		unsetenv(variable);
	free(saved);
	return result;
}

static int
explain_failure(const struct settings *settings, const struct devargs *devargs, int code,
		struct error *error)
{
	const char *fix = "set log_level = \"debug\" for all of its messages";

	if (code == -EINVAL && settings->eal.arg_count > 0)
		fix = "check eal.args";
	else if (code == -ENODEV)
		fix = "check port.device";
	else if ((code == -EACCES || code == -ENOMEM) && wants_hugepages(settings, devargs))
		fix = "it needs free hugepages: `smlctl setup` reserves them, and `smlctl doctor` "
		      "checks them";
	return error_set(error, code, "DPDK did not start (%s); %s", dpdk_log_reason(code), fix);
}

int
eal_start(const struct settings *settings, struct error *error)
{
	static struct devargs devargs;
	int result;

	add("smld");
	add("--no-telemetry");
	if (devargs_parse(settings, &devargs, error) != 0 ||
	    add_lcores(settings, &devargs, error) != 0)
		return error->code;
	add_memory(settings, &devargs);
	if (devargs.kind != DEVICE_NONE) {
		device_lock = claim_device(settings, &devargs, error);
		if (device_lock < 0)
			return error->code;
	}
	if (devargs.kind != DEVICE_PCI)
		add("--no-pci");
	/* Hardware decides how memory is addressed, so it is named now; the port adds the rest. */
	if (devargs.kind != DEVICE_NONE && !devargs_is_virtual(&devargs)) {
		add("-a");
		add(devargs.text);
	}
	for (uint32_t i = 0; i < settings->eal.arg_count; i++)
		add(settings->eal.args[i]);

	dpdk_log_capture();
	result = init_without_runtime_folder();
	return result == 0 ? 0 : explain_failure(settings, &devargs, result, error);
}

/*
 * No rte_eal_cleanup(): it unmaps memory that DPDK's interrupt thread, which it leaves running,
 * still reads. The port is closed and no file was made, so the end of the process frees the rest.
 */
void
eal_stop(void)
{
	if (device_lock >= 0)
		close(device_lock);
}
