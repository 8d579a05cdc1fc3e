/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/claim.h"

#include "flow/address.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define MELLANOX_VENDOR "0x15b3"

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

static bool
is_mellanox(const char *folder)
{
	char path[PATH_MAX];
	char vendor[sizeof(MELLANOX_VENDOR)] = "";
	FILE *file;
	bool found;

	snprintf(path, sizeof(path), "%s/vendor", folder);
	file = fopen(path, "re");
	if (file == NULL)
		return false;
	found = fgets(vendor, sizeof(vendor), file) != NULL && strcmp(vendor, MELLANOX_VENDOR) == 0;
	fclose(file);
	return found;
}

static int
check_mellanox(const char *folder, const char *driver, struct error *error)
{
	const char *address = basename(folder);
	char path[PATH_MAX];

	if (strncmp(driver, "mlx", strlen("mlx")) != 0)
		return error_set(error, -ENODEV,
				 "%s is a Mellanox NIC, which DPDK reaches only through its kernel "
				 "driver; run `dpdk-devbind.py -b mlx5_core %s`",
				 address, address);
	snprintf(path, sizeof(path), "%s/infiniband_verbs", folder);
	if (access(path, F_OK) != 0)
		return error_set(error, -ENODEV,
				 "%s has no Verbs device; run `modprobe -a mlx5_ib ib_uverbs`",
				 address);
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
	char driver[64];

	if (access(folder, F_OK) != 0)
		return error_set(error, -ENODEV,
				 "there is no PCI device %s; correct port.device "
				 "(`dpdk-devbind.py --status-dev net` lists the NICs)",
				 address);
	read_link_name(folder, "driver", driver, sizeof(driver));
	if (is_mellanox(folder))
		return check_mellanox(folder, driver, error);
	if (strcmp(driver, "vfio-pci") == 0)
		return check_vfio_group(folder, vfio_folder, error);
	/* mana, like mlx5, is shared with its kernel driver. */
	if (strstr(driver, "uio") != NULL || strcmp(driver, "mana") == 0)
		return 0;
	return error_set(error, -ENODEV,
			 "%s is bound to %s, not to vfio-pci; run `smlctl setup %s`", address,
			 driver[0] != '\0' ? driver : "no driver", address);
}

/* A server that was killed leaves its socket behind, and the driver will not replace it. */
static int
clear_memif_socket(const char *path, struct error *error)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	struct stat status;
	bool is_stale;
	int fd;

	if (lstat(path, &status) != 0)
		return 0;
	if (!S_ISSOCK(status.st_mode))
		return error_set(error, -EEXIST,
				 "%s is not a socket; give port.device another socket= path", path);
	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return error_set(error, -errno, "cannot make a socket: %s", strerror(errno));
	is_stale = connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0 &&
		   errno == ECONNREFUSED;
	close(fd);
	if (!is_stale)
		return error_set(error, -EBUSY,
				 "the memif socket %s is held by another server; stop it, or give "
				 "one end role=client",
				 path);
	unlink(path);
	return 0;
}

/* An abstract socket is a lock that needs no file, dies with its holder and tells who that is. */
static int
take_lock(const char *what, struct error *error)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct ucred holder = {0};
	socklen_t bytes = sizeof(holder);
	char who[32] = "";

	if (fd < 0)
		return error_set(error, -errno, "cannot make a socket: %s", strerror(errno));
	snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "smld %s", what);
	if (bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 && listen(fd, 64) == 0)
		return fd;
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &holder, &bytes) == 0 && holder.pid > 0)
		snprintf(who, sizeof(who), " (pid %d)", holder.pid);
	close(fd);
	return error_set(error, -EBUSY,
			 "%s is held by another smld%s; stop that one, or give each daemon its own "
			 "port.device and port.address",
			 what, who);
}

static int
claim_pci(const struct devargs *devargs, struct error *error)
{
	char folder[PATH_MAX];
	int lock = take_lock(devargs->name, error);

	snprintf(folder, sizeof(folder), "/sys/bus/pci/devices/%s", devargs->name);
	if (lock < 0 || claim_check_pci(folder, "/dev/vfio", error) == 0)
		return lock;
	close(lock);
	return error->code;
}

int
claim_device(const struct settings *settings, const struct devargs *devargs, struct error *error)
{
	char what[160];

	if (devargs->kind == DEVICE_PCI)
		return claim_pci(devargs, error);
	if (devargs->kind == DEVICE_OTHER_BUS && if_nametoindex(devargs->name) != 0)
		return error_set(error, -ENODEV,
				 "port.device names the kernel's interface %s; run `smlctl setup "
				 "%s`, or write \"net_af_packet0,iface=%s\" to share it",
				 devargs->name, devargs->name, devargs->name);
	if (devargs->interface[0] != '\0' && if_nametoindex(devargs->interface) == 0)
		return error_set(error, -ENODEV,
				 "there is no interface %s; correct port.device (`ip link` lists "
				 "them)",
				 devargs->interface);
	if (devargs->memif.is_server && devargs->memif.is_file &&
	    clear_memif_socket(devargs->memif.socket, error) != 0)
		return error->code;

	if (devargs->kind == DEVICE_MEMIF)
		snprintf(what, sizeof(what), "the memif %s on %s",
			 devargs->memif.is_server ? "server" : "client", devargs->memif.socket);
	else if (devargs->kind == DEVICE_AF_PACKET) /* each daemon sees a copy of every frame */
		snprintf(what, sizeof(what), "%s:%u on %s", ip_text(settings->port.address.ip).text,
			 settings->port.udp_port, devargs->interface);
	else
		snprintf(what, sizeof(what), "%s",
			 devargs->interface[0] != '\0' ? devargs->interface : devargs->name);
	return take_lock(what, error);
}
