/* SPDX-License-Identifier: Apache-2.0 */
/* Finds the command, parses its command line and prints the help. */
#include "ipc/messages.h"
#include "tools/smlctl/command.h"
#include "tools/smlctl/output.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
#include <locale.h>
#include <signal.h>
#include <sml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_COMMANDS 32
#define FIRST_LONG_CODE 256 /* getopt's code for option 0, above every letter */

enum { COMMON_JSON, COMMON_SOCKET, COMMON_HELP, COMMON_COUNT };

#define MAX_OPTIONS (COMMON_COUNT + COMMAND_MAX_OPTIONS)

static const struct command_option common_options[COMMON_COUNT] = {
	{"json", NULL, "print JSON, one object a line", 0},
	{"socket", "PATH", "the daemon ($SML_SOCKET, else " IPC_DEFAULT_SOCKET ")", 0},
	{"help", NULL, "print this help", 'h'},
};

static const struct command *commands[MAX_COMMANDS + 1]; /* by name; ends with NULL */

void
command_register(const struct command *command)
{
	int place = MAX_COMMANDS - 1;

	assert(commands[place] == NULL);
	while (place > 0 && (commands[place - 1] == NULL ||
			     strcmp(commands[place - 1]->name, command->name) > 0)) {
		commands[place] = commands[place - 1];
		place--;
	}
	commands[place] = command;
}

/* The common options, then the command's own, then NULL. */
static const struct command_option *
nth_option(const struct command *command, int n)
{
	if (n < COMMON_COUNT) {
		return &common_options[n];
	}
	if (n < MAX_OPTIONS && command->options[n - COMMON_COUNT].name != NULL) {
		return &command->options[n - COMMON_COUNT];
	}
	return NULL;
}

static void
print_overview(FILE *stream)
{
	fputs("Usage: smlctl COMMAND [OPTION]... [ARGUMENT]...\n"
	      "Sets up, checks and watches smld, the sml daemon.\n\nCommands:\n",
	      stream);
	for (int i = 0; commands[i] != NULL; i++) {
		fprintf(stream, "  %-16s %s\n", commands[i]->name, commands[i]->summary);
	}
	fputs("\nEvery command takes --json, --socket PATH and --help.\n"
	      "Exit status: 0 done, 1 failed or found a problem, 2 wrong command line,\n"
	      "3 the daemon does not answer, 4 refused by a safety check.\n",
	      stream);
}

static void
print_option(const struct command_option *option)
{
	char letter[] = {'-', option->letter, ',', '\0'};
	char name[64];

	snprintf(name, sizeof(name), "%s %s", option->name,
		 option->value != NULL ? option->value : "");
	printf("  %3s --%-18s %s\n", option->letter != 0 ? letter : "", name, option->help);
}

static void
print_help(const struct command *command)
{
	printf("Usage: smlctl %s [OPTION]...%s%s\n%s.\n", command->name,
	       command->arguments != NULL ? " " : "",
	       command->arguments != NULL ? command->arguments : "", command->summary);
	if (command->description != NULL) {
		printf("\n%s\n", command->description);
	}
	puts("\nOptions:");
	for (int n = COMMON_COUNT; nth_option(command, n) != NULL; n++) {
		print_option(nth_option(command, n));
	}
	for (int n = 0; n < COMMON_COUNT; n++) {
		print_option(&common_options[n]);
	}
}

/* Fills values in the order of nth_option, with "" for a flag, and leaves optind at the rest. */
static int
parse_options(const struct command *command, int argc, char **argv, const char **values)
{
	struct option longs[MAX_OPTIONS + 1] = {0};
	char letters[2 * MAX_OPTIONS + 2] = ":";
	int index_of_letter[FIRST_LONG_CODE] = {0};
	const struct command_option *option;
	int code;

	for (int n = 0; (option = nth_option(command, n)) != NULL; n++) {
		longs[n] = (struct option){option->name, option->value != NULL, NULL,
					   FIRST_LONG_CODE + n};
		if (option->letter != 0) {
			sprintf(strchr(letters, '\0'), "%c%s", option->letter,
				option->value != NULL ? ":" : "");
			index_of_letter[(unsigned char)option->letter] = n;
		}
	}
	while ((code = getopt_long(argc, argv, letters, longs, NULL)) != -1) {
		char letter[] = {'-', (char)optopt, '\0'};
		bool is_letter = optopt > 0 && optopt < FIRST_LONG_CODE;

		if (code == '?' || code == ':') {
			return fail(EXIT_USAGE, "%s %s; see 'smlctl %s --help'.",
				    is_letter ? letter : argv[optind - 1],
				    code == ':' ? "needs a value" : "is not an option",
				    command->name);
		}
		values[code >= FIRST_LONG_CODE ? code - FIRST_LONG_CODE : index_of_letter[code]] =
			optarg != NULL ? optarg : "";
	}
	return EXIT_OK;
}

static const char *
choose_socket(const char *option)
{
	const char *variable = getenv("SML_SOCKET");

	if (option != NULL) {
		return option;
	}
	return variable != NULL && variable[0] != '\0' ? variable : IPC_DEFAULT_SOCKET;
}

/* The command's name is the first of the arguments that remain after the options. */
static int
run_command(const struct command *command, int argc, char **argv)
{
	const char *values[MAX_OPTIONS] = {0};
	struct invocation invocation = {.command = command};
	int status = parse_options(command, argc, argv, values);

	if (status != EXIT_OK) {
		return status;
	}
	if (values[COMMON_HELP] != NULL) {
		print_help(command);
		return EXIT_OK;
	}
	invocation.arguments = argv + optind + 1;
	invocation.argument_count = argc - optind - 1;
	invocation.socket = choose_socket(values[COMMON_SOCKET]);
	invocation.json = values[COMMON_JSON] != NULL;
	memcpy(invocation.values, values + COMMON_COUNT, sizeof(invocation.values));
	output_use_json(invocation.json);
	if (invocation.argument_count < command->min_arguments ||
	    invocation.argument_count > command->max_arguments) {
		return fail(EXIT_USAGE, "%s takes %s; see 'smlctl %s --help'.", command->name,
			    command->arguments != NULL ? command->arguments : "no arguments",
			    command->name);
	}
	return command->run(&invocation);
}

/* The first word from `start` on that is no common option; argc if there is none. */
static int
find_word(int argc, char **argv, int start)
{
	for (int i = start; i < argc; i++) {
		if (strcmp(argv[i], "--socket") == 0) {
			i++;
		} else if (argv[i][0] != '-') {
			return i;
		}
	}
	return argc;
}

static int
dispatch(int argc, char **argv)
{
	int place = find_word(argc, argv, 1);
	const char *word = argv[place];
	const char *first = argc > 1 ? argv[1] : "";
	bool help = word != NULL && strcmp(word, "help") == 0;

	if (strcmp(first, "--version") == 0) {
		puts("smlctl " SML_VERSION);
		return EXIT_OK;
	}
	if (help) {
		word = argv[find_word(argc, argv, place + 1)];
	}
	if (word == NULL) {
		help = help || strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0;
		print_overview(help ? stdout : stderr);
		return help ? EXIT_OK : EXIT_USAGE;
	}
	for (int i = 0; commands[i] != NULL; i++) {
		if (strcmp(commands[i]->name, word) != 0) {
			continue;
		}
		if (help) {
			print_help(commands[i]);
			return EXIT_OK;
		}
		return run_command(commands[i], argc, argv);
	}
	return fail(EXIT_USAGE, "'%s' is not a command; see 'smlctl --help'.", word);
}

int
main(int argc, char **argv)
{
	int status;

	setlocale(LC_CTYPE, "");
	signal(SIGCHLD, SIG_DFL); /* if it is ignored, every program that we run seems to succeed */
	for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
		if (strcmp(argv[i], "--json") == 0) {
			output_use_json(true); /* already for mistakes in the command line */
		}
	}
	status = dispatch(argc, argv);
	if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_OK) {
		return fail(EXIT_FAILED, "cannot write the output: %s.", strerror(errno));
	}
	return status;
}
