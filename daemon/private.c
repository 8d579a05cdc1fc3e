/* SPDX-License-Identifier: Apache-2.0 */
#include "private.h"

#include "config/config.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define BUFFERS_MIB 24
#define SPIN_US 250 /* spans the gap between two calls in a row, and little else */

/* NULL if it is unset or empty. */
static const char *
environment(const char *variable)
{
	const char *value = getenv(variable);

	return value != NULL && value[0] != '\0' ? value : NULL;
}

/* A path from the environment, made absolute, since the daemon leaves its folder. NULL if unset. */
static char *
path_from(const char *variable, char path[PATH_MAX])
{
	const char *given = environment(variable);

	if (given == NULL) {
		return NULL;
	}
	if (realpath(given, path) == NULL) {
		fprintf(stderr, "%s is %s: %s.\n", variable, given, strerror(errno));
		exit(EXIT_FAILURE);
	}
	return path;
}

/* Without a path, stderr stays a pipe that the rank reads only if the daemon fails to start. */
static bool
open_log(const char *path)
{
	int fd;

	if (path == NULL) {
		return true;
	}
	fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	if (fd < 0) {
		fprintf(stderr, "SML_DAEMON_LOG is %s: %s.\n", path, strerror(errno));
		return false;
	}
	printf("see %s.\n", path);
	fflush(stdout);
	return dup2(fd, STDERR_FILENO) >= 0 && close(fd) == 0;
}

static bool
host_has_rdma(void)
{
	glob_t devices;
	bool any = glob("/sys/class/infiniband/*", 0, NULL, &devices) == 0;

	globfree(&devices);
	return any;
}

/* Beside the usual port, and unless the job's configuration has chosen others. */
static void
add_rdma_port(struct settings *settings)
{
	static char device[PATH_MAX];
	const char *given = environment("SML_RDMA");
	bool has_arguments = given != NULL && strcmp(given, "1") != 0;

	if (settings_port_count(settings) != 1 || !port_is_udp(&settings->port) ||
	    (given != NULL ? strcmp(given, "0") == 0 : !host_has_rdma())) {
		return;
	}
	snprintf(device, sizeof(device), VERBS_DEVICE "%s%s", has_arguments ? "," : "",
		 has_arguments ? given : "");
	settings->ports[1] = config_defaults.port;
	settings->ports[1].device = device;
	settings->ports[1].mtu = 0;
	settings->ports[1].dscp = settings->port.dscp;
	settings->ports[1].is_optional = true;
}

struct settings *
private_start(const char *address)
{
	static struct sockaddr_un name;
	static struct settings defaults;
	static char key_path[PATH_MAX], config_path[PATH_MAX];
	const char *key_file = path_from("SML_KEY_FILE", key_path);
	const char *config = path_from("SML_DAEMON_CONFIG", config_path);
	const char *seal = environment("SML_SEAL");
	const char *log_path = environment("SML_DAEMON_LOG");
	struct settings *settings;
	pid_t child;

	if (getsockname(STDIN_FILENO, (struct sockaddr *)&name, &(socklen_t){sizeof(name) - 1}) !=
	    0) {
		fputs("smld: --private is for the client library. Set SML_DAEMON=private "
		      "instead.\n",
		      stderr);
		return NULL;
	}
	closefrom(STDERR_FILENO + 1);
	unsetenv("NOTIFY_SOCKET");
	unsetenv("JOURNAL_STREAM");
	name.sun_path[0] = '@';
	defaults = config_defaults;
	defaults.is_private = true;
	defaults.log_level = log_path != NULL ? LEVEL_INFO : LEVEL_ERROR;
	defaults.control.port = 0;
	defaults.control.key_file = key_file != NULL ? key_file : "";
	defaults.control.seal = seal != NULL && strcmp(seal, "0") != 0;
	address_parse(address, &defaults.control.advertise);
	defaults.port.device = UDP_DEVICE;
	defaults.port.udp_port = 0;
	defaults.port.mtu = 0;
	defaults.lcores.shared = true;
	defaults.lcores.spin_us = SPIN_US;
	defaults.memory.buffers_mib = BUFFERS_MIB;
	defaults.socket = name.sun_path;
	settings = settings_load_over(&defaults, config, stderr);
	if (settings != NULL && settings->control.seal && settings->control.key_file[0] == '\0') {
		fputs("SML_SEAL needs a key; set SML_KEY_FILE, with the same key on every host.\n",
		      stderr);
		return NULL;
	}
	if (settings == NULL || !open_log(log_path) || chdir("/") != 0) {
		return NULL;
	}
	settings->socket = defaults.socket;
	add_rdma_port(settings);
	child = fork();
	if (child < 0) {
		perror("smld: fork");
	}
	if (child != 0) {
		_exit(child < 0);
	}
	return settings;
}
