/* SPDX-License-Identifier: Apache-2.0 */
/* Which CPUs the workers and the control thread run on. */
#pragma once

#include "flow/devargs.h"

#include <sched.h>

struct topology {
	cpu_set_t allowed;
	cpu_set_t near;	    /* on the NIC's NUMA node */
	cpu_set_t siblings; /* a core's hardware threads after its first */
};

struct placement {
	cpu_set_t control;
	cpu_set_t workers[SETTINGS_MAX_LCORES];
};

void topology_read(const struct devargs *devargs, struct topology *topology);

int placement_choose(const struct settings *settings, const struct topology *topology,
		     struct placement *placement, struct error *error);
