/* SPDX-License-Identifier: Apache-2.0 */
#include "config/reader.h"
#include "ipc/messages.h"
#include "plan/layout.h"
#include "switchml/wire.h"
#include "util/util.h"

#include <limits.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/un.h>

#define MAX_SOCKET_PATH (sizeof(((struct sockaddr_un *)NULL)->sun_path) - sizeof(IPC_STATS_SUFFIX))
#define MAX_HEAP_MIB (16 << 20)

#define KEY(field, ...)                                                                            \
	{                                                                                          \
#field, offsetof(struct settings, field), sizeof(config_defaults.field),           \
			.type = __VA_ARGS__                                                        \
	}
#define RANGE(from, to) .low = (from), .high = (to)
#define RELOADS .reloads = true
#define NAMES(array, count) .names = (array), .high = (count)
#define LIST(count, most) .count_offset = offsetof(struct settings, count), .capacity = (most)

const struct key config_keys[] = {
	KEY(socket, VALUE_STRING, RANGE(1, MAX_SOCKET_PATH)),
	KEY(socket_group, VALUE_STRING, RANGE(0, 255)),
	KEY(host_name, VALUE_STRING, RANGE(0, NODE_NAME_BYTES - 1)),
	KEY(rack, VALUE_STRING, RANGE(0, NODE_NAME_BYTES - 1)),
	KEY(log_level, VALUE_NAME, RELOADS, NAMES(log_level_names, LEVEL_COUNT)),

	KEY(control.listen, VALUE_ADDRESS),
	KEY(control.port, VALUE_NUMBER, RANGE(1, UINT16_MAX)),
	KEY(control.advertise, VALUE_ADDRESS),
	KEY(control.key_file, VALUE_STRING, RANGE(0, PATH_MAX - 1)),
	KEY(control.seal, VALUE_BOOLEAN),
	KEY(control.peer_timeout_ms, VALUE_NUMBER, RANGE(1000, 3600000)),

	KEY(port.device, VALUE_STRING, RANGE(0, 1023)),
	KEY(port.kernel_interface, VALUE_STRING, RANGE(0, IF_NAMESIZE - 1)),
	KEY(port.address, VALUE_SUBNET),
	KEY(port.gateway, VALUE_IP),
	KEY(port.mtu, VALUE_NUMBER, RANGE(GROUP_MIN_MTU, GROUP_MAX_MTU)),
	KEY(port.vlan, VALUE_NUMBER, RANGE(0, 4094)),
	KEY(port.dscp, VALUE_NUMBER, RANGE(0, 63)),
	KEY(port.udp_port, VALUE_NUMBER, RANGE(0, UINT16_MAX + 1 - IPC_MAX_LANES)),
	KEY(port.speed_mbps, VALUE_NUMBER, RANGE(0, 10000000)),
	KEY(port.steering, VALUE_NAME, NAMES(steering_names, STEERING_COUNT)),
	KEY(port.packing, VALUE_CHOICE),

	KEY(lcores.count, VALUE_NUMBER, RANGE(1, DAEMON_MAX_LCORES)),
	KEY(lcores.cpus, VALUE_NUMBER, RANGE(0, 1023), LIST(lcores.cpu_count, DAEMON_MAX_LCORES)),
	KEY(lcores.shared, VALUE_BOOLEAN),
	KEY(lcores.spin_us, VALUE_NUMBER, RANGE(0, 60000000)),

	KEY(memory.hugepages, VALUE_CHOICE),
	KEY(memory.buffers_mib, VALUE_NUMBER, RANGE(8, 65536)),
	KEY(memory.window_kib, VALUE_NUMBER, RANGE(16, 1048576)),

	KEY(limits.heap_mib_per_client, VALUE_NUMBER, RELOADS, RANGE(1, MAX_HEAP_MIB)),
	KEY(limits.heap_mib_per_user, VALUE_NUMBER, RELOADS, RANGE(1, MAX_HEAP_MIB)),
	KEY(limits.connections_per_user, VALUE_NUMBER, RELOADS, RANGE(1, 1000000)),
	KEY(limits.groups_per_user, VALUE_NUMBER, RELOADS, RANGE(1, 1000000)),

	KEY(aggregator.serve, VALUE_BOOLEAN),
	KEY(aggregator.budget_mib, VALUE_NUMBER, RANGE(0, 1048576)),
	KEY(aggregator.use, VALUE_ENDPOINT, RELOADS, RANGE(1, 255),
	    LIST(aggregator.use_count, SETTINGS_MAX_AGGREGATORS)),

	KEY(switchml.controller, VALUE_ENDPOINT, RANGE(0, 255)),
	KEY(switchml.packet_elements, VALUE_NUMBER,
	    RANGE(SWITCHML_SMALL_ELEMENTS, SWITCHML_LARGE_ELEMENTS)),
	KEY(switchml.threads, VALUE_NUMBER, RANGE(1, IPC_MAX_LANES)),
	KEY(switchml.max_outstanding_packets, VALUE_NUMBER, RANGE(1, SWITCHML_SLOTS - 1)),
	KEY(switchml.worker_port, VALUE_NUMBER, RANGE(1, UINT16_MAX)),
	KEY(switchml.switch_port, VALUE_NUMBER,
	    RANGE(SWITCHML_FIRST_PORT, SWITCHML_FIRST_PORT + SWITCHML_PORTS - 1)),
	KEY(switchml.stock_workers, VALUE_NUMBER, RANGE(0, SWITCHML_MAX_WORKERS - 1)),

	KEY(metrics.listen, VALUE_IP),
	KEY(metrics.port, VALUE_NUMBER, RANGE(0, UINT16_MAX)),
	KEY(metrics.groups, VALUE_BOOLEAN, RELOADS),

	KEY(eal.args, VALUE_STRING, RANGE(1, PATH_MAX - 1),
	    LIST(eal.arg_count, SETTINGS_MAX_EAL_ARGS)),

	KEY(testing.loss_percent, VALUE_PERCENT),
};

const size_t config_key_count = ARRAY_SIZE(config_keys);

const char *const steering_names[STEERING_COUNT] = {
	"auto", "isolated", "rules", "reduced", "rss", "single",
};

const struct settings config_defaults = {
	.socket = IPC_DEFAULT_SOCKET,
	.socket_group = "",
	.host_name = "",
	.rack = "",
	.log_level = LEVEL_INFO,
	.control = {.port = CONTROL_PORT, .key_file = "", .peer_timeout_ms = 5000},
	.port = {.device = "", .kernel_interface = "", .mtu = 1500, .udp_port = 7740},
	.lcores = {.count = 1, .spin_us = 2000},
	.memory = {.hugepages = CHOICE_AUTO, .buffers_mib = 128, .window_kib = 1024},
	.limits = {.heap_mib_per_client = 131072,
		   .heap_mib_per_user = 1048576,
		   .connections_per_user = 512,
		   .groups_per_user = 16384},
	.switchml = {.controller = "",
		     .packet_elements = 256,
		     .threads = 1,
		     .max_outstanding_packets = 256,
		     .worker_port = 4000,
		     .switch_port = SWITCHML_FIRST_PORT},
	.metrics = {.listen = INADDR_LOOPBACK},
};
