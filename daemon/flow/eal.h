/* SPDX-License-Identifier: Apache-2.0 */
/* Starts DPDK, once in a process: its memory, the claimed NICs and the lcores. */
#pragma once

#include "flow/nic.h"

#define EAL_MAX_NICS SETTINGS_MAX_PORTS

/*
 * The calling thread becomes the control thread, lcore 0. Worker w is lcore w + 1, and runs near
 * its NIC. DPDK keeps pointers into the claims.
 *
 * Nothing calls rte_eal_cleanup(), which unmaps memory that DPDK's interrupt thread still reads.
 * DPDK makes no file here, so the end of the process frees everything.
 */
int eal_start(const struct settings *settings, const struct nic_claim *claims, uint32_t claim_count,
	      struct error *error);
