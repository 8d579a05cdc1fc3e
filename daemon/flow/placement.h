/* SPDX-License-Identifier: Apache-2.0 */
/* Which CPUs the workers and the control thread run on. */
#pragma once

#include "config/settings.h"
#include "util/error.h"

#include <sched.h>

struct topology {
	cpu_set_t allowed;
	cpu_set_t near;	    /* on the NIC's NUMA node */
	cpu_set_t siblings; /* a core's hardware threads after its first */
};

struct placement {
	cpu_set_t control;
	cpu_set_t workers[DAEMON_MAX_LCORES];
};

/* With a node of -1, every CPU is near. */
void topology_read(int node, struct topology *topology);

/* There is a topology for each of the settings' ports, and at least one. */
int placement_choose(const struct settings *settings, const struct topology *topologies,
		     struct placement *placement, struct error *error);
