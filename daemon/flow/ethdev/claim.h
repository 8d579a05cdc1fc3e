/* SPDX-License-Identifier: Apache-2.0 */
/* Makes sure that a DPDK device is there and free, before DPDK probes it. */
#pragma once

#include "flow/nic.h"

int claim_device(const struct nic_config *config, struct nic_claim *claim, struct error *error);

/* Why DPDK cannot use the PCI device in this sysfs folder, and the fix; 0 if nothing is amiss. */
int claim_check_pci(const char *folder, const char *vfio_folder, struct error *error);

/* Adds the arguments that the card needs, and looks for its files under a root folder. */
int claim_prepare_card(const char *folder, const char *root, char arguments[NIC_DEVARGS_BYTES],
		       struct error *error);
