/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/placement.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The number that a file starts with, or -1. */
static long
read_number(const char *path)
{
	FILE *file = fopen(path, "re");
	char line[32];
	long number = -1;

	if (file == NULL)
		return -1;
	if (fgets(line, sizeof(line), file) != NULL)
		number = strtol(line, NULL, 10);
	fclose(file);
	return number;
}

static long
device_node(const struct devargs *devargs)
{
	char path[PATH_MAX];

	if (devargs->kind == DEVICE_PCI)
		snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/numa_node", devargs->name);
	else if (devargs->interface[0] != '\0')
		snprintf(path, sizeof(path), "/sys/class/net/%s/device/numa_node",
			 devargs->interface);
	else
		return -1;
	return read_number(path);
}

void
topology_read(const struct devargs *devargs, struct topology *topology)
{
	long node = device_node(devargs);
	char path[PATH_MAX];

	*topology = (struct topology){0};
	sched_getaffinity(0, sizeof(topology->allowed), &topology->allowed);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		long first;

		if (!CPU_ISSET(cpu, &topology->allowed))
			continue;
		snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/node%ld", cpu, node);
		if (node < 0 || access(path, F_OK) == 0)
			CPU_SET(cpu, &topology->near);
		snprintf(path, sizeof(path),
			 "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
		first = read_number(path);
		if (first >= 0 && first != cpu)
			CPU_SET(cpu, &topology->siblings);
	}
}

/*
 * Near the NIC first, then on a core of its own, then the highest number, since the kernel and
 * other programs favour the low ones. -1 if none is left.
 */
static int
best_cpu(const struct topology *topology, const cpu_set_t *unused)
{
	int best = -1;
	int best_score = -1;

	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		int score = (CPU_ISSET(cpu, &topology->near) ? 2 : 0) +
			    (CPU_ISSET(cpu, &topology->siblings) ? 0 : 1);

		if (CPU_ISSET(cpu, unused) && score >= best_score) {
			best = cpu;
			best_score = score;
		}
	}
	return best;
}

/* The kernel knows best: CPUs set apart with isolcpus are usable, yet not in the inherited mask. */
static bool
may_run_on(const struct topology *topology, uint32_t cpu)
{
	cpu_set_t before;
	cpu_set_t only;
	bool usable;

	if (cpu >= CPU_SETSIZE)
		return false;
	if (CPU_ISSET(cpu, &topology->allowed))
		return true;
	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	usable = sched_getaffinity(0, sizeof(before), &before) == 0 &&
		 sched_setaffinity(0, sizeof(only), &only) == 0;
	if (usable)
		sched_setaffinity(0, sizeof(before), &before);
	return usable;
}

static int
choose_cpu(const struct settings *settings, const struct topology *topology, uint32_t worker,
	   const cpu_set_t *unused, struct error *error)
{
	int cpu;

	if (settings->lcores.cpu_count > 0) {
		uint32_t given = settings->lcores.cpus[worker % settings->lcores.cpu_count];

		if (!may_run_on(topology, given))
			return error_set(
				error, -EINVAL,
				"lcores.cpus has CPU %u, which is offline or outside this "
				"process's cpuset; choose another, or leave lcores.cpus out",
				given);
		return (int)given;
	}
	cpu = best_cpu(topology, unused);
	if (cpu < 0)
		return error_set(error, -EINVAL,
				 "lcores.count is %u, but this process may use only %d CPUs; lower "
				 "it, or set lcores.shared = true",
				 settings->lcores.count, CPU_COUNT(&topology->allowed));
	return cpu;
}

int
placement_choose(const struct settings *settings, const struct topology *topology,
		 struct placement *placement, struct error *error)
{
	cpu_set_t unused = topology->allowed;

	*placement = (struct placement){0};
	for (uint32_t worker = 0; worker < settings->lcores.count; worker++) {
		int cpu;

		if (settings->lcores.shared && settings->lcores.cpu_count == 0) {
			placement->workers[worker] = topology->allowed;
			continue;
		}
		cpu = choose_cpu(settings, topology, worker, &unused, error);
		if (cpu < 0)
			return cpu;
		CPU_SET(cpu, &placement->workers[worker]);
		CPU_CLR(cpu, &unused);
	}
	/* Near the NIC if it can be, because memory lies where this thread first touches it. */
	CPU_AND(&placement->control, &unused, &topology->near);
	if (CPU_COUNT(&placement->control) == 0)
		placement->control = CPU_COUNT(&unused) > 0 ? unused : topology->allowed;
	return 0;
}
