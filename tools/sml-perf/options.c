/* SPDX-License-Identifier: Apache-2.0 */
#include "options.h"

#include "fatal.h"

#include <ctype.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define MAX_BYTES ((size_t)1 << 40)
#define MAX_ITERATIONS 100000000
#define MAX_CALLS_IN_FLIGHT 512

static const char help[] =
	"usage: sml-perf [COLLECTIVE] [OPTION...]\n"
	"\n"
	"Times a collective over a range of sizes and checks every result. Start it once\n"
	"for each rank, with torchrun, mpirun, srun or sml-local. Rank 0 prints the\n"
	"median time of a call. The exit status is 1 if any result is wrong.\n"
	"\n"
	"COLLECTIVE: all_reduce (default), reduce, reduce_scatter, broadcast, all_gather,\n"
	"  gather, scatter, alltoall, alltoallv (uneven splits), sendrecv (around a\n"
	"  ring), barrier\n"
	"\n"
	"As in nccl-tests:\n"
	"  -b, --minbytes SIZE     first size, with K, M or G for powers of 1024 (32M)\n"
	"  -e, --maxbytes SIZE     last size (32M)\n"
	"  -i, --stepbytes SIZE    added at each step (1M)\n"
	"  -f, --stepfactor N      multiply by N at each step instead\n"
	"  -d, --datatype TYPE     float (default), double, half, bfloat16, int8, uint8,\n"
	"                          int32, int64 or all; also f32, bf16, i8 and so on\n"
	"  -o, --op OP             sum (default), prod, max, min, avg, and, or, xor, all\n"
	"  -r, --root RANK         (0)\n"
	"  -n, --iters N           timed iterations (20)\n"
	"  -w, --warmup_iters N    iterations before those (5)\n"
	"  -m, --agg_iters N       calls in flight in each iteration (1)\n"
	"  -N, --run_cycles N      repeat everything N times; 0: until stopped (1)\n"
	"  -a, --average 0|1|2|3   an iteration's time is rank 0's, or the ranks' mean\n"
	"                          (default), minimum or maximum\n"
	"  -c, --check 0|1         give each call new data and check its result (1)\n"
	"  -T, --timeout SECONDS   for the join and for a stalled call\n"
	"  -g, --ngpus 1, -t, --nthreads 1, -z, --blocking N   accepted, with no effect\n"
	"\n"
	"Others:\n"
	"  --json                  an object a line, with percentiles\n"
	"  --wire exact|bf16|int8  how float sums travel ($SML_WIRE, else exact)\n"
	"  --memory heap|malloc    from sml_alloc (default), or ordinary memory\n"
	"  --device cpu|cuda       cuda: memory of GPU number $LOCAL_RANK\n"
	"  --placement out|in|both out of place, in place, or both (default)\n"
	"  --distribution NAME     of floats: whole (numbers; default), normal (like\n"
	"                          gradients), autocast (those, rounded to bf16) or\n"
	"                          random (bits, which cannot be packed)\n"
	"  --zeros PERCENT         of the data is zero, in the same runs on every rank\n"
	"  --zero-run SIZE         the length of such a run (64K)\n"
	"  -h, --help, --version\n";

enum {
	OPTION_JSON = UCHAR_MAX + 1,
	OPTION_WIRE,
	OPTION_MEMORY,
	OPTION_DEVICE,
	OPTION_PLACEMENT,
	OPTION_DISTRIBUTION,
	OPTION_ZEROS,
	OPTION_ZERO_RUN,
	OPTION_VERSION,
};

static const char short_options[] = "b:e:i:f:d:o:r:n:w:m:N:a:c:T:g:t:z:h";
static const struct option long_options[] = {
	{"minbytes", required_argument, NULL, 'b'},
	{"maxbytes", required_argument, NULL, 'e'},
	{"stepbytes", required_argument, NULL, 'i'},
	{"stepfactor", required_argument, NULL, 'f'},
	{"datatype", required_argument, NULL, 'd'},
	{"op", required_argument, NULL, 'o'},
	{"root", required_argument, NULL, 'r'},
	{"iters", required_argument, NULL, 'n'},
	{"warmup_iters", required_argument, NULL, 'w'},
	{"agg_iters", required_argument, NULL, 'm'},
	{"run_cycles", required_argument, NULL, 'N'},
	{"average", required_argument, NULL, 'a'},
	{"check", required_argument, NULL, 'c'},
	{"timeout", required_argument, NULL, 'T'},
	{"ngpus", required_argument, NULL, 'g'},
	{"nthreads", required_argument, NULL, 't'},
	{"blocking", required_argument, NULL, 'z'},
	{"help", no_argument, NULL, 'h'},
	{"json", no_argument, NULL, OPTION_JSON},
	{"wire", required_argument, NULL, OPTION_WIRE},
	{"memory", required_argument, NULL, OPTION_MEMORY},
	{"device", required_argument, NULL, OPTION_DEVICE},
	{"placement", required_argument, NULL, OPTION_PLACEMENT},
	{"distribution", required_argument, NULL, OPTION_DISTRIBUTION},
	{"zeros", required_argument, NULL, OPTION_ZEROS},
	{"zero-run", required_argument, NULL, OPTION_ZERO_RUN},
	{"version", no_argument, NULL, OPTION_VERSION},
	{0},
};

const char *const memory_kind_names[] = {"heap", "malloc", "cuda"};
const char *const distribution_names[] = {"whole", "normal", "autocast", "random"};
const char *const wire_names[] = {[SML_WIRE_EXACT] = "exact", "bf16", "int8"};

static _Noreturn void
refuse(int option, const char *text, const char *expected)
{
	const struct option *entry = long_options;

	while (entry->val != option)
		entry++;
	fatal(EXIT_USAGE, "--%s takes %s, not '%s'", entry->name, expected, text);
}

static size_t
parse_whole(int option, const char *text, size_t low, size_t high)
{
	char expected[80];
	char *end;
	unsigned long long value = strtoull(text, &end, 10);

	if (isdigit((unsigned char)*text) && *end == '\0' && value >= low && value <= high)
		return value;
	snprintf(expected, sizeof(expected), "a whole number from %zu to %zu", low, high);
	refuse(option, text, expected);
}

static size_t
parse_size(int option, const char *text, size_t low)
{
	static const char units[] = "KMG";
	char *end;
	double value = strtod(text, &end);
	const char *unit = *end != '\0' ? strchr(units, toupper((unsigned char)*end)) : NULL;

	if (unit != NULL) {
		value *= (double)(KIB << 10 * (unit - units));
		end += strcmp(end + 1, "iB") == 0 ? 2 : 1;
	}
	end += *end == 'B';
	if (!isdigit((unsigned char)*text) || *end != '\0' || value < (double)low ||
	    value > (double)MAX_BYTES)
		refuse(option, text, "a size like 4096, 64K, 1.5M or 2G, up to 1024G");
	return (size_t)value;
}

static double
parse_percent(int option, const char *text)
{
	char *end;
	double value = strtod(text, &end);

	if (!isdigit((unsigned char)*text) || *end != '\0' || value > 100)
		refuse(option, text, "a percentage from 0 to 100");
	return value / 100;
}

/* Returns the position of text in choices, which reads "a|b|c". */
static int
parse_choice(int option, const char *text, const char *choices)
{
	const char *choice = choices;

	for (int index = 0; *choice != '\0'; index++) {
		size_t length = strcspn(choice, "|");

		if (length == strlen(text) && strncmp(choice, text, length) == 0)
			return index;
		choice += length + (choice[length] == '|');
	}
	refuse(option, text, choices);
}

static const struct type *
parse_type(const char *text)
{
	for (const struct type *type = types; type->name != NULL; type++)
		if (strcmp(text, type->name) == 0 || strcmp(text, type->sml_name) == 0)
			return type;
	if (strcmp(text, "all") != 0)
		refuse('d', text,
		       "float, double, half, bfloat16, int8, uint8, int32, int64 or all");
	return NULL;
}

static const struct operation *
parse_operation(const char *text)
{
	for (const struct operation *operation = operations; operation->name != NULL; operation++)
		if (strcmp(text, operation->name) == 0)
			return operation;
	if (strcmp(text, "all") != 0)
		refuse('o', text, "sum, prod, max, min, avg, and, or, xor or all");
	return NULL;
}

/* all_reduce, all-reduce and allreduce are one name, as is nccl-tests' all_reduce_perf. */
static bool
names_collective(const char *text, const char *name)
{
	for (; *name != '\0'; name++, text++) {
		text += strspn(text, "_-");
		name += *name == '_';
		if (*text != *name)
			return false;
	}
	return *text == '\0' || strcmp(text, "_perf") == 0;
}

static const struct collective *
parse_collective(const char *text)
{
	for (const struct collective *entry = collectives; entry->name != NULL; entry++)
		if (names_collective(text, entry->name))
			return entry;
	fatal(EXIT_USAGE, "'%s' is not a collective; --help lists them", text);
}

static void
apply_nccl_option(struct options *options, int option, const char *text)
{
	switch (option) {
	case 'b':
		options->min_bytes = parse_size(option, text, 0);
		break;
	case 'e':
		options->max_bytes = parse_size(option, text, 0);
		break;
	case 'i':
		options->step_bytes = parse_size(option, text, 1);
		break;
	case 'f':
		options->step_factor = parse_whole(option, text, 1, MIB);
		break;
	case 'd':
		options->type = parse_type(text);
		break;
	case 'o':
		options->operation = parse_operation(text);
		break;
	case 'r':
		options->root = (int)parse_whole(option, text, 0, INT_MAX);
		break;
	case 'n':
		options->iterations = parse_whole(option, text, 1, MAX_ITERATIONS);
		break;
	case 'w':
		options->warmup_iterations = parse_whole(option, text, 0, MAX_ITERATIONS);
		break;
	case 'm':
		options->calls_in_flight = parse_whole(option, text, 1, MAX_CALLS_IN_FLIGHT);
		break;
	case 'N':
		options->cycles = parse_whole(option, text, 0, MAX_ITERATIONS);
		break;
	case 'a':
		options->average = parse_choice(option, text, "0|1|2|3");
		break;
	case 'c':
		options->check = parse_whole(option, text, 0, MAX_ITERATIONS) > 0;
		break;
	case 'T':
		options->timeout_ms = 1000 * (int)parse_whole(option, text, 1, INT_MAX / 1000);
		break;
	case 'g':
	case 't':
		if (strcmp(text, "1") != 0)
			refuse(option, text, "only 1, because each rank is a process of its own");
		break;
	case 'z':
		break;
	case 'h':
		fputs(help, stdout);
		exit(EXIT_SUCCESS);
	default:
		fatal(EXIT_USAGE, "--help lists the options"); /* getopt has named the mistake */
	}
}

static void
apply_option(struct options *options, int option, const char *text, bool *on_gpu)
{
	switch (option) {
	case OPTION_JSON:
		options->json = true;
		break;
	case OPTION_WIRE:
		options->wire_given = true;
		options->wire = SML_WIRE_EXACT + parse_choice(option, text, "exact|bf16|int8");
		break;
	case OPTION_MEMORY:
		options->memory = parse_choice(option, text, "heap|malloc");
		break;
	case OPTION_DEVICE:
		*on_gpu = parse_choice(option, text, "cpu|cuda");
		break;
	case OPTION_PLACEMENT:
		options->placement = parse_choice(option, text, "out|in|both");
		break;
	case OPTION_DISTRIBUTION:
		options->distribution = parse_choice(option, text, "whole|normal|autocast|random");
		break;
	case OPTION_ZEROS:
		options->zero_share = parse_percent(option, text);
		break;
	case OPTION_ZERO_RUN:
		options->zero_run_bytes = parse_size(option, text, sizeof(double));
		break;
	case OPTION_VERSION:
		printf("sml-perf %s\n", SML_VERSION);
		exit(EXIT_SUCCESS);
	default:
		apply_nccl_option(options, option, text);
	}
}

/*
 * If only one of the smallest and the largest size is given, the other's default moves to fit it.
 */
static void
settle_sizes(struct options *options)
{
	const size_t usual = 32 * MIB;

	if (options->min_bytes == SIZE_MAX)
		options->min_bytes = options->max_bytes < usual ? options->max_bytes : usual;
	if (options->max_bytes == SIZE_MAX)
		options->max_bytes = options->min_bytes > usual ? options->min_bytes : usual;
	if (options->min_bytes > options->max_bytes)
		fatal(EXIT_USAGE, "-b (%zu bytes) must not be above -e (%zu bytes)",
		      options->min_bytes, options->max_bytes);
	if (options->collective->source == SOURCE_NONE)
		options->min_bytes = options->max_bytes = 0;
}

static void
settle_combination(struct options *options)
{
	if (options->collective->source != SOURCE_REDUCTION)
		options->operation = operations;
	if (options->type != NULL && options->operation != NULL &&
	    !operation_suits(options->operation, options->type))
		fatal(EXIT_USAGE, "-o %s needs an integer type, such as -d int32",
		      options->operation->name);
	if (options->distribution == DISTRIBUTION_RANDOM && options->check &&
	    (options->fixed_point || options->wire == SML_WIRE_INT8) &&
	    options->collective->source == SOURCE_REDUCTION)
		fatal(EXIT_USAGE, "sums of random bits cannot be checked on the int8 wire or with "
				  "a switch; add -c 0");
	if (!options->collective->in_place) {
		if (options->placement == IN_PLACE)
			fatal(EXIT_USAGE, "%s cannot run in place", options->collective->name);
		options->placement = OUT_OF_PLACE;
	}
}

static enum sml_wire
wire_from_environment(void)
{
	const char *name = getenv("SML_WIRE");

	for (enum sml_wire wire = SML_WIRE_BF16; name != NULL && wire <= SML_WIRE_INT8; wire++)
		if (strcmp(name, wire_names[wire]) == 0)
			return wire;
	return SML_WIRE_EXACT;
}

void
options_parse(int argc, char **argv, struct options *options)
{
	const char *switchml = getenv("SML_SWITCHML");
	bool on_gpu = false;
	int option;

	*options = (struct options){
		.collective = collectives,
		.type = types,
		.operation = operations,
		.min_bytes = SIZE_MAX,
		.max_bytes = SIZE_MAX,
		.step_bytes = MIB,
		.step_factor = 1,
		.iterations = 20,
		.warmup_iterations = 5,
		.calls_in_flight = 1,
		.cycles = 1,
		.average = AVERAGE_MEAN,
		.placement = BOTH_PLACEMENTS,
		.zero_run_bytes = 64 * KIB,
		.check = true,
		.wire = wire_from_environment(),
		.fixed_point =
			switchml != NULL && *switchml != '\0' && strcmp(switchml, "off") != 0,
	};
	while ((option = getopt_long(argc, argv, short_options, long_options, NULL)) != -1)
		apply_option(options, option, optarg, &on_gpu);
	if (optind < argc)
		options->collective = parse_collective(argv[optind++]);
	if (optind < argc)
		fatal(EXIT_USAGE, "'%s' is one argument too many; give one collective",
		      argv[optind]);
	if (on_gpu)
		options->memory = MEMORY_CUDA;
	settle_sizes(options);
	settle_combination(options);
}
