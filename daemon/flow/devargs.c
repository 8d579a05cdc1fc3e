/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/devargs.h"

#include "core/util.h"
#include "flow/compat.h"
#include "flow/frame.h"
#include "flow/gso.h"

#include <rte_kvargs.h>
#include <rte_pci.h>
#include <stdlib.h>
#include <unistd.h>

#define MEMIF_DEFAULT_SOCKET "/run/memif.sock"
/*
 * The client sizes the slots for both ends, and the driver garbles later frames once one has
 * spanned two slots. So a slot holds a frame of the largest MTU; what a frame leaves unused is
 * never touched.
 */
#define MEMIF_SLOT_BYTES 9664
/* A ring is cycled through in order, so a larger one only pushes other data out of the cache. */
#define MEMIF_RING_BYTES (2 * MIB)
/*
 * The driver numbers the slots of all its rings in 16 bits. With more, rings that send share their
 * buffers with rings that receive, and frames arrive torn.
 */
#define MEMIF_MAX_ORDER 11
_Static_assert(2 * MEMIF_QUEUES << MEMIF_MAX_ORDER <= UINT16_MAX + 1, "memif's rings overlap");

/* The kernel's header in front of each frame of a packet socket's ring, with its padding. */
#define AF_PACKET_SLOT_OVERHEAD 96
/* The two rings are locked in memory, and must fit the usual limit of 8 MiB. */
#define AF_PACKET_RING_BYTES (4 * MIB)

struct builder {
	const struct settings *settings;
	struct devargs *devargs;
	struct rte_kvargs *given;
	struct error *error;
};

static const char *
given_text(const struct builder *builder, const char *key, const char *otherwise)
{
	const char *value = rte_kvargs_get(builder->given, key);

	return value != NULL ? value : otherwise;
}

/* Returns the value in force. */
static const char *
default_text(struct builder *builder, const char *key, const char *value)
{
	char *text = builder->devargs->text;
	size_t used = strlen(text);

	if (given_text(builder, key, NULL) == NULL)
		snprintf(text + used, sizeof(builder->devargs->text) - used, ",%s=%s", key, value);
	return given_text(builder, key, value);
}

static uint32_t
default_number(struct builder *builder, const char *key, uint64_t value)
{
	char text[24];

	snprintf(text, sizeof(text), "%" PRIu64, value);
	return (uint32_t)strtoul(default_text(builder, key, text), NULL, 10);
}

static int
check_slot(const struct builder *builder, const char *key, uint32_t bytes, uint32_t needed)
{
	if (bytes >= needed && bytes <= UINT16_MAX - KIB)
		return 0;
	return error_set(builder->error, -EINVAL,
			 "%s=%u in port.device does not suit port.mtu = %u; leave %s out", key,
			 bytes, builder->settings->port.mtu, key);
}

static int
complete_memif(struct builder *builder)
{
	struct devargs *devargs = builder->devargs;
	const char *socket = given_text(builder, "socket", MEMIF_DEFAULT_SOCKET);
	const char *role = given_text(builder, "role", "client");
	uint32_t slots = (uint32_t)(MEMIF_RING_BYTES / devargs->frame_bytes);
	uint32_t slot_bytes;
	uint32_t order;

	if (strcmp(role, "server") != 0 && strcmp(role, "client") != 0)
		return error_set(builder->error, -EINVAL,
				 "port.device has role=%s; write role=server or role=client", role);
	if (strlen(socket) >= sizeof(devargs->memif.socket) - 1)
		return error_set(builder->error, -ENAMETOOLONG,
				 "the memif socket %s is over %zu bytes long; use a shorter path",
				 socket, sizeof(devargs->memif.socket) - 2);
	snprintf(devargs->memif.socket, sizeof(devargs->memif.socket), "%s", socket);
	devargs->memif.is_server = strcmp(role, "server") == 0;
	/* A file has permissions, and joins network namespaces. */
	devargs->memif.is_file =
		strcmp(default_text(builder, "socket-abstract", socket[0] == '/' ? "no" : "yes"),
		       "no") == 0;
	devargs->memif.copies = strcmp(given_text(builder, "zero-copy", "no"), "no") == 0;
	order = default_number(builder, "rsize", MIN(rte_log2_u32(slots * 2 / 3), MEMIF_MAX_ORDER));
	slot_bytes = default_number(builder, "bsize", MEMIF_SLOT_BYTES);
	if (order > MEMIF_MAX_ORDER)
		return error_set(builder->error, -EINVAL,
				 "rsize=%u in port.device makes the memif driver's rings overlap; "
				 "write %u or less, or leave rsize out",
				 order, MEMIF_MAX_ORDER);
	/* The driver adds up its rings' sizes in 32 bits. */
	if ((uint64_t)slot_bytes * 2 * MEMIF_QUEUES << order > INT32_MAX)
		return error_set(
			builder->error, -EINVAL,
			"the memif rings in port.device exceed 2 GiB; leave rsize and bsize out");
	if (slot_bytes < MEMIF_SLOT_BYTES)
		return error_set(builder->error, -EINVAL,
				 "bsize=%u in port.device is too small for frames that the other "
				 "end may send; write %u or more, or leave bsize out",
				 slot_bytes, MEMIF_SLOT_BYTES);
	return check_slot(builder, "bsize", slot_bytes, devargs->frame_bytes);
}

/* The driver refuses an argument that it does not know. */
static int
take_gso(struct builder *builder)
{
	bool by_default = builder->settings->port.vlan == 0 && gso_is_allowed();
	const char *value = given_text(builder, "gso", by_default ? "1" : "0");
	char *argument = strstr(builder->devargs->text, ",gso=");

	builder->devargs->gso = strcmp(value, "1") == 0;
	if (!builder->devargs->gso && strcmp(value, "0") != 0)
		return error_set(builder->error, -EINVAL, "port.device has gso=%s; write 0 or 1",
				 value);
	if (builder->devargs->gso && builder->settings->port.vlan != 0)
		return error_set(builder->error, -EINVAL,
				 "gso=1 writes no VLAN tags; leave port.vlan out, and give the "
				 "VLAN's own interface as iface");
	if (argument != NULL) {
		const char *rest = argument + strlen(",gso=") + strlen(value);

		memmove(argument, rest, strlen(rest) + 1);
	}
	return 0;
}

static int
complete_af_packet(struct builder *builder)
{
	const struct settings *settings = builder->settings;
	uint32_t needed = builder->devargs->frame_bytes + AF_PACKET_SLOT_OVERHEAD;
	uint32_t slot_bytes = default_number(builder, "framesz", roundup(needed, 2 * KIB));
	uint32_t block_bytes = slot_bytes;
	uint32_t blocks;

	if (check_slot(builder, "framesz", slot_bytes, needed) != 0 || take_gso(builder) != 0)
		return builder->error->code;
	if (builder->devargs->interface[0] == '\0')
		return error_set(builder->error, -EINVAL,
				 "port.device names no interface; write \"%s,iface=NAME\"",
				 builder->devargs->name);
	builder->devargs->frame_bytes = slot_bytes;
	/* A block is whole pages, and the driver assumes that no slot is followed by a gap. */
	while (block_bytes % (uint32_t)getpagesize() != 0)
		block_bytes += slot_bytes;
	block_bytes = default_number(builder, "blocksz", block_bytes);
	blocks = builder->devargs->gso ? 1 : AF_PACKET_RING_BYTES / MAX(block_bytes, slot_bytes);
	default_number(builder, "framecnt",
		       (uint64_t)MAX(blocks, 1) * MAX(block_bytes / slot_bytes, 1));
	default_number(builder, "qpairs",
		       settings->port.steering == STEERING_SINGLE ? 1 : settings->lcores.count);
	/* The interface's shaping and fair queueing apply to us too, and tcpdump sees our frames.
	 */
	default_number(builder, "qdisc_bypass", 0);
	return 0;
}

static int
complete(struct builder *builder)
{
	struct devargs *devargs = builder->devargs;
	const char *key = devargs->kind == DEVICE_TAP ? "remote" : "iface";
	const char *interface = given_text(builder, key, "");

	if (strlen(interface) >= sizeof(devargs->interface))
		return error_set(builder->error, -ENODEV,
				 "%s in port.device is too long for an interface's name; "
				 "`ip link` lists them",
				 interface);
	snprintf(devargs->interface, sizeof(devargs->interface), "%s", interface);
	if (devargs->kind == DEVICE_MEMIF)
		return complete_memif(builder);
	if (devargs->kind == DEVICE_AF_PACKET)
		return complete_af_packet(builder);
	return 0;
}

static void
classify(struct devargs *devargs)
{
	static const struct {
		const char *prefix;
		enum device_kind kind;
	} kinds[] = {
		{"net_memif", DEVICE_MEMIF},
		{"net_af_packet", DEVICE_AF_PACKET},
		{"eth_af_packet", DEVICE_AF_PACKET},
		{"net_tap", DEVICE_TAP},
		{"eth_tap", DEVICE_TAP},
		{"net_", DEVICE_OTHER_VIRTUAL},
		{"virtio_user", DEVICE_OTHER_VIRTUAL},
	};
	struct rte_pci_addr address;

	if (rte_pci_addr_parse(devargs->name, &address) == 0) {
		rte_pci_device_name(&address, devargs->name, sizeof(devargs->name));
		devargs->kind = DEVICE_PCI;
		return;
	}
	devargs->kind = DEVICE_OTHER_BUS;
	for (size_t i = 0; i < ARRAY_SIZE(kinds) && devargs->kind == DEVICE_OTHER_BUS; i++)
		if (strncmp(devargs->name, kinds[i].prefix, strlen(kinds[i].prefix)) == 0)
			devargs->kind = kinds[i].kind;
}

int
devargs_parse(const struct settings *settings, struct devargs *devargs, struct error *error)
{
	const char *device = settings->port.device;
	size_t name_bytes = strcspn(device, ",");
	const char *arguments = device + name_bytes;
	struct builder builder = {settings, devargs, NULL, error};
	int result;

	*devargs = (struct devargs){.frame_bytes = settings->port.mtu + FRAME_MAX_LINK_BYTES};
	if (device[0] == '\0')
		return 0;
	/* Half of the text is kept for the arguments that are added. */
	if (name_bytes < sizeof(devargs->name) && strlen(device) < sizeof(devargs->text) / 2)
		builder.given = rte_kvargs_parse(arguments + (arguments[0] == ','), NULL);
	if (builder.given == NULL)
		return error_set(error, -EINVAL,
				 "port.device \"%s\" is not a device; write a PCI address or a "
				 "virtual device's name, then any ,key=value arguments",
				 device);
	memcpy(devargs->name, device, name_bytes);
	classify(devargs);
	snprintf(devargs->text, sizeof(devargs->text), "%s%s", devargs->name, arguments);
	result = complete(&builder);
	rte_kvargs_free(builder.given);
	return result;
}
