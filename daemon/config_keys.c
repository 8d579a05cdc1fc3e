/* SPDX-License-Identifier: Apache-2.0 */
/* Every key, with its limits and its default. A key is never removed or given another meaning. */
#include "config_reader.h"

#include "core/group.h"
#include "core/switchml_wire.h"
#include "core/util.h"
#include "ipc/messages.h"

#include <limits.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/un.h>

#define MAX_SOCKET_PATH (sizeof(((struct sockaddr_un *)NULL)->sun_path) - sizeof(IPC_STATS_SUFFIX))
#define MAX_HEAP_MIB (16 << 20)

#define KEY(field, value_type, ...)                                                                \
	{                                                                                          \
		.path = #field, .offset = offsetof(struct settings, field), .type = &(value_type), \
		__VA_ARGS__                                                                        \
	}
#define RANGE(from, to) .low = (from), .high = (to)
#define NAMES(array, count) .names = (array), .high = (count)
#define LIST(count, most) .count_offset = offsetof(struct settings, count), .capacity = (most)

const struct key config_keys[] = {
	KEY(socket, value_string, RANGE(1, MAX_SOCKET_PATH)),
	KEY(socket_group, value_string, RANGE(0, 255)),
	KEY(host_name, value_string, RANGE(0, NODE_NAME_BYTES - 1)),
	KEY(log_level, value_name, NAMES(log_level_names, LEVEL_COUNT)),

	KEY(control.listen, value_ip),
	KEY(control.port, value_number, RANGE(1, UINT16_MAX)),
	KEY(control.advertise, value_ip),
	KEY(control.key_file, value_string, RANGE(0, PATH_MAX - 1)),
	KEY(control.peer_timeout_ms, value_number, RANGE(1000, 3600000)),

	KEY(port.device, value_string, RANGE(0, 1023)),
	KEY(port.kernel_interface, value_string, RANGE(0, IF_NAMESIZE - 1)),
	KEY(port.address, value_subnet),
	KEY(port.gateway, value_ip),
	KEY(port.mtu, value_number, RANGE(GROUP_MIN_MTU, GROUP_MAX_MTU)),
	KEY(port.vlan, value_number, RANGE(0, 4094)),
	KEY(port.dscp, value_number, RANGE(0, 63)),
	KEY(port.udp_port, value_number, RANGE(1, UINT16_MAX + 1 - IPC_MAX_LANES)),
	KEY(port.speed_mbps, value_number, RANGE(0, 10000000)),
	KEY(port.steering, value_name, NAMES(steering_names, STEERING_COUNT)),

	KEY(lcores.count, value_number, RANGE(1, SETTINGS_MAX_LCORES)),
	KEY(lcores.cpus, value_number, RANGE(0, 1023), LIST(lcores.cpu_count, SETTINGS_MAX_LCORES)),
	KEY(lcores.shared, value_boolean),
	KEY(lcores.spin_us, value_number, RANGE(0, 60000000)),

	KEY(memory.hugepages, value_choice),
	KEY(memory.buffers_mib, value_number, RANGE(8, 65536)),
	KEY(memory.window_kib, value_number, RANGE(16, 1048576)),

	KEY(limits.heap_mib_per_client, value_number, RANGE(1, MAX_HEAP_MIB)),
	KEY(limits.heap_mib_per_user, value_number, RANGE(1, MAX_HEAP_MIB)),
	KEY(limits.connections_per_user, value_number, RANGE(1, 1000000)),
	KEY(limits.groups_per_user, value_number, RANGE(1, 1000000)),

	KEY(aggregator.serve, value_boolean),
	KEY(aggregator.budget_mib, value_number, RANGE(0, 1048576)),
	KEY(aggregator.use, value_endpoint, RANGE(1, 255),
	    LIST(aggregator.use_count, SETTINGS_MAX_AGGREGATORS)),

	KEY(switchml.controller, value_endpoint, RANGE(0, 255)),
	KEY(switchml.packet_elements, value_number,
	    RANGE(SWITCHML_SMALL_ELEMENTS, SWITCHML_LARGE_ELEMENTS)),
	KEY(switchml.threads, value_number, RANGE(1, IPC_MAX_LANES)),
	KEY(switchml.max_outstanding_packets, value_number, RANGE(1, SWITCHML_SLOTS - 1)),
	KEY(switchml.worker_port, value_number, RANGE(1, UINT16_MAX)),
	KEY(switchml.switch_port, value_number,
	    RANGE(SWITCHML_FIRST_PORT, SWITCHML_FIRST_PORT + SWITCHML_PORTS - 1)),
	KEY(switchml.stock_workers, value_number, RANGE(0, SWITCHML_MAX_WORKERS - 1)),

	KEY(metrics.listen, value_ip),
	KEY(metrics.port, value_number, RANGE(0, UINT16_MAX)),
	KEY(metrics.groups, value_boolean),

	KEY(eal.args, value_string, RANGE(1, PATH_MAX - 1),
	    LIST(eal.arg_count, SETTINGS_MAX_EAL_ARGS)),

	KEY(testing.loss_percent, value_percent),
};

const size_t config_key_count = ARRAY_SIZE(config_keys);

const struct settings config_defaults = {
	.socket = IPC_DEFAULT_SOCKET,
	.socket_group = "",
	.host_name = "",
	.log_level = LEVEL_INFO,
	.control = {.listen = INADDR_ANY, .port = 7730, .key_file = "", .peer_timeout_ms = 5000},
	.port = {.device = "", .kernel_interface = "", .mtu = 1500, .udp_port = 7740},
	.lcores = {.count = 1, .spin_us = 2000},
	.memory = {.hugepages = CHOICE_AUTO, .buffers_mib = 128, .window_kib = 1024},
	.limits = {.heap_mib_per_client = 131072,
		   .heap_mib_per_user = 1048576,
		   .connections_per_user = 512,
		   .groups_per_user = 4096},
	.switchml = {.controller = "",
		     .packet_elements = 256,
		     .threads = 1,
		     .max_outstanding_packets = 256,
		     .worker_port = 4000,
		     .switch_port = SWITCHML_FIRST_PORT},
	.metrics = {.listen = INADDR_LOOPBACK},
};
