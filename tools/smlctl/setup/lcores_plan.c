/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/setup/lcores_plan.h"

#include "tools/smlctl/command.h"
#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/cpus.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/network.h"
#include "tools/smlctl/host/pci.h"
#include "tools/smlctl/host/values.h"

#include <sys/param.h>

#define MBPS_PER_LCORE 25000

static void
set_cpus(struct draft *draft, const json_t *cpus)
{
	const char *list = "";

	for (size_t i = 0; i < json_array_size(cpus); i++) {
		list = textf("%s%s%lld", list, i > 0 ? ", " : "",
			     json_integer_value(json_array_get(cpus, i)));
	}
	draft_set(draft, "lcores.cpus", textf("[%s]", list));
	if (draft_has(draft, "lcores.count")) {
		draft_set(draft, "lcores.count", textf("%zu", json_array_size(cpus)));
	}
}

static int
refuse_lcores(const json_t *cpus, long count)
{
	return fail(
		EXIT_REFUSED,
		"only %zu CPUs are free for %ld lcores; lower --lcores, here or for another NIC.",
		json_array_size(cpus), count);
}

static long
node_of_port(const struct draft *draft, int port)
{
	const char *pci = port == draft->record->port
				  ? text_of(draft->record->nic, "pci")
				  : config_pci_address(config_of_port(draft->values, port));

	return pci != NULL ? pci_numa_node(pci) : -1;
}

/*
 * When a NIC comes or goes, or with --lcores. The daemon divides its lcores evenly, so each port
 * gets as many, and keeps the CPUs that it has.
 */
static int
plan_lcores_of_ports(struct draft *draft, const json_t *planned)
{
	int ports[MAX_PORTS], before = config_ports(draft->values, ports);
	int count = config_ports(planned, ports);
	long asked = draft->request->lcores, had = config_lcore_count(draft->values);
	long each = asked > 0 ? asked : MAX(had / MAX(before, 1), 1);
	bool keeps_cpus = had == each * before;
	json_t *cpus = keep(json_array()), *taken = keep(json_array());

	if (count == before && (asked == 0 || asked * count == had)) {
		return EXIT_OK;
	}
	if (each * count > MAX_DAEMON_LCORES) {
		return fail(EXIT_REFUSED,
			    "a daemon has at most %d lcores; give --lcores %d or less.",
			    MAX_DAEMON_LCORES, MAX_DAEMON_LCORES / count);
	}
	if (!draft_has(draft, "lcores.cpus")) {
		if (asked > 0 || draft_has(draft, "lcores.count")) {
			draft_set(draft, "lcores.count", textf("%ld", each * count));
		}
		return EXIT_OK;
	}
	if (keeps_cpus) {
		json_array_extend(taken, json_object_get(draft->values, "lcores.cpus"));
	}
	for (int i = 0; i < count; i++) {
		const json_t *old = config_of_port(draft->values, ports[i]);
		json_t *own = json_object_get(old, "lcores.cpus");

		if (!keeps_cpus || text_of(old, "port.device")[0] == '\0') {
			own = cpus_choose(draft->record->instance, node_of_port(draft, ports[i]),
					  each, taken);
			json_array_extend(taken, own);
		}
		json_array_extend(cpus, own);
	}
	if ((long)json_array_size(cpus) < each * count) {
		return refuse_lcores(cpus, each * count);
	}
	set_cpus(draft, cpus);
	return EXIT_OK;
}

static int
plan_lcores(struct draft *draft)
{
	const struct record *record = draft->record;
	long asked = draft->request->lcores;
	long listed = (long)json_array_size(json_object_get(draft->values, "lcores.cpus"));
	long speed = file_number(interface_path(text_of(record->nic, "name"), "speed"), 0);
	long count = MIN(MAX(howmany(speed, MBPS_PER_LCORE), 1), MAX_LCORES);
	bool exact = asked > 0 || draft_has(draft, "lcores.count");
	cpu_set_t allowed = cpus_allowed(record->instance);
	json_t *cpus;

	if (asked > 0 ? asked == listed
		      : listed > 0 || record->complete || flag_of(draft->values, "lcores.shared")) {
		return EXIT_OK;
	}
	/* By default the lcores take at most a quarter of the host's CPUs. */
	count = asked > 0 ? asked
		: exact	  ? config_lcore_count(draft->values)
			  : MIN(count, MAX(CPU_COUNT(&allowed) / 4, 1));
	cpus = cpus_choose(record->instance, pci_numa_node(text_of(record->nic, "pci")), count,
			   NULL);
	if ((long)json_array_size(cpus) < (exact ? count : 1)) {
		return refuse_lcores(cpus, count);
	}
	set_cpus(draft, cpus);
	return EXIT_OK;
}

int
lcores_plan(struct draft *draft, const json_t *planned)
{
	int ports[MAX_PORTS];

	return draft->record->port > 0 || config_ports(planned, ports) > 1
		       ? plan_lcores_of_ports(draft, planned)
		       : plan_lcores(draft);
}
