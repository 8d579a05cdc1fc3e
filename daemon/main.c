/* SPDX-License-Identifier: Apache-2.0 */
/* smld: reads the configuration, brings the parts up in order, and takes them down again. */
#include "config.h"
#include "control/run.h"
#include "flow/eal.h"
#include "flow/port.h"
#include "lcore/workers.h"

#include <errno.h>
#include <getopt.h>
#include <malloc.h>
#include <signal.h>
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
	"  -c, --config FILE  default: " CONFIG_DEFAULT_PATH " if it exists\n"
	"      --check        only check the configuration\n"
	"      --version      print the version\n"
	"  -h, --help         print this text\n"
	"\n"
	"Exit status: 0 after SIGTERM or SIGINT, 1 on a failure, 2 for a bad configuration.\n";

static void
prepare_process(void)
{
	struct rlimit files;
	sigset_t stop_signals;

	signal(SIGPIPE, SIG_IGN);
	/* Threads inherit the mask. The control loop unblocks these once it can stop cleanly. */
	sigemptyset(&stop_signals);
	sigaddset(&stop_signals, SIGTERM);
	sigaddset(&stop_signals, SIGINT);
	sigprocmask(SIG_BLOCK, &stop_signals, NULL);
	/* A fixed threshold keeps the lanes' large, mostly unused tables out of resident memory. */
	mallopt(M_MMAP_THRESHOLD, LAZY_ALLOCATION_BYTES);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
}

static int
run_on_dpdk(const struct settings *settings, struct error *error)
{
	struct port *port = NULL;
	struct lcores lcores;
	int status;

	if (settings->port.device[0] != '\0' && port_open(settings, &port, error) != 0) {
		return error->code;
	}
	status = workers_start(settings, port, &lcores, error);
	if (status == 0) {
		status = control_run(settings, port, &lcores, error);
		workers_stop(&lcores);
	}
	if (port != NULL) {
		port_close(port);
	}
	return status;
}

static int
run(const struct settings *settings)
{
	struct error error;
	int status;

	log_set_level(settings->log_level);
	prepare_process();
	status = control_check_socket(settings, &error);
	if (status == 0) {
		status = eal_start(settings, &error);
	}
	if (status == 0) {
		status = run_on_dpdk(settings, &error);
		eal_stop();
	}
	if (status != 0) {
		log_error("%s", error.text);
	}
	return status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* NULL only if there is certainly no file: one out of reach may hold the cluster key. */
static const char *
default_config_path(void)
{
	struct stat status;

	return lstat(CONFIG_DEFAULT_PATH, &status) != 0 && errno == ENOENT ? NULL
									   : CONFIG_DEFAULT_PATH;
}

int
main(int argc, char **argv)
{
	static const struct option options[] = {
		{"config", required_argument, NULL, 'c'},
		{"check", no_argument, NULL, 'k'},
		{"version", no_argument, NULL, 'v'},
		{"help", no_argument, NULL, 'h'},
		{NULL, 0, NULL, 0},
	};
	const char *path = default_config_path();
	struct settings *settings;
	bool check_only = false;
	int option, status = EXIT_SUCCESS;

	while ((option = getopt_long(argc, argv, "c:h", options, NULL)) != -1) {
		if (option == 'c') {
			path = optarg;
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
	settings = settings_load(path, stderr);
	if (settings == NULL) {
		return EXIT_USAGE;
	}
	if (check_only) {
		printf("%s is valid.\n", path != NULL ? path : "The default configuration");
	} else {
		status = run(settings);
	}
	settings_free(settings);
	return status;
}
