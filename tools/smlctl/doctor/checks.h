/* SPDX-License-Identifier: Apache-2.0 */
/* The checks of `smlctl doctor`. They only read, and none needs the daemon or root. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* One daemon under examination. */
struct patient {
	const char *instance;
	bool under_systemd; /* else it is run by hand, with the caller's user and limits */
	const char *config_path;
	json_t *values;	 /* of its configuration */
	const char *pci; /* NULL for a virtual device or none */
	json_t *status;	 /* NULL if it does not answer */
	json_t *findings;
};

/* cause is a sentence without its full stop, and fix is a shell command. */
void report_finding(struct patient *patient, const char *check, const char *cause, const char *fix);

const char *edit_command(const struct patient *patient, const char *advice);

/* Hugepages, memlock, cpuset, NUMA and the host's name. */
void check_host(struct patient *patient);

/* IOMMU, driver, permissions, link, MTU and write combining. */
void check_nic(struct patient *patient);
