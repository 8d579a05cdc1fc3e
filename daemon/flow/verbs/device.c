/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/verbs/device.h"

#include "flow/sysfs.h"
#include "util/alloc.h"
#include "util/util.h"

#include <ifaddrs.h>

#define MAX_GIDS 2000 /* the kernel's interface takes less than 64 KiB */

static bool
is_own_address(const struct ifaddrs *all, const struct ip_address *gid)
{
	for (const struct ifaddrs *entry = all; entry != NULL; entry = entry->ifa_next) {
		struct ip_address own = {0};

		if (entry->ifa_addr != NULL)
			own = address_of_socket(entry->ifa_addr);
		if (IN6_ARE_ADDR_EQUAL(&own.in6, &gid->in6))
			return true;
	}
	return false;
}

/*
 * RoCE v1 and link-local addresses do not cross routers. A container sees the GIDs of the host and
 * of other containers too, so the index of the right one differs from place to place.
 */
static uint32_t
rank_gid(const struct ibv_gid_entry *entry, const struct ip_address *gid, const struct ifaddrs *all)
{
	uint32_t ipv4 = address_ipv4(gid);
	bool is_link_local = IN6_IS_ADDR_LINKLOCAL(&gid->in6) || ipv4 >> 16 == (169 << 8 | 254);

	if (entry->gid_type == IBV_GID_TYPE_IB)
		return 16;
	return 1 + 8 * (entry->gid_type == IBV_GID_TYPE_ROCE_V2) + 4 * !is_link_local +
	       2 * is_own_address(all, gid) + (ipv4 != 0);
}

/* Leaves gid_rank 0 if there is none. */
static void
choose_gid(struct ibv_context *context, uint8_t port, const struct ip_address *wanted,
	   struct rdma_link *link)
{
	struct ibv_gid_entry *table = must_alloc(MAX_GIDS, sizeof(*table));
	ssize_t count = ibv.query_gid_table(context, table, MAX_GIDS, 0, sizeof(*table));
	struct ifaddrs *all = NULL;

	getifaddrs(&all);
	for (const struct ibv_gid_entry *entry = table; entry - table < count; entry++) {
		struct ip_address gid;
		uint32_t rank;

		memcpy(&gid, &entry->gid, sizeof(gid));
		rank = rank_gid(entry, &gid, all);
		if (entry->port_num != port || rank <= link->gid_rank || !address_is_set(&gid) ||
		    (address_is_set(wanted) && !IN6_ARE_ADDR_EQUAL(&wanted->in6, &gid.in6)))
			continue;
		link->gid_rank = rank;
		link->gid_index = entry->gid_index;
		link->endpoint.gid = gid;
		link->endpoint.fabric = entry->gid_type == IBV_GID_TYPE_IB	  ? RDMA_INFINIBAND
					: entry->gid_type == IBV_GID_TYPE_ROCE_V1 ? RDMA_ROCE_V1
										  : RDMA_ROCE_V2;
	}
	freeifaddrs(all);
	free(table);
}

int
rdma_link_read(struct ibv_context *context, uint8_t port, const struct verbs_options *options,
	       struct rdma_link *link, struct error *error)
{
	const struct ibv_device *device = context->device;
	int gbps = sysfs_number("%s/ports/%u/rate", device->ibdev_path, port);
	struct ibv_port_attr state = {0};
	int code = ibv.query_port(context, port, (struct _compat_ibv_port_attr *)&state);

	if (code != 0)
		return library_explain(device, "read a port's state", code, error);
	if (state.state < IBV_PORT_ACTIVE)
		return error_set(
			error, -ENETDOWN, "port %u of RDMA device %s is %s", port, device->name,
			state.state > IBV_PORT_DOWN ? "not active; check that a subnet manager runs"
						    : "down; check the cable and the switch port");
	*link = (struct rdma_link){.endpoint.lid = state.lid,
				   .message_bytes = 128U << state.active_mtu,
				   .speed_mbps = (uint32_t)MAX(gbps, 0) * 1000};
	choose_gid(context, port, &options->gid, link);
	if (link->gid_rank == 0)
		return error_set(error, -EADDRNOTAVAIL, "port %u of RDMA device %s has no GID%s",
				 port, device->name,
				 address_is_set(&options->gid)
					 ? " for port.address; give its interface's, or leave "
					   "port.address out"
					 : "; give its network interface an IP address");
	/* Only EFA has no link layer. Its datagrams are larger than active_mtu can say. */
	if (state.link_layer == IBV_LINK_LAYER_UNSPECIFIED) {
		link->endpoint.fabric = RDMA_EFA;
		link->message_bytes = state.max_msg_sz;
	}
	return 0;
}

static bool
is_better(const struct rdma_device *one, const struct rdma_device *other)
{
	if (other->context == NULL)
		return true;
	if (one->link.speed_mbps != other->link.speed_mbps)
		return one->link.speed_mbps > other->link.speed_mbps;
	if (one->link.gid_rank != other->link.gid_rank)
		return one->link.gid_rank > other->link.gid_rank;
	return strverscmp(one->context->device->name, other->context->device->name) < 0;
}

/* Replaces *best if the device has a better port. The error tells why a port is of no use. */
static void
consider(struct ibv_device *device, const struct verbs_options *options, struct rdma_device *best,
	 struct error *error)
{
	struct rdma_device candidate = {
		.numa_node = sysfs_number("%s/device/numa_node", device->ibdev_path)};
	struct ibv_device_attr limits = {0};

	if (device->transport_type != IBV_TRANSPORT_IB &&
	    device->transport_type != IBV_TRANSPORT_UNSPECIFIED) {
		error_set(error, -EPROTONOSUPPORT,
			  "RDMA device %s is iWARP or usNIC, which have no unreliable datagrams; "
			  "switch it to RoCE",
			  device->name);
		return;
	}
	candidate.context = ibv.open_device(device);
	if (candidate.context == NULL) {
		library_explain(device, "open it", errno, error);
		return;
	}
	ibv.query_device(candidate.context, &limits);
	if (options->port > limits.phys_port_cnt)
		error_set(error, -ENODEV, "RDMA device %s has no port %u; `ibv_devinfo` lists them",
			  device->name, options->port);
	for (uint32_t port = 1; port <= limits.phys_port_cnt; port++) {
		candidate.port = (uint8_t)port;
		if ((options->port != 0 && port != options->port) ||
		    rdma_link_read(candidate.context, candidate.port, options, &candidate.link,
				   error) != 0 ||
		    !is_better(&candidate, best))
			continue;
		if (best->context != NULL && best->context != candidate.context)
			ibv.close_device(best->context);
		*best = candidate;
	}
	if (best->context != candidate.context)
		ibv.close_device(candidate.context);
}

int
rdma_device_open(const struct verbs_options *options, struct rdma_device *device,
		 struct error *error)
{
	struct ibv_device **list;

	*device = (struct rdma_device){0};
	if (library_load(error) != 0)
		return error->code;
	list = ibv.get_device_list(NULL);
	error_set(error, -ENODEV,
		  "libibverbs finds no RDMA device%s%s; `smlctl doctor --rdma` looks for the cause",
		  options->device[0] != '\0' ? " named " : "", options->device);
	if (list == NULL)
		return error->code;
	for (struct ibv_device **entry = list; *entry != NULL; entry++)
		if (options->device[0] == '\0' || strcmp(options->device, (*entry)->name) == 0)
			consider(*entry, options, device, error);
	ibv.free_device_list(list);
	return device->context != NULL ? 0 : error->code;
}
