/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/host/config.h"

#include "ipc/messages.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/pci.h"
#include "tools/smlctl/host/values.h"

#include <libconfig.h>
#include <string.h>
#include <sys/param.h>

static json_t *
scalar_value(const config_setting_t *setting)
{
	switch (config_setting_type(setting)) {
	case CONFIG_TYPE_STRING:
		return json_text(config_setting_get_string(setting));
	case CONFIG_TYPE_BOOL:
		return json_boolean(config_setting_get_bool(setting));
	case CONFIG_TYPE_INT:
	case CONFIG_TYPE_INT64:
		return json_integer(config_setting_get_int64(setting));
	default:
		return json_null();
	}
}

static void
add_value(json_t *values, const char *key, const config_setting_t *setting)
{
	bool is_list = config_setting_is_array(setting) || config_setting_is_list(setting);
	json_t *value = is_list ? json_array() : scalar_value(setting);

	for (int i = 0; is_list && i < config_setting_length(setting); i++) {
		json_array_append_new(value, scalar_value(config_setting_get_elem(setting, i)));
	}
	json_object_set_new(values, key, value);
}

/*
 * Returns a copy that libconfig reads as smld reads the original: lines end in LF, the last one
 * too, and byte order marks and no-break spaces between tokens are blanks.
 */
static const char *
normalize(const char *original)
{
	char *text = (char *)textf("%s\n", original);

	for (char *at = text; (at = strchr(at, '\r')) != NULL; at++) {
		*at = at[1] == '\n' ? ' ' : '\n';
	}
	for (char *at = text; *at != '\0'; at++) {
		if (*at == '#' || strncmp(at, "//", 2) == 0) {
			at = strchr(at, '\n');
		} else if (strncmp(at, "/*", 2) == 0 && strstr(at + 2, "*/") != NULL) {
			at = strstr(at + 2, "*/") + 1;
		} else if (*at == '"') {
			for (at++; *at != '"' && *at != '\n'; at++) {
				at += *at == '\\' && at[1] != '\n';
			}
		} else {
			memset(at, ' ',
			       strncmp(at, "\xc2\xa0", 2) == 0 ? 2 : byte_order_mark_bytes(at));
		}
	}
	return text;
}

json_t *
config_parse(const char *text, const char **problem)
{
	json_t *values = keep(json_object());
	config_t config;

	config_init(&config);
	if (!config_read_string(&config, normalize(text))) {
		*problem = textf("line %d: %s", config_error_line(&config),
				 config_error_text(&config));
		values = NULL;
	}
	for (int i = 0; values != NULL && i < config_setting_length(config.root); i++) {
		const config_setting_t *outer = config_setting_get_elem(config.root, i);

		add_value(values, outer->name, outer);
		for (int j = 0; config_setting_is_group(outer) && j < config_setting_length(outer);
		     j++) {
			const config_setting_t *inner = config_setting_get_elem(outer, j);

			add_value(values, textf("%s.%s", outer->name, inner->name), inner);
		}
	}
	config_destroy(&config);
	return values;
}

json_t *
config_values(const char *instance)
{
	const char *text = file_text(instance_config_path(instance));
	const char *problem;
	json_t *values = text != NULL ? config_parse(text, &problem) : NULL;

	return values != NULL ? values : keep(json_object());
}

long
config_number(const json_t *values, const char *key, long otherwise)
{
	return json_is_integer(json_object_get(values, key)) ? number_of(values, key) : otherwise;
}

long
config_lcore_count(const json_t *values)
{
	size_t cpus = json_array_size(json_object_get(values, "lcores.cpus"));
	int ports[MAX_PORTS];

	return config_number(values, "lcores.count",
			     cpus > 0 ? (long)cpus : MAX(config_ports(values, ports), 1));
}

const char *
config_socket(const json_t *values)
{
	const char *socket = text_of(values, "socket");

	return socket[0] != '\0' ? socket : IPC_DEFAULT_SOCKET;
}

static const char *
device_of(const json_t *values, int port)
{
	return text_of(values, textf("%s.device", config_port_section(port)));
}

static const char *
pci_address_of(const json_t *values, int port)
{
	const char *device = device_of(values, port);

	return pci_parse_address(textf("%.*s", (int)strcspn(device, ","), device));
}

const char *
config_pci_address(const json_t *values)
{
	return pci_address_of(values, 0);
}

static bool
is_kind(const json_t *values, int port, const char *kind)
{
	return same(text_at(split(device_of(values, port), ","), 0), kind);
}

bool
config_is_udp(const json_t *values)
{
	return is_kind(values, 0, "udp");
}

const char *
config_port_section(int port)
{
	return textf("port%.0d", port);
}

int
config_ports(const json_t *values, int ports[MAX_PORTS])
{
	int count = 0;

	for (int port = 0; port < MAX_PORTS; port++) {
		if (device_of(values, port)[0] != '\0') {
			ports[count++] = port;
		}
	}
	return count;
}

/* As the daemon deals them: once to its RDMA ports, and once to the others. */
static void
keep_lcores_of(json_t *view, const json_t *values, int port)
{
	const json_t *all = json_object_get(values, "lcores.cpus");
	long lcores = config_lcore_count(values), index = 0, ports = 1, each, first, count;
	json_t *cpus = json_array();

	for (int other = 0; other < MAX_PORTS; other++) {
		if (other != port && device_of(values, other)[0] != '\0' &&
		    is_kind(values, other, "verbs") == is_kind(values, port, "verbs")) {
			ports++;
			index += other < port;
		}
	}
	each = lcores / ports;
	first = each == 0 ? index * lcores / ports : index * each + MIN(index, lcores % ports);
	count = each == 0 ? 1 : each + (index < lcores % ports);
	for (long i = first; i < MIN(first + count, (long)json_array_size(all)); i++) {
		json_array_append(cpus, json_array_get(all, (size_t)i));
	}
	json_object_set_new(view, "lcores.cpus", cpus);
	json_object_set_new(view, "lcores.count", json_integer(count));
}

json_t *
config_of_port(const json_t *values, int port)
{
	const char *prefix = textf("%s.", config_port_section(port));
	json_t *inherited = split("port.mtu port.dscp port.udp_port", " ");
	json_t *view = keep(json_object()), *value;
	int ports[MAX_PORTS], count = config_ports(values, ports);
	const char *key;

	json_object_foreach ((json_t *)values, key, value) {
		if (strncmp(key, prefix, strlen(prefix)) == 0) {
			json_object_set(view, textf("port.%s", key + strlen(prefix)), value);
		} else if ((strncmp(key, "port", strlen("port")) != 0 ||
			    has_text(inherited, key)) &&
			   json_object_get(view, key) == NULL) {
			json_object_set(view, key, value);
		}
	}
	for (int i = 0; count > 1 && i < count; i++) {
		if (ports[i] == port) {
			keep_lcores_of(view, values, port);
		}
		/* One PCI device puts every port's buffers in hugepages. */
		if (pci_address_of(values, ports[i]) != NULL &&
		    !json_is_boolean(json_object_get(view, "memory.hugepages"))) {
			json_object_set_new(view, "memory.hugepages", json_true());
		}
	}
	return view;
}
