/* SPDX-License-Identifier: Apache-2.0 */
#include "control/peer/rack.h"

#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t
count_dots(const char *text)
{
	size_t dots = 0;

	for (; *text != '\0'; text++) {
		dots += *text == '.';
	}
	return dots;
}

/*
 * The address is such as "spine.leaf.node", and its pattern "switch.switch.node". A level that the
 * host lacks is empty, and the node's own name may have dots.
 */
static void
find_nearest_switch(char *name, size_t bytes)
{
	const char *address = getenv("SLURM_TOPOLOGY_ADDR");
	const char *pattern = getenv("SLURM_TOPOLOGY_ADDR_PATTERN");
	size_t levels = address != NULL ? count_dots(address) : 0;

	if (pattern != NULL && count_dots(pattern) < levels) {
		levels = count_dots(pattern);
	}
	for (; levels > 0; levels--) {
		int length = (int)strcspn(address, ".");

		if (length > 0) {
			snprintf(name, bytes, "%.*s", length, address);
		}
		address += length + 1;
	}
}

void
rack_find(const struct settings *settings, char rack[NODE_NAME_BYTES])
{
	const char *given = settings->rack[0] != '\0' ? settings->rack : getenv("SML_RACK");
	char nearest[2 * NODE_NAME_BYTES] = "";

	find_nearest_switch(nearest, sizeof(nearest));
	text_escape(rack, NODE_NAME_BYTES, given != NULL && given[0] != '\0' ? given : nearest);
}
