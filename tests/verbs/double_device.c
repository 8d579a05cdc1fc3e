/* SPDX-License-Identifier: Apache-2.0 */
/* The double's devices, ports and tables. */
#include "double.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#undef ibv_query_port

struct double_device double_devices[DOUBLE_DEVICES];

void
double_require(bool condition, const char *rule)
{
	if (!condition) {
		fprintf(stderr, "verbs double: %s\n", rule);
		abort();
	}
}

void *
double_create(struct ibv_context *context, size_t bytes)
{
	double_of(context)->objects++;
	return calloc(1, bytes);
}

int
double_destroy(struct ibv_context *context, void *object)
{
	double_of(context)->objects--;
	free(object);
	return 0;
}

void
double_set_gid(struct double_device *device, uint32_t index, const char *address,
	       enum ibv_gid_type type)
{
	struct ibv_gid_entry *entry = &device->gids[index];
	char text[INET6_ADDRSTRLEN];

	*entry = (struct ibv_gid_entry){.gid_index = index, .port_num = 1, .gid_type = type};
	snprintf(text, sizeof(text), "%s%s",
		 strchr(address, ':') != NULL ? "" : "::ffff:", address);
	double_require(inet_pton(AF_INET6, text, &entry->gid) == 1, "a GID is an address");
}

void
double_add_roce(struct double_device *device, const char *name, const char *address)
{
	*device = (struct double_device){.device.transport_type = IBV_TRANSPORT_IB,
					 .port = {.state = IBV_PORT_ACTIVE,
						  .active_mtu = IBV_MTU_4096,
						  .max_msg_sz = 1U << 30,
						  .link_layer = IBV_LINK_LAYER_ETHERNET},
					 .pkeys = {0xffff},
					 .fabric = 1};
	snprintf(device->device.name, sizeof(device->device.name), "%s", name);
	snprintf(device->device.dev_name, sizeof(device->device.dev_name), "uverbs0");
	for (uint32_t i = 0; i < 4; i++)
		double_set_gid(device, i, i < 2 ? "fe80::1" : address,
			       i % 2 == 0 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2);
}

__attribute__((constructor)) static void
read_environment(void)
{
	const char *text = getenv("VERBS_DOUBLE");
	uint32_t fabric = text != NULL ? (uint32_t)strtoul(text, NULL, 10) : 0;
	struct ifaddrs *all = NULL;

	if (fabric != 0)
		getifaddrs(&all);
	for (const struct ifaddrs *entry = all; entry != NULL; entry = entry->ifa_next) {
		if (entry->ifa_addr == NULL || entry->ifa_addr->sa_family != AF_INET ||
		    (entry->ifa_flags & IFF_LOOPBACK))
			continue;
		double_add_roce(double_devices, "double0",
				inet_ntoa(((struct sockaddr_in *)entry->ifa_addr)->sin_addr));
		double_devices->fabric = fabric;
	}
	freeifaddrs(all);
}

struct ibv_device **
ibv_get_device_list(int *num_devices)
{
	struct ibv_device **list = (struct ibv_device **)calloc(DOUBLE_DEVICES + 1, sizeof(void *));

	for (int i = 0, count = 0; i < DOUBLE_DEVICES; i++)
		if (double_devices[i].device.name[0] != '\0')
			list[count++] = &double_devices[i].device;
	return list;
}

void
ibv_free_device_list(struct ibv_device **list)
{
	free((void *)list);
}

struct ibv_context *
ibv_open_device(struct ibv_device *device)
{
	struct ibv_context opened = {.device = device, .ops = double_data_path};

	errno = double_of(&opened)->open_errno;
	if (errno != 0)
		return NULL;
	opened.async_fd = eventfd(0, EFD_CLOEXEC);
	return memcpy(double_create(&opened, sizeof(opened)), &opened, sizeof(opened));
}

int
ibv_close_device(struct ibv_context *context)
{
	close(context->async_fd);
	return double_destroy(context, context);
}

int
ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	*device_attr = (struct ibv_device_attr){.phys_port_cnt = 1, .max_qp_wr = DOUBLE_MAX_WORK};
	return 0;
}

int
ibv_query_port(struct ibv_context *context, uint8_t port_num,
	       struct _compat_ibv_port_attr *port_attr)
{
	*(struct ibv_port_attr *)port_attr = double_of(context)->port;
	return port_num == 1 ? 0 : EINVAL;
}

ssize_t
_ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t max_entries,
		     uint32_t flags, size_t entry_size)
{
	const struct ibv_gid_entry *gids = double_of(context)->gids;
	ssize_t count = 0;

	double_require(max_entries * entry_size <= UINT16_MAX, "an ioctl's array has 16 bits");
	for (; count < DOUBLE_GIDS && gids[count].port_num != 0; count++)
		entries[count] = gids[count];
	return count;
}

int
ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	for (int i = 0; i < DOUBLE_PKEYS; i++)
		if (double_of(context)->pkeys[i] == ntohs(pkey))
			return i;
	return -1;
}

int
ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	bool has_event = double_of(context)->has_event;

	double_require(fcntl(context->async_fd, F_GETFL) & O_NONBLOCK, "this call would block");
	double_of(context)->has_event = false;
	*event = (struct ibv_async_event){.event_type = IBV_EVENT_GID_CHANGE};
	return has_event ? 0 : -1;
}

void
ibv_ack_async_event(struct ibv_async_event *event)
{
}
