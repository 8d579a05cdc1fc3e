/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/nic.h"

#include "flow/sysfs.h"
#include "util/util.h"

#include <errno.h>
#include <inttypes.h>
#include <rte_kvargs.h>
#include <sys/socket.h>
#include <sys/un.h>

struct rte_kvargs *
nic_parse_device(const char *device, char name[NIC_NAME_BYTES], struct error *error)
{
	size_t name_bytes = strcspn(device, ",");
	struct rte_kvargs *arguments = NULL;

	/* Half of the room is kept for the arguments that a transport adds. */
	if (name_bytes < NIC_NAME_BYTES && strlen(device) < NIC_DEVARGS_BYTES / 2)
		arguments =
			rte_kvargs_parse(device + name_bytes + (device[name_bytes] == ','), NULL);
	if (arguments == NULL)
		error_set(error, -EINVAL,
			  "port.device \"%s\" is not a device; write a PCI address or a virtual "
			  "device's name, then any ,key=value arguments",
			  device);
	snprintf(name, NIC_NAME_BYTES, "%.*s", (int)name_bytes, device);
	return arguments;
}

const char *
nic_argument(const struct rte_kvargs *arguments, const char *key, const char *otherwise)
{
	const char *value = rte_kvargs_get(arguments, key);

	return value != NULL ? value : otherwise;
}

int
nic_interface_argument(const struct rte_kvargs *arguments, const char *key,
		       char interface[IFNAMSIZ], struct error *error)
{
	const char *name = nic_argument(arguments, key, "");

	if (snprintf(interface, IFNAMSIZ, "%s", name) < IFNAMSIZ)
		return 0;
	return error_set(
		error, -ENODEV,
		"%s in port.device is too long for an interface's name; `ip link` lists them",
		name);
}

/* A name that is too long is hashed, because cutting it short would make others match it. */
static struct sockaddr_un
lock_address(const char *what)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	char *name = address.sun_path + 1;
	size_t room = sizeof(address.sun_path) - 1;
	uint64_t hash = 0;

	for (const char *at = what; *at != '\0'; at++)
		hash = (hash + (uint8_t)*at) * HASH_MULTIPLIER;
	if (strlen("smld ") + strlen(what) < room)
		snprintf(name, room, "smld %s", what);
	else
		snprintf(name, room, "smld %" PRIx64, hash);
	return address;
}

/* An abstract socket is a lock that needs no file, dies with its holder and tells who that is. */
int
nic_claim(const char *what, const char *interface, struct nic_claim *claim, struct error *error)
{
	struct sockaddr_un address = lock_address(what);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct ucred holder = {0};
	socklen_t bytes = sizeof(holder);
	char who[32] = "";

	if (fd < 0)
		return error_set(error, -errno, "cannot make a socket: %s", strerror(errno));
	if (interface[0] != '\0' && if_nametoindex(interface) == 0)
		return error_set(
			error, -ENODEV,
			"there is no interface %s; correct port.device (`ip link` lists them)",
			interface);
	claim->numa_node = sysfs_interface_node(interface);
	if (bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 && listen(fd, 64) == 0)
		return 0;
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &holder, &bytes) == 0 && holder.pid > 0)
		snprintf(who, sizeof(who), " (pid %d)", holder.pid);
	return error_set(error, -EBUSY,
			 "%s is held by another smld%s; stop that one, or give each daemon its own "
			 "port.device and port.address",
			 what, who);
}
