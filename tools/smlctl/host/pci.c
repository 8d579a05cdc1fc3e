/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/host/pci.h"

#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/network.h"
#include "tools/smlctl/host/values.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#define CLASS_NETWORK 0x02

const char *
pci_parse_address(const char *text)
{
	char lower[sizeof("00000:00:00.0")] = "";
	const char *address;

	if (strlen(text) >= sizeof(lower)) {
		return NULL;
	}
	for (size_t i = 0; text[i] != '\0'; i++) {
		lower[i] = (char)tolower((unsigned char)text[i]);
	}
	address = textf("%s%s", strlen(lower) == strlen("00:00.0") ? "0000:" : "", lower);
	if (strspn(address, "0123456789abcdef:.") != strlen(address) ||
	    fnmatch("????*:??:??.[0-7]", address, 0) != 0) {
		return NULL;
	}
	return address;
}

const char *
pci_path(const char *pci, const char *attribute)
{
	return textf("/sys/bus/pci/devices/%s/%s", pci, attribute);
}

bool
pci_is_nic(const char *pci)
{
	return file_number(pci_path(pci, "class"), 0) >> 16 == CLASS_NETWORK;
}

const char *
pci_driver(const char *pci)
{
	const char *driver = file_link_name(pci_path(pci, "driver"));

	return driver != NULL ? driver : "";
}

long
pci_numa_node(const char *pci)
{
	return file_number(pci_path(pci, "numa_node"), -1);
}

enum card
pci_card(const char *pci)
{
	return card_of(file_number(pci_path(pci, "vendor"), 0),
		       file_number(pci_path(pci, "device"), 0));
}

const char *
pci_bifurcated_driver(const char *pci)
{
	return card_bifurcated_driver(pci_card(pci));
}

const char *
pci_verbs_module(const char *bifurcated_driver)
{
	return textf("%.*s_ib", (int)strcspn(bifurcated_driver, "_"), bifurcated_driver);
}

json_t *
pci_interfaces(const char *pci)
{
	json_t *interfaces = file_list(pci_path(pci, "net"));
	json_t *entries = file_list(pci_path(pci, ""));
	const char *entry;

	/* virtio puts a device of its own between the card and the interface. */
	for (size_t i = 0; (entry = text_at(entries, i)) != NULL; i++) {
		if (fnmatch("virtio*", entry, 0) == 0) {
			json_array_extend(interfaces,
					  file_list(pci_path(pci, textf("%s/net", entry))));
		}
	}
	return interfaces;
}

const char *
pci_of_interface(const char *interface)
{
	json_t *devices = file_list("/sys/bus/pci/devices");
	const char *pci;

	for (size_t i = 0; (pci = text_at(devices, i)) != NULL; i++) {
		if (pci_is_nic(pci) && has_text(pci_interfaces(pci), interface)) {
			return pci;
		}
	}
	return NULL;
}

const char *
pci_synthetic_interface(const char *pci)
{
	json_t *interfaces = pci_interfaces(pci);
	const char *name;

	for (size_t i = 0; (name = text_at(interfaces, i)) != NULL; i++) {
		const char *upper = text_at(network_stack(name), 1);

		if (upper != NULL && interface_is_synthetic(upper)) {
			return upper;
		}
	}
	return NULL;
}

static bool
in_stand_in_group(const char *pci)
{
	return same(file_line(pci_path(pci, "iommu_group/name")), "vfio-noiommu");
}

bool
pci_has_iommu(const char *pci)
{
	return file_exists(pci_path(pci, "iommu_group")) && !in_stand_in_group(pci);
}

const char *
pci_group_blocker(const char *pci)
{
	json_t *harmless = split(VFIO_DRIVER " pci-stub pcieport", " ");
	json_t *members = file_list(pci_path(pci, "iommu_group/devices"));
	const char *member;

	for (size_t i = 0; (member = text_at(members, i)) != NULL; i++) {
		const char *driver = pci_driver(member);

		if (!same(member, pci) && driver[0] != '\0' && !has_text(harmless, driver)) {
			return member;
		}
	}
	return NULL;
}

const char *
pci_vfio_node(const char *pci)
{
	const char *group = file_link_name(pci_path(pci, "iommu_group"));

	if (group == NULL) {
		return NULL;
	}
	return textf("/dev/vfio/%s%s", in_stand_in_group(pci) ? "noiommu-" : "", group);
}
