/* SPDX-License-Identifier: Apache-2.0 */
#include "config/reader.h"
#include "ipc/rings.h"
#include "switchml/wire.h"
#include "util/packet.h"
#include "util/util.h"

#include <netinet/in.h>
#include <string.h>

/* 0 if the file leaves the key out. */
static unsigned
line_of(const struct reader *reader, const char *path)
{
	const config_setting_t *value = config_lookup(reader->tree, path);

	return value != NULL ? config_setting_source_line(value) : 0;
}

/* Unless the condition holds, reports a problem that starts with the key, at the key's line. */
#define REQUIRE(condition, key, ...)                                                               \
	((condition) ? (void)0 : reader_complain(reader, line_of(reader, key), key " " __VA_ARGS__))

#define PORT_KEY_BYTES 32

static const char *
port_key(const struct port_settings *port, const char *key, char path[PORT_KEY_BYTES])
{
	snprintf(path, PORT_KEY_BYTES, "port%.0u.%s", port->section, key);
	return path;
}

/* The same for a key in the section of `port`. */
#define PORT_KEY(key) port_key(port, key, (char[PORT_KEY_BYTES]){0})
#define REQUIRE_OF_PORT(condition, key, format, ...)                                               \
	((condition) ? (void)0                                                                     \
		     : reader_complain(reader, line_of(reader, PORT_KEY(key)), "%s " format,       \
				       PORT_KEY(key), ##__VA_ARGS__))

#define NEEDS_NIC "needs a NIC; set port.device, or remove this key"

static void
check_addresses(struct reader *reader, const struct port_settings *port)
{
	uint32_t host_mask = (uint32_t)(UINT64_C(0xffffffff) >> port->address.prefix_bits);
	uint32_t ip = port->address.ip;
	uint32_t host = ip & host_mask;

	if (ip == 0) {
		REQUIRE_OF_PORT(port->device[0] == '\0', "device",
				"needs an address; add one such as address = \"10.0.0.1/24\";");
		return;
	}
	REQUIRE_OF_PORT(port->address.prefix_bits >= 31 || (host != 0 && host != host_mask),
			"address", "is its subnet's %s address; give this host's own",
			host == 0 ? "network" : "broadcast");
	/* Some clouds hand out a /32, whose gateway is on the link all the same. */
	REQUIRE_OF_PORT(
		port->gateway == 0 || host_mask == 0 || (port->gateway ^ ip) <= host_mask,
		"gateway",
		"is outside the subnet of port.address; give a router inside it, or correct the "
		"prefix length");
	REQUIRE_OF_PORT(port->gateway != ip, "gateway",
			"is the port's own address; give the router's, or remove this key");
}

#define KERNEL_DECIDES "has no effect with port.device = \"%s\", where the kernel "

/* For "udp" and "verbs". The MTU defaults to the device's, but "udp" inherits a given port.mtu. */
static void
check_kernel_port(struct reader *reader, struct port_settings *port)
{
	const char *kind = port_is_udp(port) ? UDP_DEVICE : VERBS_DEVICE;

	REQUIRE_OF_PORT(port->gateway == 0, "gateway", KERNEL_DECIDES "routes; remove this key",
			kind);
	REQUIRE_OF_PORT(port->vlan == 0, "vlan",
			KERNEL_DECIDES
			"writes tags; remove this key, and use the VLAN interface's address",
			kind);
	REQUIRE_OF_PORT(port->kernel_interface[0] == '\0', "kernel_interface",
			KERNEL_DECIDES "routes; remove this key", kind);
	REQUIRE_OF_PORT(port->steering == STEERING_AUTO, "steering",
			KERNEL_DECIDES "steers; remove this key", kind);
	REQUIRE(port->section != 0 || reader->settings->switchml.controller[0] == '\0',
		"switchml.controller",
		"needs a port that writes its own frames; set port.device to a NIC or to "
		"\"net_af_packet0,iface=NAME\"");
	if (line_of(reader, PORT_KEY("mtu")) == 0 &&
	    (port_is_verbs(port) || line_of(reader, "port.mtu") == 0)) {
		port->mtu = 0;
	}
}

/* DPDK knows a device by what stands before its arguments. An RDMA device is one of them. */
static bool
is_same_device(const struct port_settings *one, const struct port_settings *other)
{
	size_t bytes = strcspn(one->device, ",");

	if (port_is_verbs(one)) {
		return strcmp(one->device, other->device) == 0 &&
		       one->address.ip == other->address.ip;
	}
	return bytes == strcspn(other->device, ",") &&
	       strncasecmp(one->device, other->device, bytes) == 0;
}

static void
check_against_earlier(struct reader *reader, const struct port_settings *port,
		      const struct port_settings *earlier)
{
	bool are_udp = port_is_udp(port) && port_is_udp(earlier);

	REQUIRE_OF_PORT(are_udp || !is_same_device(port, earlier), "device",
			"names the same device as port%.0u.device; give each port its own",
			earlier->section);
	REQUIRE_OF_PORT(
		!are_udp || (port->address.ip != 0 && earlier->address.ip != 0), "device",
		"is \"udp\", like port%.0u.device; give both the address of their interface",
		earlier->section);
	REQUIRE_OF_PORT(port->address.ip == 0 || port->address.ip != earlier->address.ip, "address",
			"is also port%.0u.address; give each port its own", earlier->section);
}

static void
check_port(struct reader *reader, struct port_settings *port)
{
	const struct port_settings *first = &reader->settings->port;

	if (port != first && (port->device[0] == '\0' || first->device[0] == '\0')) {
		char name[PORT_KEY_BYTES];

		snprintf(name, sizeof(name), "port%u", port->section);
		reader_complain(reader, line_of(reader, name), "%s %s", name,
				port->device[0] == '\0'
					? "has no device; give it one, or remove the section"
					: "needs a first port; rename it to port");
		return;
	}
	if (port_is_udp(port) || port_is_verbs(port)) {
		check_kernel_port(reader, port);
	} else {
		REQUIRE_OF_PORT(
			port->udp_port != 0, "udp_port",
			"is 0, but only port.device = \"udp\" can choose free ports; give a port");
		check_addresses(reader, port);
	}
	for (const struct port_settings *earlier = first; earlier < port; earlier++) {
		check_against_earlier(reader, port, earlier);
	}
}

static void
check_lcores(struct reader *reader, struct settings *settings)
{
	const uint32_t *cpus = settings->lcores.cpus;
	uint32_t count = settings->lcores.cpu_count;
	uint32_t ports = MAX(settings_port_count(settings), 1);

	if (line_of(reader, "lcores.count") == 0 && count > 0) {
		settings->lcores.count = count;
	} else if (line_of(reader, "lcores.count") == 0 && settings->ports[1].section != 0) {
		settings->lcores.count = ports;
	}
	REQUIRE(settings->lcores.count <= ports * SETTINGS_MAX_LCORES || count > 0, "lcores.count",
		"is %u, but a port takes at most %d; write at most %u", settings->lcores.count,
		SETTINGS_MAX_LCORES, ports * SETTINGS_MAX_LCORES);
	REQUIRE(count <= ports * SETTINGS_MAX_LCORES, "lcores.cpus",
		"has %u entries, but a port takes at most %d; keep at most %u", count,
		SETTINGS_MAX_LCORES, ports * SETTINGS_MAX_LCORES);
	REQUIRE(count == 0 || settings->lcores.count == count, "lcores.count",
		"is %u but lcores.cpus lists %u; remove lcores.count", settings->lcores.count,
		count);
	for (uint32_t i = 0; i < count && !settings->lcores.shared; i++) {
		for (uint32_t earlier = 0; earlier < i && reader->problems == 0; earlier++) {
			REQUIRE(cpus[earlier] != cpus[i], "lcores.cpus",
				"lists CPU %u twice; give each lcore its own, or set lcores.shared "
				"= true",
				cpus[i]);
		}
	}
}

static void
check_switchml(struct reader *reader, struct settings *settings)
{
	uint32_t elements = settings->switchml.packet_elements;
	uint32_t packet_bytes = IP_UDP_HEADER_BYTES + switchml_payload_bytes(elements);
	uint32_t threads = settings->switchml.threads;
	uint32_t first = settings->switchml.worker_port;
	uint32_t last = first + threads - 1;
	uint32_t last_lane = settings->port.udp_port + IPC_MAX_LANES - 1;
	/* Rounded as stock SwitchML does, ties down, since every worker must use the same slots. */
	uint32_t window =
		(settings->switchml.max_outstanding_packets + (threads - 1) / 2) / threads;
	uint32_t widest = switchml_widest_window(threads);

	REQUIRE(elements == SWITCHML_SMALL_ELEMENTS || elements == SWITCHML_LARGE_ELEMENTS,
		"switchml.packet_elements",
		"cannot be %u; write 64 or 256, as the switch was compiled", elements);
	REQUIRE(last <= UINT16_MAX, "switchml.worker_port",
		"leaves no port for the last thread; write at most %u", UINT16_MAX + 1 - threads);
	REQUIRE(window > 0 && window <= widest, "switchml.max_outstanding_packets",
		"does not fit %u threads in the switch's %u slots; write a number from %u to %u",
		threads, SWITCHML_SLOTS, threads, widest * threads);
	settings->switchml.max_outstanding_packets = window * threads;
	if (settings->switchml.controller[0] == '\0') {
		return;
	}
	if (first <= last_lane && settings->port.udp_port <= last) {
		reader_complain(reader,
				MAX(line_of(reader, "switchml.worker_port"),
				    line_of(reader, "port.udp_port")),
				"UDP ports %u-%u of switchml.worker_port overlap %u-%u of "
				"port.udp_port; move one range",
				first, last, settings->port.udp_port, last_lane);
	}
	REQUIRE(settings->port.mtu == 0 || settings->port.mtu >= packet_bytes, "port.mtu",
		"is too small for switchml.packet_elements; write at least %u", packet_bytes);
}

void
combinations_check(struct reader *reader)
{
	struct settings *settings = reader->settings;
	const char *const *use = settings->aggregator.use;
	uint32_t metrics = settings->metrics.listen;
	const struct ip_address *control = &settings->control.listen;
	const char *listen = "";

	config_lookup_string(reader->tree, "control.listen", &listen);
	settings->control.ipv4_only = strcmp(listen, "0.0.0.0") == 0;
	check_lcores(reader, settings);
	if (settings->port.device[0] == '\0') {
		REQUIRE(settings->port.address.ip == 0, "port.address", NEEDS_NIC);
		REQUIRE(!settings->aggregator.serve, "aggregator.serve", NEEDS_NIC);
		REQUIRE(settings->aggregator.use_count == 0, "aggregator.use", NEEDS_NIC);
		REQUIRE(settings->switchml.controller[0] == '\0', "switchml.controller", NEEDS_NIC);
	}
	for (uint32_t i = 0; i < SETTINGS_MAX_PORTS && (i == 0 || settings->ports[i].section != 0);
	     i++) {
		check_port(reader, &settings->ports[i]);
	}
	REQUIRE(!settings->control.seal || settings->control.key_file[0] != '\0', "control.seal",
		"needs a key; set control.key_file, with the same key on every host");
	for (uint32_t i = 0; i < settings->aggregator.use_count; i++) {
		for (uint32_t earlier = 0; earlier < i; earlier++) {
			REQUIRE(strcmp(use[earlier], use[i]) != 0, "aggregator.use",
				"lists \"%s\" twice; keep one", use[i]);
		}
	}
	check_switchml(reader, settings);
	REQUIRE(settings->metrics.port == 0 || settings->metrics.port != settings->control.port ||
			(metrics != INADDR_ANY && address_is_set(control) &&
			 metrics != address_ipv4(control)),
		"metrics.port", "and control.port are both %u; change one", settings->metrics.port);
}
