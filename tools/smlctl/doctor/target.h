/* SPDX-License-Identifier: Apache-2.0 */
/* What `smlctl doctor` examines. Its checks only read, and none needs the daemon or root. */
#pragma once

#include "tools/smlctl/host/network.h"

#include <jansson.h>
#include <stdbool.h>

/* One daemon, and the problems found with it. */
struct target {
	const char *instance;
	bool under_systemd; /* else it is run by hand, with the caller's user and limits */
	const char *config_path;
	json_t *values; /* of its configuration; for one port's checks, see config_of_port() */
	const json_t *all_values; /* for those checks: the whole configuration's */
	const char *pci;	  /* NULL for a virtual device or none */
	json_t *status;		  /* NULL if it does not answer */
	json_t *findings;
};

/* cause is a sentence without its full stop, and fix is a shell command. */
void report_finding(struct target *target, const char *check, const char *cause, const char *fix);

/* Returns false with a finding, since a host that cannot be checked must not pass as healthy. */
bool read_network_or_report(struct target *target, struct network *network);

const char *edit_command(const struct target *target, const char *advice);
const char *unit_setting_command(const struct target *target, const char *settings);
