/* SPDX-License-Identifier: Apache-2.0 */
/* Makes sure that the configured device is there and free, before DPDK lays hands on it. */
#pragma once

#include "flow/devargs.h"

/* Returns a descriptor that keeps other daemons off the device until it is closed, or an errno. */
int claim_device(const struct settings *settings, const struct devargs *devargs,
		 struct error *error);

/* Why DPDK cannot use the PCI device in this sysfs folder, and the fix; 0 if nothing is amiss. */
int claim_check_pci(const char *folder, const char *vfio_folder, struct error *error);
