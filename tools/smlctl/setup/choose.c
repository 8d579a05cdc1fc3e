/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/setup/choose.h"

#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/pci.h"
#include "tools/smlctl/host/values.h"
#include "tools/smlctl/setup/device.h"
#include "tools/smlctl/setup/guards.h"
#include "tools/smlctl/setup/nic.h"
#include "tools/smlctl/setup/service.h"

#include <string.h>
#include <sys/param.h>

#define SHARED_BREAK_EVEN_MTU 8000

/* Its section comes after all that the file or the record has. */
static int
choose_port(const struct request *request, struct record *record)
{
	const char *unit;
	struct record_list list;
	int ports[MAX_PORTS], count, status;

	record->instance = request->instance != NULL ? request->instance : "";
	unit = instance_unit(record->instance);
	count = config_ports(config_values(record->instance), ports);
	if (!has_text(record_instances(), record->instance) || count == 0) {
		return fail(EXIT_REFUSED,
			    "%s has no NIC to add to; set up its first without --add.", unit);
	}
	status = record_load(record->instance, &list);
	if (status != EXIT_OK) {
		return status;
	}
	record->config = list.all[0].config;
	record->port = MAX(ports[count - 1], list.all[list.count - 1].port) + 1;
	if (record->port == MAX_PORTS) {
		return fail(EXIT_REFUSED, "%s already has port%d, and can have no more ports.",
			    unit, MAX_PORTS - 1);
	}
	return EXIT_OK;
}

static int
choose_instance(const struct request *request, struct record *record)
{
	json_t *taken = record_instances();
	const char *name = text_of(record->nic, "name");

	record->instance = request->instance != NULL ? request->instance : "";
	if (request->instance == NULL && has_text(taken, "")) {
		if (name[0] == '\0' || !instance_name_is_valid(name)) {
			return fail(EXIT_USAGE, "smld already has a NIC; name a second daemon with "
						"--instance NAME.");
		}
		record->instance = name;
	}
	if (has_text(taken, record->instance)) {
		return fail(EXIT_REFUSED,
			    "%s already has another NIC; give --add to use both, choose another "
			    "--instance, or run 'smlctl teardown' for it.",
			    instance_unit(record->instance));
	}
	return EXIT_OK;
}

static int
choose_shared(const struct request *request, struct record *record)
{
	const char *name = text_of(record->nic, "name");

	record->mode = MODE_SHARED;
	if (name[0] == '\0') {
		return fail(
			EXIT_FAILED,
			"%s has no kernel interface to share; bind it to its kernel driver first.",
			record->device);
	}
	if (strpbrk(name, "\"\\,=") != NULL) {
		return fail(EXIT_FAILED,
			    "DPDK cannot take the name %s; rename it with 'ip link set'.", name);
	}
	if ((request->mtu > 0 ? request->mtu : number_of(record->nic, "mtu")) <
	    SHARED_BREAK_EVEN_MTU) {
		warning("with --shared every frame passes through the kernel, which can be slower "
			"than TCP without jumbo frames; for speed raise %s's MTU to 9000, or use "
			"--vf or a NIC of its own.",
			name);
	}
	return EXIT_OK;
}

static int
choose_vf(struct record *record)
{
	const char *parent = text_of(record->nic, "pci");

	if (file_number(pci_path(parent, "sriov_totalvfs"), 0) == 0 ||
	    json_object_get(record->nic, "name") == NULL) {
		return fail(EXIT_FAILED,
			    "%s offers no virtual functions; turn on SR-IOV in the firmware, or "
			    "use --shared.",
			    nic_label(record->nic));
	}
	record->vf = true;
	record->device = device_vf_address(parent);
	if (file_number(pci_path(parent, "sriov_numvfs"), 0) > 0) {
		return fail(EXIT_REFUSED,
			    "%s already has virtual functions, and making one would destroy them; "
			    "set up a free one by its address, as in 'smlctl setup %s'.",
			    nic_label(record->nic), record->device);
	}
	return EXIT_OK;
}

static int
choose_iommu(const struct request *request, struct record *record)
{
	const char *pci = text_of(record->nic, "pci");
	const char *blocker = pci_group_blocker(pci);

	if (!pci_has_iommu(pci)) {
		if (!request->no_iommu) {
			return fail(EXIT_REFUSED,
				    "no IOMMU protects memory from %s; " IOMMU_ADVICE
				    ", or, on a cloud VM that has none, add --no-iommu.",
				    nic_label(record->nic));
		}
		warning("without an IOMMU, a fault in smld or the NIC can write anywhere in "
			"memory.");
		record->no_iommu = true;
		record->had_no_iommu = same(file_line(NO_IOMMU_PARAMETER), "Y");
		record_others_use_no_iommu(record, &record->had_no_iommu);
	} else if (blocker != NULL && !record->vf) {
		return fail(EXIT_REFUSED,
			    "%s shares its IOMMU group with %s, which %s drives; use --vf or "
			    "--shared, or move the card to another slot.",
			    nic_label(record->nic), blocker, pci_driver(blocker));
	}
	return EXIT_OK;
}

static int
refuse_hot_plugged(const struct record *record, const char *synthetic)
{
	return fail(
		EXIT_REFUSED,
		"%s belongs to Azure's or Hyper-V's accelerated networking, whose card the host "
		"may unplug at any time; run 'smlctl setup %s --shared', which carries on without "
		"it.",
		nic_label(record->nic), synthetic);
}

static int
choose_mode(const struct network *network, const struct request *request, struct record *record)
{
	const char *pci = text_of(record->nic, "pci");
	const char *driver = pci[0] != '\0' ? pci_bifurcated_driver(pci) : NULL;
	const char *synthetic = pci[0] != '\0' ? pci_synthetic_interface(pci) : NULL;
	const char *name = text_of(record->nic, "name");
	int status;

	record->device = pci;
	if (synthetic != NULL || (!request->shared && interface_is_synthetic(name))) {
		return refuse_hot_plugged(record, synthetic != NULL ? synthetic : name);
	}
	if (request->shared && (driver == NULL || pci_card(pci) == CARD_MANA)) {
		return choose_shared(request, record);
	}
	if (pci[0] == '\0') {
		return fail(EXIT_FAILED,
			    "%s is not a PCI card; name the card under it, or use --shared.",
			    nic_label(record->nic));
	}
	if (driver != NULL && !same(pci_driver(pci), driver)) {
		return fail(
			EXIT_FAILED,
			"DPDK drives %s only through %s; run 'dpdk-devbind.py --bind %s %s' first.",
			pci, driver, driver, pci);
	}
	status = request->vf ? choose_vf(record) : EXIT_OK;
	record->mode = driver != NULL ? MODE_BIFURCATED : MODE_VFIO;
	if (status != EXIT_OK || record->mode == MODE_BIFURCATED) {
		return status;
	}
	if (!record->vf) {
		status = guard_last_interface(network, record->nic);
		status = status == EXIT_OK ? guard_in_use(network, record->nic, request->force)
					   : status;
	}
	return status == EXIT_OK ? choose_iommu(request, record) : status;
}

/* The options that depend on what the kernel keeps. */
static int
check_against_kernel(const struct network *network, const struct request *request,
		     const struct record *record)
{
	const char *name = text_of(record->nic, "name");
	const char *address = request->address != NULL ? request->address : "";
	const char *ip = textf("%.*s", (int)strcspn(address, "/"), address);
	const char *owner = network_owner(network, ip);
	long kernel_mtu = number_of(network_interface(network, name), "mtu");

	if (owner != NULL && (record->vf || !same(owner, name))) {
		return fail(EXIT_REFUSED,
			    "%s is already the address of %s; give the daemon one of its own.", ip,
			    owner);
	}
	if ((record->mode != MODE_VFIO || record->vf) && request->mtu > kernel_mtu) {
		return fail(
			EXIT_REFUSED,
			"%s has an MTU of %ld; raise it first, as with 'ip link set %s mtu %ld'.",
			name, kernel_mtu, name, request->mtu);
	}
	return EXIT_OK;
}

/* Options that are left out of a second run keep their values. */
static int
check_same_kind(const struct request *request, const struct record *record)
{
	if ((request->vf && !record->vf) ||
	    (request->add && request->instance == NULL && record->instance[0] != '\0' &&
	     record->port == 0) ||
	    (request->shared && (record->mode == MODE_VFIO || record->vf)) ||
	    (request->instance != NULL && !same(request->instance, record->instance))) {
		return fail(EXIT_REFUSED,
			    "%s is already set up in another way, for %s; run 'smlctl teardown %s' "
			    "first.",
			    nic_label(record->nic), instance_unit(record->instance), request->nic);
	}
	return EXIT_OK;
}

static int
choose_new(const struct network *network, const struct request *request, struct record *record)
{
	int status = nic_describe(network, request->nic, &record->nic);

	status = status == EXIT_OK ? choose_mode(network, request, record) : status;
	status = status == EXIT_OK ? (request->add ? choose_port : choose_instance)(request, record)
				   : status;
	return status == EXIT_OK ? service_inspect(record) : status;
}

int
choose_setup(const struct network *network, const struct request *request, struct record *record)
{
	/* The request may give one of the interface's alternative names. */
	const json_t *interface = network_interface(network, request->nic);
	int status = record_find(interface != NULL ? text_of(interface, "ifname") : request->nic,
				 record);

	if (status != EXIT_OK) {
		return status;
	}
	if (record->instance == NULL) {
		status = choose_new(network, request, record);
	} else {
		status = check_same_kind(request, record);
		/* Someone may have given the card back to the kernel, and come to rely on it. */
		if (status == EXIT_OK && record->mode == MODE_VFIO && !record->vf) {
			status = guard_in_use(network, record->nic, request->force);
		}
	}
	return status == EXIT_OK ? check_against_kernel(network, request, record) : status;
}
