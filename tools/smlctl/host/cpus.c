/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/host/cpus.h"

#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/values.h"

#include <stdlib.h>

cpu_set_t
cpus_parse(const char *list)
{
	json_t *ranges = split(list, ", ");
	const char *range;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	for (size_t i = 0; (range = text_at(ranges, i)) != NULL; i++) {
		char *end;
		unsigned long first = strtoul(range, &end, 10);
		unsigned long last = *end == '-' ? strtoul(end + 1, NULL, 10) : first;

		for (unsigned long cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++) {
			CPU_SET(cpu, &cpus);
		}
	}
	return cpus;
}

const char *
cpus_describe(const cpu_set_t *cpus)
{
	const char *list = "";

	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		int first = cpu;

		if (!CPU_ISSET(cpu, cpus)) {
			continue;
		}
		while (CPU_ISSET(cpu + 1, cpus)) {
			cpu++;
		}
		list = textf("%s%s%d%s", list, list[0] != '\0' ? "," : "", first,
			     cpu > first ? textf("-%d", cpu) : "");
	}
	return list;
}

cpu_set_t
cpus_without(const cpu_set_t *cpus, const cpu_set_t *unwanted)
{
	cpu_set_t rest;

	CPU_XOR(&rest, cpus, unwanted);
	CPU_AND(&rest, &rest, cpus);
	return rest;
}

static cpu_set_t
cpus_online(void)
{
	return cpus_parse(file_line("/sys/devices/system/cpu/online"));
}

/* An empty list is no limit. */
static void
narrow(cpu_set_t *cpus, const char *list)
{
	cpu_set_t limit = cpus_parse(list);

	if (CPU_COUNT(&limit) > 0) {
		CPU_AND(cpus, cpus, &limit);
	}
}

cpu_set_t
cpus_of_node(long node)
{
	cpu_set_t cpus = cpus_online();

	narrow(&cpus, file_line(textf("/sys/devices/system/node/node%ld/cpulist", node)));
	return cpus;
}

cpu_set_t
cpus_allowed(const char *instance)
{
	cpu_set_t cpus = cpus_online();

	narrow(&cpus, file_line("/sys/fs/cgroup/system.slice/cpuset.cpus.effective"));
	narrow(&cpus, instance_property(instance, "AllowedCPUs"));
	narrow(&cpus, instance_property(instance, "CPUAffinity"));
	return cpus;
}

static void
add_listed(cpu_set_t *cpus, const json_t *listed)
{
	for (size_t i = 0; i < json_array_size(listed); i++) {
		CPU_SET((size_t)json_integer_value(json_array_get(listed, i)), cpus);
	}
}

cpu_set_t
cpus_configured(const json_t *values)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	add_listed(&cpus, json_object_get(values, "lcores.cpus"));
	return cpus;
}

cpu_set_t
cpus_of_others(const char *instance)
{
	json_t *instances = instance_list(CONFIG_FOLDER, ".conf");
	const char *other;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	for (size_t i = 0; (other = text_at(instances, i)) != NULL; i++) {
		cpu_set_t theirs = cpus_configured(config_values(other));

		if (!same(other, instance)) {
			CPU_OR(&cpus, &cpus, &theirs);
		}
	}
	return cpus;
}

static bool
core_is_idle(int cpu, const cpu_set_t *taken)
{
	cpu_set_t busy = cpus_parse(file_line(
		textf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu)));

	CPU_AND(&busy, &busy, taken);
	return CPU_COUNT(&busy) == 0;
}

json_t *
cpus_choose(const char *instance, long node, long count, const json_t *listed)
{
	enum { NEAR_CORES, NEAR_THREADS, ANY, PASSES };
	cpu_set_t allowed = cpus_allowed(instance);
	cpu_set_t near = cpus_of_node(node);
	cpu_set_t taken = cpus_of_others(instance);
	json_t *chosen = keep(json_array());

	add_listed(&taken, listed);
	for (int pass = 0; pass < PASSES; pass++) {
		for (int cpu = CPU_SETSIZE - 1; cpu >= 0 && (long)json_array_size(chosen) < count;
		     cpu--) {
			if (CPU_ISSET(cpu, &allowed) && !CPU_ISSET(cpu, &taken) &&
			    (pass == ANY || CPU_ISSET(cpu, &near)) &&
			    (pass != NEAR_CORES || core_is_idle(cpu, &taken))) {
				CPU_SET(cpu, &taken);
				json_array_insert_new(chosen, 0, json_integer(cpu));
			}
		}
	}
	return chosen;
}
