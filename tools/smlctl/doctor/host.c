/* SPDX-License-Identifier: Apache-2.0 */
/* Checks of what the host gives the daemon: memory, CPUs and a name. */
#include "tools/smlctl/doctor/host.h"

#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/cpus.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/hugepages.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/pci.h"
#include "tools/smlctl/host/program.h"
#include "tools/smlctl/host/values.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GIGANTIC_PAGE_MIB 1024

static long
free_mib(long node)
{
	return HUGEPAGE_MIB * file_number(hugepages_path(node, HUGEPAGE_MIB, "free_hugepages"), 0) +
	       GIGANTIC_PAGE_MIB *
		       file_number(hugepages_path(node, GIGANTIC_PAGE_MIB, "free_hugepages"), 0);
}

static long
nic_node(const struct target *target)
{
	return target->pci != NULL ? pci_numa_node(target->pci) : -1;
}

/* For the daemon's ports on one NUMA node, or for all of them if node is -1. */
static long
pages_needed(const struct target *target, long node)
{
	int ports[MAX_PORTS] = {0}, count = config_ports(target->all_values, ports);
	long pages = 0;

	for (int i = 0; i == 0 || i < count; i++) {
		const json_t *values = config_of_port(target->all_values, ports[i]);
		const char *pci = config_pci_address(values);

		if (node < 0 || (pci != NULL && pci_numa_node(pci) == node)) {
			pages += hugepages_needed(values);
		}
	}
	return pages;
}

/* A running daemon has its pages already. */
static void
check_hugepages(struct target *target)
{
	long node = nic_node(target);
	long needed = pages_needed(target, node);
	long missing = needed - free_mib(node) / HUGEPAGE_MIB;
	const char *pool = hugepages_path(node, HUGEPAGE_MIB, "nr_hugepages");
	bool elsewhere = free_mib(-1) >= needed * HUGEPAGE_MIB;

	if (target->status == NULL && missing > 0) {
		report_finding(
			target, elsewhere ? "numa" : "hugepages",
			textf("The daemon needs %ld MiB of hugepages%s, and %ld MiB are free",
			      needed * HUGEPAGE_MIB,
			      elsewhere ? textf(" on the NIC's NUMA node %ld", node) : "",
			      free_mib(node)),
			textf("echo %ld | sudo tee %s", file_number(pool, 0) + missing, pool));
	}
}

/* A word after label in one of /proc's files; "" if there is no such label. */
static const char *
own_property(const char *path, const char *label, size_t word)
{
	const char *text = file_text(path);
	const char *found = text != NULL ? strstr(text, label) : NULL;

	return found != NULL ? text_at(split(textf("%s . .", found + strlen(label)), " \t\n"), word)
			     : "";
}

void
check_memlock(struct target *target, enum limit_kind kind, long needed_mib)
{
	const char *limit = target->under_systemd
				    ? instance_property(target->instance,
							kind == LIMIT_SOFT ? "LimitMEMLOCKSoft"
									   : "LimitMEMLOCK")
				    : own_property("/proc/self/limits", "Max locked memory", kind);
	long limit_mib = strtol(limit, NULL, 10) >> 20;
	bool exempt = !target->under_systemd && geteuid() == 0;

	if (target->status == NULL && isdigit((unsigned char)limit[0]) && limit_mib < needed_mib &&
	    !exempt) {
		report_finding(target, "memlock",
			       textf("The daemon may lock %ld MiB of memory and needs %ld MiB",
				     limit_mib, needed_mib),
			       target->under_systemd
				       ? unit_setting_command(target, "LimitMEMLOCK=infinity")
				       : "sudo prlimit --pid $$ --memlock=unlimited");
	}
}

static const char *
cpu_advice(const struct target *target, const cpu_set_t *usable)
{
	return edit_command(target, textf("choose lcores.cpus from %s", cpus_describe(usable)));
}

static void
check_cpus(struct target *target)
{
	cpu_set_t allowed =
		target->under_systemd
			? cpus_allowed(target->instance)
			: cpus_parse(own_property("/proc/self/status", "Cpus_allowed_list:", 0));
	cpu_set_t chosen = cpus_configured(target->values);
	cpu_set_t near = cpus_of_node(nic_node(target));
	cpu_set_t others =
		target->under_systemd ? cpus_of_others(target->instance) : cpus_parse(NULL);
	cpu_set_t forbidden = cpus_without(&chosen, &allowed);
	cpu_set_t far = cpus_without(&chosen, &near);
	cpu_set_t unused = cpus_without(&allowed, &others);
	bool shared = flag_of(target->values, "lcores.shared");
	long count = config_lcore_count(target->values);

	CPU_AND(&others, &others, &chosen);
	CPU_AND(&near, &near, &allowed);
	if (CPU_COUNT(&forbidden) > 0) {
		report_finding(
			target, "cpuset",
			textf("lcores.cpus has CPU %s, offline or outside the daemon's cpuset",
			      cpus_describe(&forbidden)),
			cpu_advice(target, &unused));
	} else if (count > CPU_COUNT(&allowed) && !shared) {
		report_finding(
			target, "cpuset",
			textf("%ld lcores do not fit the daemon's cpuset, %s", count,
			      cpus_describe(&allowed)),
			edit_command(target, textf("set lcores.count = %d", CPU_COUNT(&allowed))));
	} else if (CPU_COUNT(&others) > 0 && !shared) {
		report_finding(
			target, "cpuset",
			textf("Another daemon has an lcore on CPU %s too", cpus_describe(&others)),
			cpu_advice(target, &unused));
	} else if (CPU_COUNT(&near) == 0) {
		report_finding(target, "numa",
			       textf("The daemon's cpuset has no CPU of the NIC's NUMA node %ld",
				     nic_node(target)),
			       target->under_systemd
				       ? unit_setting_command(target, "AllowedCPUs= CPUAffinity=")
				       : textf("numactl --cpunodebind=%ld smld -c %s",
					       nic_node(target), target->config_path));
	} else if (CPU_COUNT(&far) > 0) {
		report_finding(target, "numa",
			       textf("CPU %s of lcores.cpus is not on the NIC's NUMA node %ld",
				     cpus_describe(&far), nic_node(target)),
			       cpu_advice(target, &near));
	}
}

/* Launchers hand out the first host's name as MASTER_ADDR, and its own ranks look it up here. */
static void
check_host_name(struct target *target)
{
	const char *name = file_line("/proc/sys/kernel/hostname");
	const char *address =
		name != NULL
			? text_at(split(program_output(ARGV("getent", "ahostsv4", name)), " \t\n"),
				  0)
			: NULL;

	if (address != NULL && strncmp(address, "127.", strlen("127.")) == 0) {
		report_finding(
			target, "hostname",
			textf("The host's name, %s, resolves to %s, which other hosts cannot reach",
			      name, address),
			textf("sudoedit /etc/hosts  # move %s from %s to the host's real address",
			      name, address));
	}
}

void
check_host(struct target *target)
{
	check_hugepages(target);
	if (target->pci != NULL) {
		check_memlock(target, LIMIT_SOFT, pages_needed(target, -1) * HUGEPAGE_MIB);
	}
	check_cpus(target);
	if (text_of(target->values, "port.device")[0] != '\0') {
		check_host_name(target);
	}
}
