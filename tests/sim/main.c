/* SPDX-License-Identifier: Apache-2.0 */
/* Runs each seed in a process of its own, so that a crash or an endless loop names its seed too. */
#include "seed.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define CPU_SECONDS 300
#define USAGE                                                                                      \
	"Usage: sml-sim [-s FIRST_SEED] [-n SEEDS] [-H MAX_HOSTS] [-x] [-v]\n"                     \
	"  -x  stop at the first failure\n"                                                        \
	"  -v  print each seed's scenario and events\n"

struct options {
	uint64_t first_seed;
	uint64_t seeds;
	uint64_t max_hosts;
	bool stop_early;
	bool verbose;
};

static bool
parse_positive(const char *text, uint64_t *number)
{
	char *end;

	*number = strtoull(text, &end, 10);
	return *end == '\0' && *number > 0 && *number <= UINT32_MAX;
}

static bool
parse_options(int argc, char **argv, struct options *options)
{
	int option;

	while ((option = getopt(argc, argv, "s:n:H:xv")) != -1) {
		uint64_t *number = option == 's'   ? &options->first_seed
				   : option == 'n' ? &options->seeds
						   : &options->max_hosts;

		if (option == 'x' || option == 'v') {
			*(option == 'x' ? &options->stop_early : &options->verbose) = true;
		} else if (option == '?' || !parse_positive(optarg, number)) {
			return false;
		}
	}
	return optind == argc;
}

static bool
passes(const struct options *options, uint64_t seed, struct totals *totals)
{
	int status = -1;
	pid_t child;

	fflush(stdout);
	child = fork();
	if (child == 0) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
		setrlimit(RLIMIT_CPU, &(struct rlimit){CPU_SECONDS, CPU_SECONDS + 1});
		seed_run(seed, (uint32_t)options->max_hosts, options->verbose, totals);
		exit(EXIT_SUCCESS);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0) {
		perror("sml-sim");
	} else if (WIFSIGNALED(status)) {
		printf("  %s\n", strsignal(WTERMSIG(status)));
	}
	return status == 0;
}

int
main(int argc, char **argv)
{
	struct options options = {.first_seed = 1, .seeds = 1, .max_hosts = 256};
	struct totals *totals = mmap(NULL, sizeof(*totals), PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	uint64_t run = 0, failed = 0;

	if (!parse_options(argc, argv, &options)) {
		fputs(USAGE, stderr);
		return 2;
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (; run < options.seeds && (failed == 0 || !options.stop_early); run++) {
		uint64_t seed = options.first_seed + run;

		if (!passes(&options, seed, totals)) {
			printf("Seed %" PRIu64 " failed. To repeat it: %s -s %" PRIu64
			       " -H %" PRIu64 " -v\n\n",
			       seed, argv[0], seed, options.max_hosts);
			failed++;
		}
	}
	for (enum trouble trouble = 0; trouble < TROUBLE_COUNT; trouble++) {
		printf("%s%s %" PRIu64, trouble > 0 ? ", " : "", trouble_names[trouble],
		       totals->runs[trouble]);
	}
	printf("\nup to %" PRIu64 " hosts, %" PRIu64 " results checked, %" PRIu64
	       " packets, %" PRIu64 " errors judged\n",
	       totals->most_hosts, totals->results, totals->packets, totals->errors);
	printf("%" PRIu64 " passed, %" PRIu64 " failed\n", run - failed, failed);
	return failed > 0;
}
