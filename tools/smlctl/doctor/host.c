/* SPDX-License-Identifier: Apache-2.0 */
/* Checks of what the host gives the daemon: memory, CPUs and a name. */
#include "tools/smlctl/doctor/checks.h"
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
nic_node(const struct patient *patient)
{
	return patient->pci != NULL ? pci_numa_node(patient->pci) : -1;
}

/* A running daemon has its pages already. */
static void
check_hugepages(struct patient *patient)
{
	long node = nic_node(patient);
	long needed = hugepages_needed(patient->values);
	long missing = needed - free_mib(node) / HUGEPAGE_MIB;
	const char *pool = hugepages_path(node, HUGEPAGE_MIB, "nr_hugepages");
	bool elsewhere = free_mib(-1) >= needed * HUGEPAGE_MIB;

	if (patient->status == NULL && missing > 0) {
		report_finding(
			patient, elsewhere ? "numa" : "hugepages",
			textf("The daemon needs %ld MiB of hugepages%s, and %ld MiB are free",
			      needed * HUGEPAGE_MIB,
			      elsewhere ? textf(" on the NIC's NUMA node %ld", node) : "",
			      free_mib(node)),
			textf("echo %ld | sudo tee %s", file_number(pool, 0) + missing, pool));
	}
}

/* The first word after label in one of /proc's files; "" if there is none. */
static const char *
own_property(const char *path, const char *label)
{
	const char *text = file_text(path);
	const char *found = text != NULL ? strstr(text, label) : NULL;

	return found != NULL ? text_at(split(textf("%s .", found + strlen(label)), " \t\n"), 0)
			     : "";
}

static const char *
unit_setting_command(const struct patient *patient, const char *settings)
{
	const char *unit = instance_unit(patient->instance);

	return textf("sudo systemctl edit %s  # add: [Service] %s", unit, settings);
}

/* VFIO and the Verbs drivers charge all memory that the NIC can reach to this limit. */
static void
check_memlock(struct patient *patient)
{
	const char *limit = patient->under_systemd
				    ? instance_property(patient->instance, "LimitMEMLOCKSoft")
				    : own_property("/proc/self/limits", "Max locked memory");
	long needed_mib = hugepages_needed(patient->values) * HUGEPAGE_MIB;
	long limit_mib = strtol(limit, NULL, 10) >> 20;
	bool exempt = !patient->under_systemd && geteuid() == 0;

	if (patient->pci != NULL && patient->status == NULL && isdigit((unsigned char)limit[0]) &&
	    limit_mib < needed_mib && !exempt) {
		report_finding(patient, "memlock",
			       textf("The daemon may lock %ld MiB of memory and needs %ld MiB",
				     limit_mib, needed_mib),
			       patient->under_systemd
				       ? unit_setting_command(patient, "LimitMEMLOCK=infinity")
				       : "sudo prlimit --pid $$ --memlock=unlimited");
	}
}

static const char *
cpu_advice(const struct patient *patient, const cpu_set_t *usable)
{
	return edit_command(patient, textf("choose lcores.cpus from %s", cpus_describe(usable)));
}

static void
check_cpus(struct patient *patient)
{
	cpu_set_t allowed =
		patient->under_systemd
			? cpus_allowed(patient->instance)
			: cpus_parse(own_property("/proc/self/status", "Cpus_allowed_list:"));
	cpu_set_t chosen = cpus_configured(patient->values);
	cpu_set_t near = cpus_of_node(nic_node(patient));
	cpu_set_t others =
		patient->under_systemd ? cpus_of_others(patient->instance) : cpus_parse(NULL);
	cpu_set_t forbidden = cpus_without(&chosen, &allowed);
	cpu_set_t far = cpus_without(&chosen, &near);
	cpu_set_t unused = cpus_without(&allowed, &others);
	bool shared = flag_of(patient->values, "lcores.shared");
	long count = config_lcore_count(patient->values);

	CPU_AND(&others, &others, &chosen);
	CPU_AND(&near, &near, &allowed);
	if (CPU_COUNT(&forbidden) > 0) {
		report_finding(
			patient, "cpuset",
			textf("lcores.cpus has CPU %s, offline or outside the daemon's cpuset",
			      cpus_describe(&forbidden)),
			cpu_advice(patient, &unused));
	} else if (count > CPU_COUNT(&allowed) && !shared) {
		report_finding(
			patient, "cpuset",
			textf("%ld lcores do not fit the daemon's cpuset, %s", count,
			      cpus_describe(&allowed)),
			edit_command(patient, textf("set lcores.count = %d", CPU_COUNT(&allowed))));
	} else if (CPU_COUNT(&others) > 0 && !shared) {
		report_finding(
			patient, "cpuset",
			textf("Another daemon has an lcore on CPU %s too", cpus_describe(&others)),
			cpu_advice(patient, &unused));
	} else if (CPU_COUNT(&near) == 0) {
		report_finding(patient, "numa",
			       textf("The daemon's cpuset has no CPU of the NIC's NUMA node %ld",
				     nic_node(patient)),
			       patient->under_systemd
				       ? unit_setting_command(patient, "AllowedCPUs= CPUAffinity=")
				       : textf("numactl --cpunodebind=%ld smld -c %s",
					       nic_node(patient), patient->config_path));
	} else if (CPU_COUNT(&far) > 0) {
		report_finding(patient, "numa",
			       textf("CPU %s of lcores.cpus is not on the NIC's NUMA node %ld",
				     cpus_describe(&far), nic_node(patient)),
			       cpu_advice(patient, &near));
	}
}

/* Launchers hand out the first host's name as MASTER_ADDR, and its own ranks look it up here. */
static void
check_host_name(struct patient *patient)
{
	const char *name = file_line("/proc/sys/kernel/hostname");
	const char *address =
		name != NULL
			? text_at(split(program_output(ARGV("getent", "ahostsv4", name)), " \t\n"),
				  0)
			: NULL;

	if (address != NULL && strncmp(address, "127.", strlen("127.")) == 0) {
		report_finding(
			patient, "hostname",
			textf("The host's name, %s, resolves to %s, which other hosts cannot reach",
			      name, address),
			textf("sudoedit /etc/hosts  # move %s from %s to the host's real address",
			      name, address));
	}
}

void
check_host(struct patient *patient)
{
	check_hugepages(patient);
	check_memlock(patient);
	check_cpus(patient);
	if (text_of(patient->values, "port.device")[0] != '\0') {
		check_host_name(patient);
	}
}
