/* SPDX-License-Identifier: Apache-2.0 */
/* Checks of RDMA, from sysfs alone, since libibverbs hides the devices that it cannot use. */
#include "tools/smlctl/doctor/rdma.h"

#include "tools/smlctl/doctor/host.h"
#include "tools/smlctl/doctor/nic.h"
#include "tools/smlctl/host/config.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/network.h"
#include "tools/smlctl/host/values.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define DEVICES "/sys/class/infiniband"
#define VERBS_FILES "/sys/class/infiniband_verbs"
#define PROVIDERS "/etc/libibverbs.d"
#define DEVICE_CLASS "char-infiniband_verbs"

enum { STATE_INIT = 2, STATE_ACTIVE = 4, NODE_IWARP = 4 }; /* as sysfs numbers them */

/* What the configuration asks of a port; NULL for anything. */
struct wish {
	const char *device, *port, *address;
};

struct rdma_port {
	const char *device, *number;
	long state;	       /* 0 for iWARP */
	long gbps;	       /* 0 unless it is active */
	const char *interface; /* NULL unless it is RoCE */
	bool has_gid;	       /* that crosses routers, or the wanted one */
};

static const char *
port_path(const struct rdma_port *port, const char *attribute)
{
	return textf(DEVICES "/%s/ports/%s/%s", port->device, port->number, attribute);
}

/* Such as the 4 of "4: ACTIVE". */
static long
leading_number(const char *path)
{
	const char *line = file_line(path);

	return line != NULL ? strtol(line, NULL, 10) : 0;
}

static bool
suits(const char *text, const char *wanted)
{
	struct in6_addr gid;
	char ipv4[INET_ADDRSTRLEN] = "";

	if (text == NULL || inet_pton(AF_INET6, text, &gid) != 1) {
		return false;
	}
	if (IN6_IS_ADDR_V4MAPPED(&gid)) {
		inet_ntop(AF_INET, &gid.s6_addr32[3], ipv4, sizeof(ipv4));
	}
	return wanted != NULL ? same(ipv4, wanted)
			      : !IN6_IS_ADDR_UNSPECIFIED(&gid) && !IN6_IS_ADDR_LINKLOCAL(&gid) &&
					fnmatch("169.254.*", ipv4, 0) != 0;
}

/* The files of an entry that is empty cannot be read. */
static void
read_gids(struct rdma_port *port, const char *wanted)
{
	json_t *indices = file_list(port_path(port, "gids"));
	const char *index;

	for (size_t i = 0; !port->has_gid && (index = text_at(indices, i)) != NULL; i++) {
		const char *interface =
			file_line(port_path(port, textf("gid_attrs/ndevs/%s", index)));

		port->has_gid = same(file_line(port_path(port, textf("gid_attrs/types/%s", index))),
				     "RoCE v2") &&
				suits(file_line(port_path(port, textf("gids/%s", index))), wanted);
		if (port->has_gid || port->interface == NULL) {
			port->interface = interface;
		}
	}
}

static struct rdma_port
read_port(const char *device, const char *number, const char *wanted)
{
	struct rdma_port port = {.device = device, .number = number};

	if (leading_number(textf(DEVICES "/%s/node_type", device)) != NODE_IWARP) {
		port.state = leading_number(port_path(&port, "state"));
	}
	if (port.state >= STATE_ACTIVE) {
		port.gbps = leading_number(port_path(&port, "rate"));
	}
	if (same(file_line(port_path(&port, "link_layer")), "Ethernet")) {
		read_gids(&port, wanted);
	} else {
		port.has_gid = wanted == NULL;
	}
	return port;
}

static bool
is_better(const struct rdma_port *one, const struct rdma_port *other, const struct wish *wish)
{
	if (wish->address != NULL && one->has_gid != other->has_gid) {
		return one->has_gid;
	}
	if (one->state != other->state) {
		return one->state > other->state;
	}
	return one->gbps != other->gbps ? one->gbps > other->gbps : one->has_gid > other->has_gid;
}

/* The one that the daemon would choose, or that comes closest. Its device is NULL without any. */
static struct rdma_port
choose_port(const struct wish *wish)
{
	json_t *devices = file_list(DEVICES);
	struct rdma_port best = {0};
	const char *device, *number;

	for (size_t i = 0; (device = text_at(devices, i)) != NULL; i++) {
		json_t *ports = wish->device == NULL || same(wish->device, device)
					? file_list(textf(DEVICES "/%s/ports", device))
					: NULL;

		for (size_t n = 0; (number = text_at(ports, n)) != NULL; n++) {
			struct rdma_port port = read_port(device, number, wish->address);

			if ((wish->port == NULL || same(wish->port, number)) &&
			    (best.device == NULL || is_better(&port, &best, wish))) {
				best = port;
			}
		}
	}
	return best;
}

static void
check_access(struct target *target, const char *device)
{
	json_t *files = file_list(VERBS_FILES);
	const char *name;

	for (size_t i = 0; (name = text_at(files, i)) != NULL; i++) {
		const char *path = textf("/dev/infiniband/%s", name);

		if (!same(file_line(textf(VERBS_FILES "/%s/ibdev", name)), device)) {
			continue;
		}
		if (file_exists("/dev/infiniband")) {
			check_device_file(
				target, path, DEVICE_CLASS,
				unit_setting_command(target, "DeviceAllow=" DEVICE_CLASS " rw"));
		} else {
			report_finding(
				target, "permissions",
				textf("%s is missing, as in a container that was not given it",
				      path),
				"docker run --device /dev/infiniband --ulimit memlock=-1 ...");
		}
		return;
	}
	report_finding(target, "driver", textf("%s has no Verbs device", device),
		       "sudo modprobe ib_uverbs");
}

static bool
has_sysctl(const char *interface, const char *name)
{
	return file_number(textf("/proc/sys/net/ipv4/conf/all/%s", name), 0) > 0 ||
	       file_number(textf("/proc/sys/net/ipv4/conf/%s/%s", interface, name), 0) > 0;
}

/* Linux answers ARP for any of its addresses on any port, so RDMA may reach the wrong one. */
static void
check_subnet(struct target *target, const char *interface)
{
	struct network network;
	const json_t *other;
	size_t i;

	if (!read_network_or_report(target, &network)) {
		return;
	}
	json_array_foreach (network.interfaces, i, other) {
		const char *name = text_of(other, "ifname");
		const char *address =
			interface_neighbour_address(network_interface(&network, interface), other);

		if (address != NULL && !same(name, interface) && !has_sysctl(name, "arp_ignore") &&
		    !has_sysctl(name, "arp_filter")) {
			report_finding(
				target, "subnet",
				textf("%s (%s) is in the subnet of %s, and may answer ARP for it",
				      name, address, interface),
				"sudo sysctl net.ipv4.conf.all.arp_ignore=1 "
				"net.ipv4.conf.all.arp_announce=2");
			return;
		}
	}
}

static void
check_link(struct target *target, const struct rdma_port *port, const struct wish *wish)
{
	const char *name = textf("Port %s of %s", port->number, port->device);

	if (port->state == 0) {
		report_finding(
			target, "driver",
			textf("%s runs iWARP, which has no unreliable datagrams", port->device),
			"sudo devlink dev param show  # then set enable_roce");
	} else if (port->state < STATE_INIT) {
		report_finding(target, "link", textf("%s is down", name),
			       "rdma link  # then check the cable and the switch's port");
	} else if (port->state < STATE_ACTIVE) {
		report_finding(
			target, "link", textf("%s waits for a subnet manager", name),
			"sudo systemctl start opensm  # on one host, or enable the switch's");
	} else if (!port->has_gid && wish->address != NULL) {
		report_finding(target, "gid",
			       textf("%s has no RoCE v2 GID for %s", name, wish->address),
			       edit_command(target, "correct the port's address, or remove it"));
	} else if (!port->has_gid) {
		report_finding(
			target, "gid",
			textf("%s has only link-local or RoCE v1 GIDs, which cross no router",
			      name),
			textf("sudo ip address add ADDRESS/BITS dev %s",
			      port->interface != NULL ? port->interface : "INTERFACE"));
	} else if (port->interface != NULL) {
		check_subnet(target, port->interface);
	}
}

static const char *
argument_of(const json_t *words, const char *prefix)
{
	const char *word;

	for (size_t i = 1; (word = text_at(words, i)) != NULL; i++) {
		if (strncmp(word, prefix, strlen(prefix)) == 0) {
			return word + strlen(prefix);
		}
	}
	return NULL;
}

static void
check_port(struct target *target, const char *section, const json_t *words)
{
	struct wish wish = {
		argument_of(words, "device="), argument_of(words, "port="),
		text_at(split(text_of(target->values, textf("%s.address", section)), "/"), 0)};
	struct rdma_port port = choose_port(&wish);

	if (port.device == NULL) {
		report_finding(target, "device",
			       textf("No RDMA port matches \"%s\"",
				     text_of(target->values, textf("%s.device", section))),
			       "rdma link  # if it lists none, load the card's driver, such as "
			       "mlx5_ib, irdma, bnxt_re or efa");
	} else {
		check_access(target, port.device);
		check_link(target, &port, &wish);
	}
}

void
check_rdma(struct target *target)
{
	bool has_rdma = false;
	const char *key;
	json_t *value;

	json_object_foreach (target->values, key, value) {
		json_t *words = split(json_string_value(value), ",");

		if (fnmatch("port*.device", key, 0) == 0 && same(text_at(words, 0), "verbs")) {
			check_port(target, text_at(split(key, "."), 0), words);
			has_rdma = true;
		}
	}
	if (!has_rdma) {
		return;
	}
	if (json_array_size(file_list(PROVIDERS)) == 0) {
		report_finding(target, "driver",
			       "libibverbs has no providers, so it finds no device",
			       "sudo apt-get install ibverbs-providers");
	}
	check_memlock(target, LIMIT_HARD,
		      config_number(target->values, "memory.buffers_mib", DEFAULT_BUFFERS_MIB) *
			      config_lcore_count(target->values));
}
