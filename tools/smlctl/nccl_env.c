/* SPDX-License-Identifier: Apache-2.0 */
/* smlctl nccl-env: the variables that make NCCL load the plugin. */
#include "tools/smlctl/command.h"
#include "tools/smlctl/output.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PLUGIN "libnccl-net-sml.so"

/* False if the plugin is not beside this program, as when a package put it on the loader's path. */
static bool
find_plugin(char folder[PATH_MAX])
{
	static const char *const places[] = {"/lib", ""}; /* in a prefix, and in the wheel */
	char program[PATH_MAX], path[PATH_MAX + sizeof(PLUGIN)];
	const char *top;

	if (realpath("/proc/self/exe", program) == NULL) {
		return false;
	}
	top = dirname(dirname(program));
	for (size_t i = 0; i < sizeof(places) / sizeof(places[0]); i++) {
		snprintf(folder, PATH_MAX, "%s%s", top, places[i]);
		snprintf(path, sizeof(path), "%s/" PLUGIN, folder);
		if (access(path, R_OK) == 0) {
			return true;
		}
	}
	return false;
}

/* The shell must get the exact bytes, so this does not go through print_line(). */
static void
put(json_t *object, const char *name, const char *value)
{
	if (object != NULL) {
		json_object_set_new(object, name, json_text(value));
		return;
	}
	printf("export %s='", name);
	for (; *value != '\0'; value++) {
		fputs(*value == '\'' ? "'\\''" : (char[]){*value, '\0'}, stdout);
	}
	puts("'");
}

static void
put_default(json_t *object, const char *name, const char *value)
{
	const char *given = getenv(name);

	put(object, name, given != NULL && given[0] != '\0' ? given : value);
}

static int
run(const struct invocation *invocation)
{
	const char *others = getenv("LD_LIBRARY_PATH");
	json_t *object = invocation->json ? json_object() : NULL;
	bool has_others = others != NULL && others[0] != '\0';
	char folder[PATH_MAX], *search_path;

	if (find_plugin(folder)) {
		if (asprintf(&search_path, "%s%s%s", has_others ? others : "",
			     has_others ? ":" : "", folder) < 0) {
			json_decref(object);
			return fail(EXIT_FAILED, "out of memory.");
		}
		put(object, "LD_LIBRARY_PATH", search_path);
		free(search_path);
	}
	put(object, "NCCL_NET_PLUGIN", "sml");
	put(object, "NCCL_NET", "sml");
	put(object, "NCCL_COLLNET_ENABLE", "1");
	put(object, "NCCL_NET_PLUGIN_REF_COUNT", "1");
	put_default(object, "NCCL_MIN_NCHANNELS", "4");
	put_default(object, "NCCL_DEBUG", "WARN");
	if (object != NULL) {
		print_json(object);
		json_decref(object);
	}
	return EXIT_OK;
}

static const struct command nccl_env = {
	.name = "nccl-env",
	.summary = "Print the variables that send NCCL's or RCCL's traffic through sml",
	.description = "Before starting a job, run: eval \"$(smlctl nccl-env)\"",
	.run = run,
};

REGISTER_COMMAND(nccl_env)
