/* SPDX-License-Identifier: Apache-2.0 */
/* The 2 MiB hugepages of a daemon, on its NIC's NUMA node, or anywhere for node -1. */
#pragma once

#include <jansson.h>

#define HUGEPAGE_MIB 2

/* From the configuration's values; 0 if the daemon runs without. */
long hugepages_needed(const json_t *values);

/* counter is "nr_hugepages" or "free_hugepages". */
const char *hugepages_path(long node, long page_mib, const char *counter);

/*
 * Grows or shrinks the pool until this many pages are reserved for the instance's port. Pages that
 * others reserved stay. Returns an exit_code.
 */
int hugepages_reserve(const char *instance, int port, long node, long pages);
