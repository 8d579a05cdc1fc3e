/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include "tools/smlctl/doctor/target.h"

/* Hugepages, memlock, cpuset, NUMA and the host's name. */
void check_host(struct target *target);

enum limit_kind { LIMIT_SOFT, LIMIT_HARD }; /* in the order of /proc's columns */

/* VFIO and the Verbs drivers charge all memory that the NIC can reach to this limit. */
void check_memlock(struct target *target, enum limit_kind kind, long needed_mib);
