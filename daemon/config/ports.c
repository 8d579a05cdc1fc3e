/* SPDX-License-Identifier: Apache-2.0 */
/* What follows from the settings of several ports. */
#include "config/settings.h"
#include "util/util.h"

#include <string.h>

uint32_t
settings_port_count(const struct settings *settings)
{
	uint32_t count = 0;

	while (count < SETTINGS_MAX_PORTS && settings->ports[count].device != NULL &&
	       settings->ports[count].device[0] != '\0') {
		count++;
	}
	return count;
}

struct lcore_range
settings_port_lcores(const struct settings *settings, uint32_t port)
{
	uint32_t ports = 1, index = 0, lcores, each, extra;

	for (uint32_t other = 0; other < settings_port_count(settings); other++) {
		if (other != port && port_is_verbs(&settings->ports[other]) ==
					     port_is_verbs(&settings->ports[port])) {
			ports++;
			index += other < port;
		}
	}
	lcores = MIN(settings->lcores.count, ports * SETTINGS_MAX_LCORES);
	each = lcores / ports;
	extra = lcores % ports;
	if (each == 0) {
		/* Neighbours share one, since they are the likeliest to be on one NUMA node. */
		return (struct lcore_range){index * lcores / ports, 1};
	}
	return (struct lcore_range){index * each + MIN(index, extra), each + (index < extra)};
}

bool
port_is_udp(const struct port_settings *port)
{
	return strncmp(port->device, UDP_DEVICE, strlen(UDP_DEVICE)) == 0;
}

bool
port_is_verbs(const struct port_settings *port)
{
	return strncmp(port->device, VERBS_DEVICE, strlen(VERBS_DEVICE)) == 0;
}
