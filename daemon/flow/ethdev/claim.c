/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/ethdev/claim.h"

#include "flow/ethdev/memif.h"
#include "flow/sysfs.h"

#include <fcntl.h>
#include <unistd.h>

/* The last part of where a link in folder points, or "". */
static void
read_link_name(const char *folder, const char *link, char *name, size_t name_bytes)
{
	char path[PATH_MAX];
	char target[PATH_MAX] = "";

	snprintf(path, sizeof(path), "%s/%s", folder, link);
	name[0] = '\0';
	if (readlink(path, target, sizeof(target) - 1) > 0)
		snprintf(name, name_bytes, "%s", basename(target));
}

static int
check_bifurcated(const char *folder, const char *driver, const char *wanted, struct error *error)
{
	const char *address = basename(folder);
	char path[PATH_MAX];

	if (strcmp(driver, wanted) != 0)
		return error_set(error, -ENODEV,
				 "DPDK reaches %s only through its kernel driver; run "
				 "`dpdk-devbind.py -b %s %s`",
				 address, wanted, address);
	snprintf(path, sizeof(path), "%s/infiniband_verbs", folder);
	if (access(path, F_OK) != 0)
		return error_set(error, -ENODEV,
				 "%s has no Verbs device; run `modprobe -a %.*s_ib ib_uverbs`",
				 address, (int)strcspn(wanted, "_"), wanted);
	return 0;
}

static int
check_vfio_group(const char *folder, const char *vfio_folder, struct error *error)
{
	const char *address = basename(folder);
	char group[32];
	char path[PATH_MAX];
	int fd;

	read_link_name(folder, "iommu_group", group, sizeof(group));
	snprintf(path, sizeof(path), "%s/noiommu-%s", vfio_folder, group);
	if (access(path, F_OK) != 0)
		snprintf(path, sizeof(path), "%s/%s", vfio_folder, group);
	fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd >= 0) {
		close(fd);
		return 0;
	}
	if (errno == EBUSY)
		return error_set(error, -EBUSY,
				 "%s is held by another process; stop it (`fuser -v %s` names it), "
				 "or give this daemon another NIC or a virtual function",
				 address, path);
	return error_set(error, -errno,
			 "cannot open %s for %s: %s; run `smlctl setup %s`, which gives the "
			 "service access",
			 path, address, strerror(errno), address);
}

int
claim_check_pci(const char *folder, const char *vfio_folder, struct error *error)
{
	const char *address = basename(folder);
	const char *bifurcated = card_bifurcated_driver(sysfs_card(folder));
	char driver[64];

	if (access(folder, F_OK) != 0)
		return error_set(error, -ENODEV,
				 "there is no PCI device %s; correct port.device "
				 "(`dpdk-devbind.py --status-dev net` lists the NICs)",
				 address);
	read_link_name(folder, "driver", driver, sizeof(driver));
	if (bifurcated != NULL)
		return check_bifurcated(folder, driver, bifurcated, error);
	if (strcmp(driver, "vfio-pci") == 0)
		return check_vfio_group(folder, vfio_folder, error);
	if (strstr(driver, "uio") != NULL)
		return 0;
	return error_set(error, -ENODEV,
			 "%s is bound to %s, not to vfio-pci; run `smlctl setup %s`", address,
			 driver[0] != '\0' ? driver : "no driver", address);
}

int
claim_prepare_card(const char *folder, const char *root, char arguments[NIC_DEVARGS_BYTES],
		   struct error *error)
{
	enum card card = sysfs_card(folder);
	char driver[64];

	if (card == CARD_ICE && !card_has_ice_package(root) &&
	    strstr(arguments, ",safe-mode-support=1") == NULL)
		return error_set(error, -ENOENT,
				 "DPDK cannot start %s without " ICE_PACKAGE
				 "; install firmware-misc-nonfree or linux-firmware",
				 basename(folder));
	read_link_name(folder, "driver", driver, sizeof(driver));
	if (card != CARD_ENA || strcmp(driver, "uio_pci_generic") != 0)
		return 0;
	/* That driver has no interrupt for the answers to ENA's commands. */
	if (!COMPAT_ENA_CAN_POLL)
		return error_set(
			error, -ENOTSUP,
			"the ENA card %s works under uio_pci_generic only from DPDK 24.03; "
			"bind it to igb_uio, or run `smlctl setup --shared`",
			basename(folder));
	if (strstr(arguments, ",control_path_poll_interval=") == NULL)
		snprintf(strchr(arguments, '\0'), NIC_DEVARGS_BYTES - strlen(arguments),
			 ",control_path_poll_interval=1000");
	return 0;
}

int
claim_device(const struct nic_config *config, struct nic_claim *claim, struct error *error)
{
	struct devargs devargs;
	char what[160];

	if (devargs_parse(config, &devargs, error) != 0)
		return error->code;
	if (!devargs.is_virtual)
		memcpy(claim->hardware, devargs.text, sizeof(claim->hardware));
	/* Twice the budget, because DPDK keeps each small buffer within a page. */
	if (!devargs.copies_frames)
		claim->dpdk_memory_mib = UINT64_C(2) * config->buffers_mib * config->lcores;
	if (devargs.kind == DEVICE_PCI) {
		snprintf(what, sizeof(what), PCI_FOLDER "%s", devargs.name);
		if (nic_claim(devargs.name, "", claim, error) != 0)
			return error->code;
		claim->is_pci = true;
		claim->numa_node = sysfs_number("%s/numa_node", what);
		if (claim_check_pci(what, "/dev/vfio", error) != 0)
			return error->code;
		return claim_prepare_card(what, "", claim->hardware, error);
	}
	if (!devargs.is_virtual && if_nametoindex(devargs.name) != 0)
		return error_set(error, -ENODEV,
				 "port.device names the kernel's interface %s; run `smlctl setup "
				 "%s`, or write \"net_af_packet0,iface=%s\" to share it",
				 devargs.name, devargs.name, devargs.name);
	if (devargs.memif.is_server && devargs.memif.is_file &&
	    (memif_clear_socket(devargs.memif.socket, error) != 0 ||
	     memif_clear_socket(devargs.memif.driver_socket, error) != 0))
		return error->code;
	if (devargs.kind == DEVICE_MEMIF)
		snprintf(what, sizeof(what), "the memif %s on %s",
			 devargs.memif.is_server ? "server" : "client", devargs.memif.socket);
	else
		snprintf(what, sizeof(what), "%s",
			 devargs.interface[0] != '\0' ? devargs.interface : devargs.name);
	return nic_claim(what, devargs.interface, claim, error);
}
