/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A command of smlctl is a struct command that its file passes to REGISTER_COMMAND.
 * main.c parses its options, adds --json, --socket and --help, and counts its arguments.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define COMMAND_MAX_OPTIONS 16

enum exit_code {
	EXIT_OK = 0,
	EXIT_FAILED = 1,      /* the command failed, or found a problem */
	EXIT_USAGE = 2,	      /* a wrong command line */
	EXIT_UNREACHABLE = 3, /* the daemon does not answer */
	EXIT_REFUSED = 4,     /* a safety check said no, and nothing was changed */
};

struct command_option {
	const char *name;  /* without the dashes */
	const char *value; /* such as "FILE"; NULL for a flag */
	const char *help;
	char letter; /* 0: no short form */
};

struct invocation {
	const struct command *command;
	char **arguments; /* ends with NULL */
	int argument_count;
	const char *socket; /* the client socket: --socket, else $SML_SOCKET, else the default */
	bool json;
	const char *values[COMMAND_MAX_OPTIONS]; /* read with option_text and its like */
};

struct command {
	const char *name;
	const char *arguments; /* such as "NIC" or "[NAME]"; NULL for none */
	int min_arguments;
	int max_arguments;
	const char *summary;	 /* a line of `smlctl --help`, without a full stop */
	const char *description; /* optional lines of at most 80 columns, for its own --help */
	struct command_option options[COMMAND_MAX_OPTIONS];
	int (*run)(const struct invocation *invocation); /* returns an exit_code */
};

void command_register(const struct command *command);

#define REGISTER_COMMAND(command)                                                                  \
	__attribute__((constructor)) static void register_##command(void)                          \
	{                                                                                          \
		command_register(&(command));                                                      \
	}

/* The option's value, or NULL if it was not given. The command must declare the option. */
const char *option_text(const struct invocation *invocation, const char *name);
bool option_given(const struct invocation *invocation, const char *name);

/* These leave *value alone if the option was not given. They return EXIT_OK or EXIT_USAGE. */
int option_integer(const struct invocation *invocation, const char *name, long min, long max,
		   long *value);
int option_real(const struct invocation *invocation, const char *name, double min, double max,
		double *value);
