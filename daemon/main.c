/* SPDX-License-Identifier: Apache-2.0 */
/* smld: reads the configuration, brings the parts up in order, and takes them down again. */
#include "config/config.h"
#include "control/peer/listener.h"
#include "control/run.h"
#include "control/signals.h"
#include "flow/eal.h"
#include "flow/transports.h"
#include "ipc/messages.h"
#include "lcore/workers.h"
#include "private.h"

#include <errno.h>
#include <getopt.h>
#include <malloc.h>
#include <sml.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define EXIT_USAGE 2 /* also a bad configuration, which no restart will mend */
#define LAZY_ALLOCATION_BYTES (128 * 1024)

static const char usage[] =
	"Usage: smld [-c FILE] [--check]\n"
	"Runs this host's sml daemon in the foreground.\n"
	"\n"
	"  -c, --config FILE  default: " IPC_DEFAULT_CONFIG " if it exists\n"
	"      --check        only check the configuration\n"
	"      --version      print the version\n"
	"  -h, --help         print this text\n"
	"\n"
	"SIGHUP reloads the configuration.\n"
	"Exit status: 0 after SIGTERM or SIGINT, 1 on a failure, 2 for a bad configuration.\n";

static void
prepare_process(void)
{
	struct rlimit files;

	signals_block();
	/* A fixed threshold keeps the lanes' large, mostly unused tables out of resident memory. */
	mallopt(M_MMAP_THRESHOLD, LAZY_ALLOCATION_BYTES);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
}

static struct nic_config
describe_nic(const struct settings *settings, uint32_t index)
{
	struct nic_config nic = {.port = settings->ports[index],
				 .lcores = settings_port_lcores(settings, index).count,
				 .buffers_mib = settings->memory.buffers_mib,
				 .loss_percent = settings->testing.loss_percent};

	if (index == 0 && settings->switchml.controller[0] != '\0') {
		nic.switch_ports = (struct port_range){(uint16_t)settings->switchml.worker_port,
						       (uint16_t)settings->switchml.threads};
	}
	return nic;
}

/* Fails unless the port is optional. A transport's messages name the keys of the first section. */
static int
give_up_port(struct settings *settings, uint32_t index, struct error *error)
{
	struct port_settings *port = &settings->ports[index];

	if (!port->is_optional) {
		return port->section == 0 ? error->code
					  : error_set(error, error->code, "In section port%u: %s",
						      port->section, error->text);
	}
	if (error->code == -EINVAL) {
		return error_set(error, error->code, "With SML_RDMA: %s", error->text);
	}
	error_set(&settings->no_rdma, error->code, "%s.", error->text);
	log_warning("No RDMA: %s", settings->no_rdma.text);
	port->device = "";
	return 0;
}

static int
open_ports(struct settings *settings, struct lcores *lcores, struct error *error)
{
	static struct nic_claim claims[SETTINGS_MAX_PORTS]; /* held until the process ends */

	for (uint32_t i = 0; i < settings_port_count(settings); i++) {
		struct nic_config nic = describe_nic(settings, i);

		if (transport_claim(&nic, &claims[i], error) != 0 &&
		    give_up_port(settings, i, error) != 0) {
			return error->code;
		}
	}
	if (eal_start(settings, claims, settings_port_count(settings), error) != 0) {
		return error->code;
	}
	for (uint32_t i = 0; i < settings_port_count(settings); i++) {
		struct nic_config nic = describe_nic(settings, i);

		nic.numa_node = claims[i].numa_node;
		if (transport_open(&nic, &lcores->rails[i].transport, error) != 0) {
			return give_up_port(settings, i, error);
		}
		lcores->rails[i].lcores = settings_port_lcores(settings, i);
		lcores->rail_count++;
	}
	return 0;
}

static int
run(struct settings *settings, struct error *error)
{
	static struct lcores lcores;
	int status;

	log_set_level(settings->log_level);
	prepare_process();
	if (listener_check_unused(settings, error) != 0 ||
	    open_ports(settings, &lcores, error) != 0 ||
	    workers_start(settings, &lcores, error) != 0) {
		status = error->code;
	} else {
		status = control_run(settings, &lcores, error);
		workers_stop(&lcores);
	}
	for (uint32_t i = 0; i < lcores.rail_count; i++) {
		lcores.rails[i].transport->ops->close(lcores.rails[i].transport);
	}
	return status;
}

/* NULL only if there is certainly no file: one out of reach may hold the cluster key. */
static const char *
default_config_path(void)
{
	struct stat status;

	return lstat(IPC_DEFAULT_CONFIG, &status) != 0 && errno == ENOENT ? NULL
									  : IPC_DEFAULT_CONFIG;
}

int
main(int argc, char **argv)
{
	static const struct option options[] = {
		{"config", required_argument, NULL, 'c'},  {"check", no_argument, NULL, 'k'},
		{"private", required_argument, NULL, 'p'}, {"version", no_argument, NULL, 'v'},
		{"help", no_argument, NULL, 'h'},	   {NULL, 0, NULL, 0},
	};
	const char *path = default_config_path(), *private_address = NULL;
	struct settings *settings;
	struct error error;
	bool check_only = false;
	int option, status = EXIT_SUCCESS;

	while ((option = getopt_long(argc, argv, "c:h", options, NULL)) != -1) {
		if (option == 'c') {
			path = optarg;
		} else if (option == 'p') {
			private_address = optarg;
		} else if (option == 'k') {
			check_only = true;
		} else {
			fputs(option == 'v' ? "smld " SML_VERSION "\n" : usage,
			      option == '?' ? stderr : stdout);
			return option == '?' ? EXIT_USAGE : EXIT_SUCCESS;
		}
	}
	if (optind < argc) {
		fprintf(stderr, "smld: a configuration file is given with -c.\n%s", usage);
		return EXIT_USAGE;
	}
	settings = private_address != NULL ? private_start(private_address)
					   : settings_load(path, stderr);
	if (settings == NULL) {
		return EXIT_USAGE;
	}
	if (check_only) {
		printf("%s is valid.\n", path != NULL ? path : "The default configuration");
	} else if (run(settings, &error) != 0) {
		log_error("%s", error.text);
		status = EXIT_FAILURE;
	}
	settings_free(settings);
	return status;
}
