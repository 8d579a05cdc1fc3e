/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/placement.h"

#include "flow/sysfs.h"
#include "util/util.h"

#include <errno.h>
#include <unistd.h>

void
topology_read(int node, struct topology *topology)
{
	char path[PATH_MAX];

	*topology = (struct topology){0};
	sched_getaffinity(0, sizeof(topology->allowed), &topology->allowed);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		int first;

		if (!CPU_ISSET(cpu, &topology->allowed))
			continue;
		snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/node%d", cpu, node);
		if (node < 0 || access(path, F_OK) == 0)
			CPU_SET(cpu, &topology->near);
		first = sysfs_number("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
				     cpu);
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

/* Asks the kernel, because isolcpus leaves usable CPUs out of the inherited mask. */
static bool
may_run_on(const struct topology *topology, int cpu)
{
	cpu_set_t before, only = {0};
	bool usable;

	if (CPU_ISSET(cpu, &topology->allowed))
		return true;
	CPU_SET(cpu, &only);
	usable = sched_getaffinity(0, sizeof(before), &before) == 0 &&
		 sched_setaffinity(0, sizeof(only), &only) == 0;
	if (usable)
		sched_setaffinity(0, sizeof(before), &before);
	return usable;
}

/* The first that the worker serves. RDMA comes before the others, as it does for groups. */
static uint32_t
port_of(const struct settings *settings, uint32_t worker)
{
	uint32_t first = UINT32_MAX;

	for (uint32_t port = 0; port < settings_port_count(settings); port++) {
		struct lcore_range range = settings_port_lcores(settings, port);

		if (worker - range.first >= range.count)
			continue;
		if (port_is_verbs(&settings->ports[port]))
			return port;
		first = MIN(first, port);
	}
	return first != UINT32_MAX ? first : 0;
}

int
placement_choose(const struct settings *settings, const struct topology *topologies,
		 struct placement *placement, struct error *error)
{
	cpu_set_t unused = topologies->allowed;

	*placement = (struct placement){0};
	for (uint32_t worker = 0; worker < settings->lcores.count; worker++) {
		const struct topology *topology = &topologies[port_of(settings, worker)];
		bool is_given = settings->lcores.cpu_count > 0;
		int cpu =
			is_given ? (int)settings->lcores.cpus[worker] : best_cpu(topology, &unused);

		if (settings->lcores.shared && !is_given) {
			bool stays_near =
				settings_port_count(settings) > 1 && CPU_COUNT(&topology->near) > 0;

			placement->workers[worker] =
				stays_near ? topology->near : topology->allowed;
			continue;
		}
		if (is_given && !may_run_on(topology, cpu))
			return error_set(
				error, -EINVAL,
				"lcores.cpus has CPU %d, which is offline or outside this "
				"process's cpuset; choose another, or leave lcores.cpus out",
				cpu);
		if (cpu < 0)
			return error_set(
				error, -EINVAL,
				"lcores.count is %u, but this process may use only %d CPUs; lower "
				"it, or set lcores.shared = true",
				settings->lcores.count, CPU_COUNT(&topology->allowed));
		CPU_SET(cpu, &placement->workers[worker]);
		CPU_CLR(cpu, &unused);
	}
	/* Near the NIC if it can be, because memory lies where this thread first touches it. */
	CPU_AND(&placement->control, &unused, &topologies->near);
	if (CPU_COUNT(&placement->control) == 0)
		placement->control = CPU_COUNT(&unused) > 0 ? unused : topologies->allowed;
	return 0;
}
