/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/transports.h"

#include "util/util.h"

/* One line for each folder that defines a transport_kind. DPDK gets the devices that none names. */
#define FOR_EACH_KIND(KIND)                                                                        \
	KIND(ethdev_transport)                                                                     \
	KIND(packet_transport)                                                                     \
	KIND(udp_transport)                                                                        \
	KIND(verbs_transport)

#define DECLARE(kind) extern const struct transport_kind kind;
#define ADDRESS(kind) &(kind),

FOR_EACH_KIND(DECLARE)

static const struct transport_kind *
find_kind(const char *device)
{
	static const struct transport_kind *const kinds[] = {FOR_EACH_KIND(ADDRESS)};

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		for (const char *const *prefix = kinds[i]->prefixes; *prefix != NULL; prefix++)
			if (strncmp(device, *prefix, strlen(*prefix)) == 0)
				return kinds[i];
	return &ethdev_transport;
}

int
transport_claim(const struct nic_config *config, struct nic_claim *claim, struct error *error)
{
	*claim = (struct nic_claim){0};
	return find_kind(config->port.device)->claim(config, claim, error);
}

int
transport_open(const struct nic_config *config, struct transport **transport, struct error *error)
{
	if (find_kind(config->port.device)->open(config, transport, error) == 0)
		return 0;
	(*transport)->ops->close(*transport);
	return error->code;
}
