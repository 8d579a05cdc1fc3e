/* SPDX-License-Identifier: Apache-2.0 */
/* Values that are possible alone but not together. */
#include "config_reader.h"

#include "core/packet.h"
#include "core/switchml_wire.h"
#include "ipc/rings.h"

#include <netinet/in.h>
#include <string.h>

/* 0 if the file leaves the key out. */
static unsigned
line_of(const struct reader *reader, const char *path)
{
	const config_setting_t *value = config_lookup(reader->tree, path);

	return value != NULL ? config_setting_source_line(value) : 0;
}

static unsigned
line_of_either(const struct reader *reader, const char *path, const char *fallback)
{
	return line_of(reader, line_of(reader, path) != 0 ? path : fallback);
}

static void
require_device(struct reader *reader, const char *path, bool used)
{
	if (used && reader->settings->port.device[0] == '\0') {
		reader_complain(reader, line_of(reader, path),
				"%s needs a NIC; set port.device, or remove this key", path);
	}
}

static void
check_addresses(struct reader *reader)
{
	const struct subnet_address *address = &reader->settings->port.address;
	uint32_t gateway = reader->settings->port.gateway;
	uint32_t host_mask = (uint32_t)(UINT64_C(0xffffffff) >> address->prefix_bits);
	uint32_t host = address->ip & host_mask;

	if (address->ip == 0) {
		if (reader->settings->port.device[0] != '\0') {
			reader_complain(reader, line_of(reader, "port.device"),
					"port.device needs an address; add one such as address = "
					"\"10.0.0.1/24\";");
		}
		return;
	}
	if (address->prefix_bits < 31 && (host == 0 || host == host_mask)) {
		reader_complain(reader, line_of(reader, "port.address"),
				"port.address is its subnet's %s address; give this host's own",
				host == 0 ? "network" : "broadcast");
	}
	/* Some clouds hand out a /32, whose gateway is on the link all the same. */
	if (gateway != 0 && address->prefix_bits < 32 && (gateway ^ address->ip) > host_mask) {
		reader_complain(reader, line_of(reader, "port.gateway"),
				"port.gateway is outside the subnet of port.address; give a router "
				"inside it, or correct the prefix length");
	} else if (gateway == address->ip) {
		reader_complain(reader, line_of(reader, "port.gateway"),
				"port.gateway is the port's own address; give the router's, or "
				"remove this key");
	}
}

static void
check_lcores(struct reader *reader)
{
	struct settings *settings = reader->settings;
	uint32_t cpus = settings->lcores.cpu_count;

	if (cpus > 0 && line_of(reader, "lcores.count") == 0) {
		settings->lcores.count = cpus;
	}
	if (cpus > 0 && settings->lcores.count != cpus) {
		reader_complain(reader, line_of(reader, "lcores.count"),
				"lcores.count is %u but lcores.cpus lists %u; remove lcores.count",
				settings->lcores.count, cpus);
	}
	for (uint32_t i = 0; i < cpus && !settings->lcores.shared; i++) {
		for (uint32_t earlier = 0; earlier < i; earlier++) {
			if (settings->lcores.cpus[earlier] == settings->lcores.cpus[i]) {
				reader_complain(
					reader, line_of(reader, "lcores.cpus"),
					"lcores.cpus lists CPU %u twice; give each lcore its "
					"own, or set lcores.shared = true",
					settings->lcores.cpus[i]);
				return;
			}
		}
	}
}

static void
check_aggregators(struct reader *reader)
{
	const char *const *use = reader->settings->aggregator.use;

	for (uint32_t i = 0; i < reader->settings->aggregator.use_count; i++) {
		for (uint32_t earlier = 0; earlier < i; earlier++) {
			if (strcmp(use[earlier], use[i]) == 0) {
				reader_complain(reader, line_of(reader, "aggregator.use"),
						"aggregator.use lists \"%s\" twice; keep one",
						use[i]);
				return;
			}
		}
	}
}

static void
check_switchml_slots(struct reader *reader)
{
	struct settings *settings = reader->settings;
	uint32_t threads = settings->switchml.threads;
	/* Rounded as stock SwitchML does, ties down, since every worker must use the same slots. */
	uint32_t window =
		(settings->switchml.max_outstanding_packets + (threads - 1) / 2) / threads;
	uint32_t widest = switchml_widest_window(threads);

	if (window == 0 || window > widest) {
		reader_complain(reader, line_of(reader, "switchml.max_outstanding_packets"),
				"switchml.max_outstanding_packets does not fit %u threads in the "
				"switch's %u slots; write a number from %u to %u",
				threads, SWITCHML_SLOTS, threads, widest * threads);
	}
	settings->switchml.max_outstanding_packets = window * threads;
}

static void
check_switchml(struct reader *reader)
{
	const struct settings *settings = reader->settings;
	uint32_t elements = settings->switchml.packet_elements;
	uint32_t packet_bytes = IP_UDP_HEADER_BYTES + switchml_payload_bytes(elements);
	uint32_t first = settings->switchml.worker_port;
	uint32_t last = first + settings->switchml.threads - 1;
	uint32_t last_lane = settings->port.udp_port + IPC_MAX_LANES - 1;

	if (elements != SWITCHML_SMALL_ELEMENTS && elements != SWITCHML_LARGE_ELEMENTS) {
		reader_complain(reader, line_of(reader, "switchml.packet_elements"),
				"switchml.packet_elements cannot be %u; write 64 or 256, as the "
				"switch was compiled",
				elements);
	}
	if (last > UINT16_MAX) {
		reader_complain(reader, line_of(reader, "switchml.worker_port"),
				"switchml.worker_port leaves no port for the last thread; write at "
				"most %u",
				first - (last - UINT16_MAX));
	}
	check_switchml_slots(reader);
	if (settings->switchml.controller[0] == '\0') {
		return;
	}
	if (first <= last_lane && settings->port.udp_port <= last) {
		reader_complain(reader,
				line_of_either(reader, "switchml.worker_port", "port.udp_port"),
				"UDP ports %u-%u of switchml.worker_port overlap %u-%u of "
				"port.udp_port; move one range",
				first, last, settings->port.udp_port, last_lane);
	}
	if (settings->port.mtu < packet_bytes) {
		reader_complain(
			reader, line_of(reader, "port.mtu"),
			"port.mtu is too small for switchml.packet_elements; write at least %u",
			packet_bytes);
	}
}

static void
check_listeners(struct reader *reader)
{
	const struct settings *settings = reader->settings;

	if (settings->metrics.port == settings->control.port &&
	    (settings->metrics.listen == settings->control.listen ||
	     settings->metrics.listen == INADDR_ANY || settings->control.listen == INADDR_ANY)) {
		reader_complain(reader, line_of(reader, "metrics.port"),
				"metrics.port and control.port are both %u; change one",
				settings->metrics.port);
	}
}

void
reader_check_combinations(struct reader *reader)
{
	const struct settings *settings = reader->settings;

	require_device(reader, "port.address", settings->port.address.ip != 0);
	require_device(reader, "aggregator.serve", settings->aggregator.serve);
	require_device(reader, "aggregator.use", settings->aggregator.use_count > 0);
	require_device(reader, "switchml.controller", settings->switchml.controller[0] != '\0');
	check_addresses(reader);
	check_lcores(reader);
	check_aggregators(reader);
	check_switchml(reader);
	check_listeners(reader);
}
