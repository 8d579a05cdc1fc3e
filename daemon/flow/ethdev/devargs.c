/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/ethdev/devargs.h"

#include "flow/compat.h"
#include "util/util.h"

#include <rte_kvargs.h>
#include <rte_pci.h>
#include <stdlib.h>

#define MEMIF_DEFAULT_SOCKET "/run/memif.sock"
#define MEMIF_MAX_SLOT_BYTES 64511
/* A ring is cycled through in order, so a larger one only pushes other data out of the cache. */
#define MEMIF_RING_BYTES (2 * MIB)
/*
 * The driver numbers the slots of all its rings in 16 bits. With more, rings that send share their
 * buffers with rings that receive, and frames arrive torn.
 */
#define MEMIF_MAX_ORDER 11
_Static_assert(2 * MEMIF_QUEUES << MEMIF_MAX_ORDER <= UINT16_MAX + 1, "memif's rings overlap");

/* Adds the argument unless it was given, and returns the value in force. */
static const char *
default_text(struct devargs *devargs, const struct rte_kvargs *given, const char *key,
	     const char *value)
{
	size_t used = strlen(devargs->text);

	if (rte_kvargs_get(given, key) == NULL)
		snprintf(devargs->text + used, sizeof(devargs->text) - used, ",%s=%s", key, value);
	return nic_argument(given, key, value);
}

static uint32_t
default_number(struct devargs *devargs, const struct rte_kvargs *given, const char *key,
	       uint32_t value)
{
	char text[16];

	snprintf(text, sizeof(text), "%u", value);
	return (uint32_t)strtoul(default_text(devargs, given, key, text), NULL, 10);
}

static int
size_memif_rings(struct devargs *devargs, const struct rte_kvargs *given, uint32_t mtu,
		 struct error *error)
{
	uint32_t slots = (uint32_t)(MEMIF_RING_BYTES / (mtu + FRAME_MAX_LINK_BYTES));
	uint32_t order = default_number(devargs, given, "rsize",
					MIN(rte_log2_u32(slots * 2 / 3), MEMIF_MAX_ORDER));
	uint32_t slot_bytes = default_number(devargs, given, "bsize", MEMIF_SLOT_BYTES);

	if (order > MEMIF_MAX_ORDER)
		return error_set(error, -EINVAL,
				 "rsize=%u in port.device makes the memif driver's rings overlap; "
				 "write %u or less, or leave rsize out",
				 order, MEMIF_MAX_ORDER);
	/* The driver adds up its rings' sizes in 32 bits. */
	if ((uint64_t)slot_bytes * 2 * MEMIF_QUEUES << order > INT32_MAX)
		return error_set(
			error, -EINVAL,
			"the memif rings in port.device exceed 2 GiB; leave rsize and bsize out");
	if (slot_bytes < MEMIF_SLOT_BYTES || slot_bytes > MEMIF_MAX_SLOT_BYTES)
		return error_set(error, -EINVAL,
				 "bsize=%u in port.device does not suit the frames that the other "
				 "end may send; write %u to %u, or leave bsize out",
				 slot_bytes, MEMIF_SLOT_BYTES, MEMIF_MAX_SLOT_BYTES);
	return 0;
}

static int
complete_memif(struct devargs *devargs, const struct rte_kvargs *given, uint32_t mtu,
	       struct error *error)
{
	const char *socket = nic_argument(given, "socket", MEMIF_DEFAULT_SOCKET);
	const char *role = nic_argument(given, "role", "client");
	/* A file has permissions, and joins network namespaces. */
	const char *abstract =
		default_text(devargs, given, "socket-abstract", socket[0] == '/' ? "no" : "yes");

	if (strcmp(role, "server") != 0 && strcmp(role, "client") != 0)
		return error_set(error, -EINVAL,
				 "port.device has role=%s; write role=server or role=client", role);
	if (strlen(socket) >= SOCKET_PATH_BYTES - 1)
		return error_set(error, -ENAMETOOLONG,
				 "the memif socket %s is over %zu bytes long; use a shorter path",
				 socket, SOCKET_PATH_BYTES - 2);
	snprintf(devargs->memif.socket, SOCKET_PATH_BYTES, "%s", socket);
	snprintf(devargs->memif.driver_socket, SOCKET_PATH_BYTES, "%s~", socket);
	devargs->memif.is_server = strcmp(role, "server") == 0;
	devargs->memif.is_file = strcmp(abstract, "no") == 0;
	devargs->memif.copies = strcmp(nic_argument(given, "zero-copy", "no"), "no") == 0;
	return size_memif_rings(devargs, given, mtu, error);
}

static bool
is_named(const struct devargs *devargs, const char *prefix)
{
	return strncmp(devargs->name, prefix, strlen(prefix)) == 0;
}

static void
classify(struct devargs *devargs)
{
	struct rte_pci_addr address;

	if (rte_pci_addr_parse(devargs->name, &address) == 0) {
		rte_pci_device_name(&address, devargs->name, sizeof(devargs->name));
		devargs->kind = DEVICE_PCI;
	} else if (is_named(devargs, "net_memif")) {
		devargs->kind = DEVICE_MEMIF;
	} else if (is_named(devargs, "net_tap") || is_named(devargs, "eth_tap")) {
		devargs->kind = DEVICE_TAP;
	}
	devargs->copies_frames = devargs->kind == DEVICE_MEMIF || devargs->kind == DEVICE_TAP;
	devargs->is_virtual = devargs->copies_frames || is_named(devargs, "net_") ||
			      is_named(devargs, "virtio_user");
}

int
devargs_parse(const struct nic_config *config, struct devargs *devargs, struct error *error)
{
	const char *device = config->port.device;
	struct rte_kvargs *given;
	int result;

	*devargs = (struct devargs){0};
	given = nic_parse_device(device, devargs->name, error);
	if (given == NULL)
		return error->code;
	classify(devargs);
	snprintf(devargs->text, sizeof(devargs->text), "%s%s", devargs->name,
		 strchrnul(device, ','));
	result = nic_interface_argument(given, devargs->kind == DEVICE_TAP ? "remote" : "iface",
					devargs->interface, error);
	if (result == 0 && devargs->kind == DEVICE_MEMIF)
		result = complete_memif(devargs, given, config->port.mtu, error);
	rte_kvargs_free(given);
	return result;
}
