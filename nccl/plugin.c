/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The tables that NCCL looks up, and their network devices, one for each of the daemon's rails.
 * They tell NCCL what the host can move. Whichever it picks, a connection uses them all.
 */
#include "nccl/collnet.h"
#include "nccl/comm.h"
#include "nccl/log.h"
#include "nccl/net.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#define NAME "sml"
#define UNKNOWN_SPEED_MBPS 10000 /* what NCCL assumes of a socket */
#define MAX_COMMS 65536

struct net_device {
	char name[sizeof(NAME) + 10];
	char *pci_path; /* tells NCCL which GPU is nearest; NULL for a port that is no PCI device */
	int speed_mbps;
};

/* NCCL calls init() under a lock, and keeps the names and paths. */
static struct net_device g_devices[IPC_MAX_LINKS];
static int g_device_count;

static void
describe(struct net_device *device, const struct ipc_link *link)
{
	char path[64];

	snprintf(device->name, sizeof(device->name), NAME "%.0u", (unsigned)(device - g_devices));
	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%04x:%02x:%02x.%x", link->domain,
		 link->bus, link->slot, link->function);
	if (link->is_pci && device->pci_path == NULL) {
		device->pci_path = realpath(path, NULL);
	}
	device->speed_mbps = link->speed_mbps != 0 ? (int)link->speed_mbps : UNKNOWN_SPEED_MBPS;
}

/* Some releases of NCCL crash if this fails, so without a daemon there are no devices instead. */
static enum nccl_result
init(nccl_logger logger)
{
	struct ipc_links links;

	g_logger = logger;
	g_device_count = 0;
	if (copy_configure() != 0 || session_open(&links) != 0) {
		LOG(NCCL_LOG_WARN, "NCCL cannot use sml. %s", sml_last_error());
		return NCCL_SUCCESS;
	}
	g_device_count = (int)MIN(MAX(links.count, 1), IPC_MAX_LINKS);
	for (int i = 0; i < g_device_count; i++) {
		describe(&g_devices[i], &links.all[i]);
	}
	LOG(NCCL_LOG_INFO, "Using sml %s, on %d rail%s.", sml_version(), g_device_count,
	    g_device_count > 1 ? "s" : "");
	return NCCL_SUCCESS;
}

static enum nccl_result
devices(int *count)
{
	*count = g_device_count;
	return NCCL_SUCCESS;
}

static enum nccl_result
get_properties_v8(int device, struct nccl_properties_v8 *found)
{
	if (device < 0 || device >= g_device_count) {
		return NCCL_INVALID_ARGUMENT;
	}
	*found = (struct nccl_properties_v8){
		.name = g_devices[device].name,
		.pci_path = g_devices[device].pci_path,
		.guid = (uint64_t)device, /* devices with the same would share one bandwidth */
		.pointers = NCCL_HOST_POINTERS,
		.speed_mbps = g_devices[device].speed_mbps,
		.max_comms = MAX_COMMS,
		.max_receives = 1};
	return NCCL_SUCCESS;
}

static enum nccl_result
get_properties_v6(int device, struct nccl_properties_v6 *found)
{
	struct nccl_properties_v8 newer = {0};
	enum nccl_result result = get_properties_v8(device, &newer);

	*found = (struct nccl_properties_v6){.name = newer.name,
					     .pci_path = newer.pci_path,
					     .guid = newer.guid,
					     .pointers = newer.pointers,
					     .speed_mbps = newer.speed_mbps,
					     .max_comms = newer.max_comms,
					     .max_receives = newer.max_receives};
	return result;
}

static enum nccl_result
register_v6(void *comm, void *data, int bytes, int type, void **region)
{
	return comm_register(comm, data, (size_t)bytes, type, region);
}

static enum nccl_result
connect_v8(int device, void *handle, void **comm, void **offload)
{
	return net_connect(device, handle, comm);
}

static enum nccl_result
accept_v8(void *listener, void **comm, void **offload)
{
	return net_accept(listener, comm);
}

#define EVERY_TABLE                                                                                \
	.name = NAME, .init = init, .devices = devices, .deregister_memory = comm_deregister,      \
	.test = comm_test

#define EVERY_NET                                                                                  \
	EVERY_TABLE, .listen = net_listen, .isend = net_isend, .irecv = net_irecv,                 \
		     .iflush = net_iflush, .close_send = comm_close, .close_receive = comm_close,  \
		     .close_listener = net_close_listener

#define EVERY_COLLNET                                                                              \
	EVERY_TABLE, .listen = collnet_listen, .connect = collnet_connect,                         \
		     .reduce_support = collnet_reduce_support, .iallreduce = collnet_iallreduce,   \
		     .iflush = collnet_iflush, .close = comm_close,                                \
		     .close_listener = collnet_close_listener

const struct nccl_net_v6 ncclNetPlugin_v6 = {
	EVERY_NET,
	.get_properties = get_properties_v6,
	.connect = net_connect,
	.accept = net_accept,
	.register_memory = register_v6,
};

const struct nccl_net_v8 ncclNetPlugin_v8 = {
	EVERY_NET,	     .get_properties = get_properties_v8, .connect = connect_v8,
	.accept = accept_v8, .register_memory = comm_register,
};

const struct nccl_collnet_v6 ncclCollNetPlugin_v6 = {
	EVERY_COLLNET,
	.get_properties = get_properties_v6,
	.register_memory = register_v6,
};

const struct nccl_collnet_v8 ncclCollNetPlugin_v8 = {
	EVERY_COLLNET,
	.get_properties = get_properties_v8,
	.register_memory = comm_register,
	.iallgather = collnet_iallgather,
	.ireducescatter = collnet_ireducescatter,
};
