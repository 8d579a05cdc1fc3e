/* SPDX-License-Identifier: Apache-2.0 */
/* Sets of CPUs, and the choice of those for lcores. */
#pragma once

#include <jansson.h>
#include <sched.h>

/* From a list such as "0-3,8" or "0-3 8". NULL gives the empty set. */
cpu_set_t cpus_parse(const char *list);
const char *cpus_describe(const cpu_set_t *cpus);
cpu_set_t cpus_without(const cpu_set_t *cpus, const cpu_set_t *unwanted);

/* lcores.cpus in a configuration's values, and in those of all other instances. */
cpu_set_t cpus_configured(const json_t *values);
cpu_set_t cpus_of_others(const char *instance);

/* The online CPUs of a NUMA node, or all for -1. */
cpu_set_t cpus_of_node(long node);

/* The online CPUs that systemd lets an instance use. */
cpu_set_t cpus_allowed(const char *instance);

/*
 * Up to count CPUs for an instance that no other one is configured with: those of the node first,
 * whole cores before their second threads, and from the top, since interrupts favour the bottom.
 * It leaves out any that are listed.
 */
json_t *cpus_choose(const char *instance, long node, long count, const json_t *listed);
