/* SPDX-License-Identifier: Apache-2.0 */
/* What sysfs says about a PCI device, which is named by its full address. */
#pragma once

#include "daemon/util/card.h"

#include <jansson.h>
#include <stdbool.h>

#define VFIO_DRIVER "vfio-pci"
#define UIO_DRIVER "uio_pci_generic"
#define NO_IOMMU_PARAMETER "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode"
#define IOMMU_ADVICE                                                                               \
	"turn on VT-d or AMD-Vi in the firmware, add 'intel_iommu=on iommu=pt' to the kernel's "   \
	"command line and reboot"

/* "3b:00.0" or "0000:3B:00.0" as "0000:3b:00.0"; NULL if text is no address. */
const char *pci_parse_address(const char *text);

const char *pci_path(const char *pci, const char *attribute);
bool pci_is_nic(const char *pci);
const char *pci_driver(const char *pci); /* "" if none */
long pci_numa_node(const char *pci);	 /* -1 if unknown */

enum card pci_card(const char *pci);

/* The kernel driver that a card must keep under DPDK; NULL if it needs vfio-pci. */
const char *pci_bifurcated_driver(const char *pci);
const char *pci_verbs_module(const char *bifurcated_driver);

/* The kernel's interfaces on a device, and the device under an interface or NULL. */
json_t *pci_interfaces(const char *pci);
const char *pci_of_interface(const char *interface);

/*
 * On Azure and Hyper-V a card is a virtual function that comes and goes under a synthetic
 * interface. Gives that interface's name, or NULL for any other card.
 */
const char *pci_synthetic_interface(const char *pci);

/* False for the stand-in group of no-IOMMU mode too. */
bool pci_has_iommu(const char *pci);

/* Another device of the same IOMMU group whose driver keeps VFIO from opening it, or NULL. */
const char *pci_group_blocker(const char *pci);

/* Such as "/dev/vfio/12"; NULL if it is in no group. */
const char *pci_vfio_node(const char *pci);
