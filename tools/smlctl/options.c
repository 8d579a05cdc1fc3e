/* SPDX-License-Identifier: Apache-2.0 */
/* Gives a command the values of its options. */
#include "tools/smlctl/command.h"
#include "tools/smlctl/output.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

const char *
option_text(const struct invocation *invocation, const char *name)
{
	const struct command_option *options = invocation->command->options;

	for (int i = 0; i < COMMAND_MAX_OPTIONS && options[i].name != NULL; i++) {
		if (strcmp(options[i].name, name) == 0) {
			return invocation->values[i];
		}
	}
	abort();
}

bool
option_given(const struct invocation *invocation, const char *name)
{
	return option_text(invocation, name) != NULL;
}

int
option_integer(const struct invocation *invocation, const char *name, long min, long max,
	       long *value)
{
	const char *text = option_text(invocation, name);
	char *end;
	long number;

	if (text == NULL) {
		return EXIT_OK;
	}
	errno = 0;
	number = strtol(text, &end, 10);
	if (errno != 0 || end == text || *end != '\0' || number < min || number > max) {
		return fail(EXIT_USAGE, "--%s takes a whole number from %ld to %ld, not '%s'.",
			    name, min, max, text);
	}
	*value = number;
	return EXIT_OK;
}

int
option_real(const struct invocation *invocation, const char *name, double min, double max,
	    double *value)
{
	const char *text = option_text(invocation, name);
	char *end;
	double number;

	if (text == NULL) {
		return EXIT_OK;
	}
	number = strtod(text, &end);
	if (end == text || *end != '\0' || !(number >= min && number <= max)) {
		return fail(EXIT_USAGE, "--%s takes a number from %g to %g, not '%s'.", name, min,
			    max, text);
	}
	*value = number;
	return EXIT_OK;
}
