/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/host/config.h"

#include "ipc/messages.h"
#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/instance.h"
#include "tools/smlctl/host/pci.h"
#include "tools/smlctl/host/values.h"

#include <libconfig.h>
#include <string.h>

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

json_t *
config_parse(const char *text, const char **problem)
{
	json_t *values = keep(json_object());
	config_t config;

	text += byte_order_mark_bytes(text);
	config_init(&config);
	/* libconfig 1.5 needs a last comment to end in a newline. */
	if (!config_read_string(&config, textf("%s\n", text))) {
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

	return config_number(values, "lcores.count", cpus > 0 ? (long)cpus : 1);
}

const char *
config_socket(const json_t *values)
{
	const char *socket = text_of(values, "socket");

	return socket[0] != '\0' ? socket : IPC_DEFAULT_SOCKET;
}

const char *
config_pci_address(const json_t *values)
{
	const char *device = text_of(values, "port.device");

	return pci_parse_address(textf("%.*s", (int)strcspn(device, ","), device));
}
