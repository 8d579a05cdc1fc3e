/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/smlctl/host/instance.h"

#include "tools/smlctl/host/files.h"
#include "tools/smlctl/host/program.h"
#include "tools/smlctl/host/values.h"

#include <string.h>

#define MAX_NAME_BYTES 32
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-"

bool
instance_name_is_valid(const char *instance)
{
	size_t length = strlen(instance);

	return length <= MAX_NAME_BYTES && strspn(instance, NAME_CHARACTERS) == length;
}

int
instance_from_option(const struct invocation *invocation, const char **instance)
{
	*instance = option_text(invocation, "instance");
	if (*instance != NULL && !instance_name_is_valid(*instance)) {
		return fail(
			EXIT_USAGE,
			"--instance takes up to %d letters, digits, '_', '.' and '-', not '%s'.",
			MAX_NAME_BYTES, *instance);
	}
	return EXIT_OK;
}

json_t *
instance_list(const char *folder, const char *suffix)
{
	json_t *names = file_list(folder);
	json_t *instances = keep(json_array());
	const char *name;

	for (size_t i = 0; (name = text_at(names, i)) != NULL; i++) {
		int length = (int)strlen(name) - (int)strlen("smld@") - (int)strlen(suffix);
		const char *instance =
			length > 0 ? textf("%.*s", length, name + strlen("smld@")) : "";

		if (instance_name_is_valid(instance) &&
		    same(name, textf("%s%s", instance_unit(instance), suffix))) {
			json_array_append_new(instances, json_string(instance));
		}
	}
	return instances;
}

const char *
instance_unit(const char *instance)
{
	return instance[0] != '\0' ? textf("smld@%s", instance) : "smld";
}

const char *
instance_config_path(const char *instance)
{
	return textf(CONFIG_FOLDER "/%s.conf", instance_unit(instance));
}

const char *
instance_property(const char *instance, const char *property)
{
	const char *output = program_output(ARGV("systemctl", "show", "--value", "-p", property,
						 textf("%s.service", instance_unit(instance))));
	size_t length = output != NULL ? strlen(output) : 0;

	return length > 0 ? textf("%.*s", (int)length - 1, output) : ""; /* less its newline */
}
