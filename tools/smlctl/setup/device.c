/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/setup/device.h"

#include "tools/smlctl/command.h"
#include "tools/smlctl/host/change.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/hugepages.h"
#include "tools/smlctl/host/pci.h"
#include "tools/smlctl/host/program.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/setup/guards.h"
#include "tools/smlctl/setup/nic.h"

#include <stdlib.h>
#include <string.h>

const char *
device_vf_address(const char *parent)
{
	const char *existing = file_link_name(pci_path(parent, "virtfn0"));
	char *at;
	unsigned long domain = strtoul(parent, &at, 16);
	unsigned long id = strtoul(at + 1, &at, 16) << 8;

	id |= strtoul(at + 1, &at, 16) << 3;
	id |= strtoul(at + 1, NULL, 16);
	id += (unsigned long)file_number(pci_path(parent, "sriov_offset"), 1);
	return existing != NULL
		       ? existing
		       : textf("%04lx:%02lx:%02lx.%lx", domain, id >> 8, id >> 3 & 0x1f, id & 7);
}

/* The NIC's own MAC, marked as locally administered: unique, and the same after a reboot. */
static const char *
vf_mac(const json_t *nic)
{
	char *rest;
	unsigned long first = strtoul(text_of(nic, "permanent_mac"), &rest, 16);

	return textf("%02lx%s", (first | 0x02) ^ 0x04, rest);
}

static int
configure_vf(const struct record *record, const char *name)
{
	const char *complaint = NULL;
	int status = change_run(ARGV("ip", "link", "set", "dev", name, "up"));

	if (status != EXIT_OK || record->mode != MODE_VFIO) {
		return status;
	}
	status = change_run(
		ARGV("ip", "link", "set", "dev", name, "vf", "0", "mac", vf_mac(record->nic)));
	if (status == EXIT_OK) {
		complaint = change_try(
			ARGV("ip", "link", "set", "dev", name, "vf", "0", "trust", "on"));
	}
	if (complaint != NULL) {
		warning("%s; the daemon may have to steer in software.", complaint);
	}
	return status;
}

int
device_create_vf(struct record *record)
{
	const char *parent = text_of(record->nic, "pci");
	const char *name = text_at(pci_interfaces(parent), 0);
	int status = EXIT_OK;

	if (name == NULL) {
		return fail(EXIT_FAILED,
			    "%s has no kernel interface to make a virtual function of; "
			    "run 'dpdk-devbind.py --bind %s %s'.",
			    parent, text_of(record->nic, "driver"), parent);
	}
	if (!file_exists(pci_path(parent, "virtfn0"))) {
		status = change_attribute(pci_path(parent, "sriov_numvfs"), "1");
		if (status == EXIT_OK) {
			status = configure_vf(record, name);
		}
	}
	if (status == EXIT_OK && !change_is_dry_run() &&
	    !file_exists(pci_path(parent, "virtfn0"))) {
		return fail(EXIT_FAILED,
			    "%s made no virtual function; turn on SR-IOV in the firmware.", name);
	}
	record->device = device_vf_address(parent);
	return status;
}

/* dpdk-devbind.py exits 0 after most failures, so only the driver's link counts. */
static int
bind_driver(const char *pci, const char *driver)
{
	int status = EXIT_OK;

	if (same(pci_driver(pci), driver)) {
		return EXIT_OK;
	}
	if (driver[0] != '\0' && !file_exists(textf("/sys/bus/pci/drivers/%s", driver))) {
		status = change_run(ARGV("modprobe", driver));
	}
	/*
	 * --force turns off devbind's own check, which refuses any NIC with a route. guards.c has
	 * made better ones.
	 */
	if (status == EXIT_OK) {
		status = change_run(
			ARGV("dpdk-devbind.py", "--force",
			     driver[0] != '\0' ? textf("--bind=%s", driver) : "--unbind", pci));
	}
	if (status == EXIT_OK && !change_is_dry_run() && !same(pci_driver(pci), driver)) {
		return fail(
			EXIT_FAILED,
			"dpdk-devbind.py did not move %s to %s; 'dmesg' has the kernel's reason.",
			pci, driver[0] != '\0' ? driver : "no driver");
	}
	return status;
}

static int
load_module(const char *module)
{
	return file_exists(textf("/sys/module/%s", module)) ? EXIT_OK
							    : change_run(ARGV("modprobe", module));
}

static int
set_no_iommu(const char *value)
{
	return same(file_line(NO_IOMMU_PARAMETER), value)
		       ? EXIT_OK
		       : change_attribute(NO_IOMMU_PARAMETER, value);
}

static int
attach(const struct record *record)
{
	const char *driver = text_of(record->nic, "driver");
	int status;

	if (record->mode == MODE_BIFURCATED) {
		status = load_module("ib_uverbs");
		return status == EXIT_OK ? load_module(pci_verbs_module(driver)) : status;
	}
	status = record->no_iommu ? load_module("vfio") : EXIT_OK;
	if (status == EXIT_OK && record->no_iommu) {
		/* Debian's kernels, for one, are built without VFIO's no-IOMMU mode. */
		if (file_exists("/sys/module/vfio") && !file_exists(NO_IOMMU_PARAMETER)) {
			return bind_driver(record->device, UIO_DRIVER);
		}
		status = set_no_iommu("Y");
	}
	return status == EXIT_OK ? bind_driver(record->device, VFIO_DRIVER) : status;
}

/* Set-up is repeated at boot with nobody watching, so check that the cards are still the same. */
static int
check_hardware(const struct record *record)
{
	struct network network;
	int status = network_read(&network);

	if (status == EXIT_OK) {
		status = nic_check_identity(&network, record->nic);
	}
	if (status == EXIT_OK && record->mode == MODE_VFIO && !record->vf) {
		status = guard_last_interface(&network, record->nic);
	}
	return status;
}

static int
reserve(const struct record *record, long pages)
{
	return hugepages_reserve(record->instance, record->port,
				 pci_numa_node(text_of(record->nic, "pci")), pages);
}

static int
acquire(struct record *record, const json_t *values)
{
	int status = record->mode != MODE_SHARED ? check_hardware(record) : EXIT_OK;

	if (status == EXIT_OK) {
		status = reserve(record, hugepages_needed(values));
	}
	if (status != EXIT_OK || record->mode == MODE_SHARED) {
		return status;
	}
	status = record->vf ? device_create_vf(record) : EXIT_OK;
	if (status == EXIT_OK) {
		status = attach(record);
	}
	/* udev gives the device to the daemon's user, even one bound before the rule existed. */
	if (status == EXIT_OK && !change_is_dry_run() && record->mode == MODE_VFIO &&
	    pci_vfio_node(record->device) != NULL) {
		program_run(ARGV("udevadm", "trigger", "--settle", pci_vfio_node(record->device)));
	}
	return status;
}

int
device_acquire(const struct record *record, const json_t *values)
{
	struct record_list list;
	int status = record_with_others(record, &list);

	for (int i = 0; status == EXIT_OK && i < list.count; i++) {
		status = acquire(&list.all[i], config_of_port(values, list.all[i].port));
	}
	return status;
}

static int
remove_vf(const struct record *record)
{
	const char *count = pci_path(text_of(record->nic, "pci"), "sriov_numvfs");

	if (file_number(count, 0) > 1) {
		warning("%s now has other virtual functions too, so all stay.",
			nic_label(record->nic));
		return bind_driver(record->device,
				   record->mode == MODE_VFIO ? "" : pci_driver(record->device));
	}
	return file_number(count, 0) == 1 ? change_attribute(count, "0") : EXIT_OK;
}

static int
give_back(const struct record *record)
{
	const char *driver = pci_driver(record->device);
	int status;

	/* A card that is gone, or that another kernel driver has, is no longer ours to touch. */
	if (!pci_is_nic(record->device) ||
	    (driver[0] != '\0' && !same(driver, VFIO_DRIVER) && !same(driver, UIO_DRIVER) &&
	     !same(driver, text_of(record->nic, "driver")))) {
		warning("%s is gone or has another driver; leaving it.", nic_label(record->nic));
		return EXIT_OK;
	}
	status = bind_driver(record->device, text_of(record->nic, "driver"));
	return status == EXIT_OK ? nic_restore(record->nic) : status;
}

int
device_release(const struct record *record)
{
	bool had = record->had_no_iommu;
	int status = EXIT_OK;

	if (record->vf) {
		status = remove_vf(record);
	} else if (record->mode == MODE_VFIO) {
		status = give_back(record);
	}
	if (record->no_iommu && !had && !record_others_use_no_iommu(record, &had) &&
	    file_exists(NO_IOMMU_PARAMETER) && set_no_iommu("N") != EXIT_OK) {
		status = EXIT_FAILED;
	}
	return reserve(record, 0) == EXIT_OK ? status : EXIT_FAILED;
}
