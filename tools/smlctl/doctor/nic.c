/* SPDX-License-Identifier: Apache-2.0 */
/* Checks of the NIC and of the daemon's access to it. */
#include "tools/smlctl/doctor/nic.h"

#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/network.h"
#include "tools/smlctl/host/pci.h"
#include "tools/smlctl/host/program.h"
#include "tools/smlctl/host/values.h"

#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define ENA_QUEUE_BAR 2

static const char *
setup_command(const struct target *target)
{
	return textf("sudo smlctl setup %s%s%s", target->pci,
		     target->instance[0] != '\0' ? " --instance " : "", target->instance);
}

static bool
may_use(const char *user, const struct stat *node)
{
	const char *uid = text_at(split(program_output(ARGV("id", "-u", user)), "\n"), 0);
	json_t *groups = split(program_output(ARGV("id", "-G", user)), " \n");
	mode_t mode = node->st_mode;

	if (same(uid, textf("%u", node->st_uid))) {
		mode >>= 6;
	} else if (has_text(groups, textf("%u", node->st_gid))) {
		mode >>= 3;
	}
	return same(uid, "0") || ((mode & S_IROTH) != 0 && (mode & S_IWOTH) != 0);
}

void
check_device_file(struct target *target, const char *path, const char *device_class,
		  const char *sandbox_fix)
{
	const char *user =
		target->under_systemd ? instance_property(target->instance, "User") : NULL;
	struct stat node;

	if (stat(file_real_path(path), &node) < 0) {
		report_finding(target, "permissions", textf("%s is missing", path),
			       "sudo udevadm trigger --action=add");
	} else if (!same(user, "") && !may_use(user, &node)) {
		report_finding(target, "permissions",
			       textf("%s may not open %s",
				     user != NULL ? textf("The user %s", user) : "You", path),
			       textf("sudo chown %s %s && sudo chmod u+rw %s",
				     user != NULL ? user : "$USER", path, path));
	} else if (user != NULL &&
		   same(instance_property(target->instance, "DevicePolicy"), "closed")) {
		const char *allowed = instance_property(target->instance, "DeviceAllow");

		if (strstr(allowed, device_class) == NULL && strstr(allowed, path) == NULL) {
			report_finding(target, "permissions",
				       textf("The unit's sandbox hides %s", path), sandbox_fix);
		}
	}
}

static void
check_bifurcated(struct target *target, const char *wanted)
{
	const char *pci = target->pci;
	const char *verbs = text_at(file_list(pci_path(pci, "infiniband_verbs")), 0);

	if (!same(pci_driver(pci), wanted)) {
		report_finding(target, "driver",
			       textf("DPDK drives %s only through %s, which does not have it", pci,
				     wanted),
			       textf("sudo dpdk-devbind.py --bind %s %s", wanted, pci));
	} else if (verbs == NULL) {
		report_finding(target, "driver",
			       textf("%s has no Verbs device, so DPDK finds no port", pci),
			       textf("sudo modprobe -a ib_uverbs %s", pci_verbs_module(wanted)));
	} else {
		check_device_file(target, textf("/dev/infiniband/%s", verbs),
				  "char-infiniband_verbs", setup_command(target));
	}
}

static void
check_vfio(struct target *target)
{
	const char *pci = target->pci;
	const char *driver = pci_driver(pci);
	const char *blocker = pci_group_blocker(pci);

	if (same(driver, "igb_uio") || same(driver, UIO_DRIVER)) {
		return; /* these need neither an IOMMU nor VFIO's files */
	}
	if (!pci_has_iommu(pci) && !same(file_line(NO_IOMMU_PARAMETER), "Y")) {
		report_finding(target, "iommu",
			       textf("No IOMMU covers %s; " IOMMU_ADVICE
				     ", or on a cloud VM go without",
				     pci),
			       textf("%s --no-iommu", setup_command(target)));
	} else if (blocker != NULL) {
		report_finding(target, "iommu",
			       textf("%s shares its IOMMU group with %s, which %s drives", pci,
				     blocker, pci_driver(blocker)),
			       textf("sudo dpdk-devbind.py --unbind %s  # only if the host can do "
				     "without it",
				     blocker));
	} else if (!same(driver, VFIO_DRIVER)) {
		report_finding(target, "driver",
			       textf("%s is bound to %s, not to " VFIO_DRIVER, pci,
				     driver[0] != '\0' ? driver : "no driver"),
			       setup_command(target));
	} else if (pci_vfio_node(pci) != NULL) {
		check_device_file(target, pci_vfio_node(pci), "char-vfio", setup_command(target));
	}
}

/*
 * Looks the NIC's memory window up in the kernel's list of mappings. If it is not listed, an out-
 * of-tree vfio-pci is taken to have the write-combining patch.
 */
static bool
combines_writes(const char *pci)
{
	const char *bar = text_at(split(file_text(pci_path(pci, "resource")), "\n"), ENA_QUEUE_BAR);
	json_t *mappings = split(file_text("/sys/kernel/debug/x86/pat_memtype_list"), "\n");
	const char *taint = file_line("/sys/module/vfio_pci/taint");
	const char *mapping;

	for (size_t i = 0; bar != NULL && (mapping = text_at(mappings, i)) != NULL; i++) {
		const char *start = strstr(mapping, "0x");

		if (start != NULL && strtoull(start, NULL, 16) == strtoull(bar, NULL, 16)) {
			return strstr(mapping, "write-combining") != NULL;
		}
	}
	return taint != NULL && strchr(taint, 'O') != NULL;
}

/* Newer ENA cards take each packet's header through a memory window, word by word if uncached. */
static void
check_write_combining(struct target *target)
{
	const char *pci = target->pci;

	if (pci_card(pci) == CARD_ENA && same(pci_driver(pci), VFIO_DRIVER) &&
	    file_exists(pci_path(pci, textf("resource%d_wc", ENA_QUEUE_BAR))) &&
	    !combines_writes(pci)) {
		report_finding(target, "write-combining",
			       textf("vfio-pci maps the ENA card %s without write combining, which "
				     "makes sending slow",
				     pci),
			       "git clone https://github.com/amzn/amzn-drivers && cd "
			       "amzn-drivers/userspace/dpdk/enav2-vfio-patch && sudo "
			       "./get-vfio-with-wc.sh");
	}
}

static void
check_ice_package(struct target *target)
{
	if (pci_card(target->pci) == CARD_ICE && !card_has_ice_package(file_root()) &&
	    !has_text(split(text_of(target->values, "port.device"), ","), "safe-mode-support=1")) {
		report_finding(target, "firmware",
			       textf("DPDK cannot start %s without " ICE_PACKAGE, target->pci),
			       "sudo apt install firmware-misc-nonfree  # or linux-firmware");
	}
}

/* The kernel's interface that the port's settings name, or NULL. */
static const char *
named_interface(const struct target *target)
{
	const char *named = text_of(target->values, "port.kernel_interface");
	const char *argument = strstr(text_of(target->values, "port.device"), ",iface=");

	if (named[0] != '\0') {
		return named;
	}
	return argument != NULL ? text_at(split(argument, ",="), 1) : NULL;
}

static void
check_interface(struct target *target, const char *name)
{
	long kernel_mtu = file_number(interface_path(name, "mtu"), 0);
	long mtu = config_number(target->values, "port.mtu",
				 config_is_udp(target->values) ? kernel_mtu : DEFAULT_MTU);

	if (!file_exists(interface_path(name, ""))) {
		report_finding(target, "device", textf("There is no interface %s", name),
			       edit_command(target, "take its new name from 'ip link'"));
		return;
	}
	if ((file_number(interface_path(name, "flags"), 0) & IFF_UP) == 0) {
		report_finding(target, "link", textf("%s is down", name),
			       textf("sudo ip link set %s up", name));
	} else if (file_number(interface_path(name, "carrier"), 1) == 0) {
		report_finding(
			target, "link", textf("%s has no carrier", name),
			textf("sudo ethtool %s  # then check the cable and the switch's port",
			      name));
	}
	if (kernel_mtu < mtu) {
		report_finding(
			target, "mtu",
			textf("port.mtu is %ld, but %s has an MTU of %ld", mtu, name, kernel_mtu),
			textf("sudo ip link set %s mtu %ld", name, mtu));
	}
}

/* Uses the daemon's status, because the kernel cannot see a port that is bound to vfio-pci. */
static void
check_port(struct target *target)
{
	const json_t *port = json_object_get(target->status, "port");
	const char *restart = textf("sudo systemctl restart %s", instance_unit(target->instance));
	/* Left out, it may be the interface's. */
	long mtu = config_number(target->values, "port.mtu", number_of(port, "mtu"));

	if (json_is_false(json_object_get(port, "link_up"))) {
		report_finding(
			target, "link",
			textf("The link of %s is down", text_of(target->values, "port.device")),
			textf("journalctl -u %s -g link  # then check the cable and the switch's "
			      "port",
			      instance_unit(target->instance)));
	}
	if (config_number(port, "mtu", mtu) != mtu) {
		report_finding(target, "mtu",
			       textf("port.mtu is %ld, but the daemon runs with %ld", mtu,
				     number_of(port, "mtu")),
			       restart);
	}
}

/* The link and the MTU: those of the kernel's interface, or the daemon's own if that is NULL. */
static void
check_link(struct target *target, const char *interface)
{
	if (interface != NULL) {
		check_interface(target, interface);
	} else if (text_of(target->values, "port.device")[0] != '\0') {
		check_port(target);
	}
}

/* A port without an address listens on every interface. */
static void
check_udp(struct target *target)
{
	const char *address = text_at(split(text_of(target->values, "port.address"), "/"), 0);
	const char *owner = NULL;
	struct network network;

	if (address != NULL && read_network_or_report(target, &network)) {
		owner = network_owner(&network, address);
		if (owner == NULL) {
			report_finding(target, "device",
				       textf("No interface has the address %s", address),
				       edit_command(target, "take port.address from 'ip address'"));
		}
	}
	check_link(target, owner);
}

void
check_nic(struct target *target)
{
	const char *pci = target->pci;
	const char *synthetic = pci != NULL ? pci_synthetic_interface(pci) : NULL;

	if (pci != NULL && !pci_is_nic(pci)) {
		report_finding(
			target, "device", textf("There is no NIC at %s", pci),
			edit_command(target,
				     "take port.device from 'dpdk-devbind.py --status-dev net'"));
	} else if (synthetic != NULL) {
		report_finding(
			target, "device",
			textf("The host may unplug %s from under %s at any time", pci, synthetic),
			textf("sudo smlctl teardown %s; sudo smlctl setup %s --shared --force", pci,
			      synthetic));
	} else if (pci != NULL && pci_bifurcated_driver(pci) != NULL) {
		check_bifurcated(target, pci_bifurcated_driver(pci));
	} else if (pci != NULL) {
		check_vfio(target);
		check_write_combining(target);
		check_ice_package(target);
	}
	if (config_is_udp(target->values)) {
		check_udp(target);
	} else {
		check_link(target, named_interface(target));
	}
}
