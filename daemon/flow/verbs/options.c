/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/verbs/options.h"

#include "util/util.h"

#include <ctype.h>
#include <errno.h>
#include <rte_kvargs.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static bool
parse_number(const char *text, uint32_t low, uint32_t high, uint32_t *number)
{
	char *end;
	unsigned long value = strtoul(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);

	*number = (uint32_t)value;
	return isdigit((unsigned char)text[0]) && *end == '\0' && value >= low && value <= high;
}

static bool
parse_pair(const char *key, const char *value, struct verbs_options *options)
{
	if (strcmp(key, "device") == 0)
		return value[0] != '\0' &&
		       snprintf(options->device, NIC_NAME_BYTES, "%s", value) < NIC_NAME_BYTES;
	if (strcmp(key, "port") == 0)
		return parse_number(value, 1, UINT8_MAX, &options->port);
	if (strcmp(key, "traffic_class") == 0)
		return parse_number(value, 0, UINT8_MAX, &options->traffic_class);
	if (strcmp(key, "service_level") == 0)
		return parse_number(value, 0, 15, &options->service_level);
	return strcmp(key, "pkey") == 0 && parse_number(value, 1, UINT16_MAX, &options->pkey);
}

int
verbs_options_parse(const struct port_settings *settings, struct verbs_options *options,
		    struct error *error)
{
	char name[NIC_NAME_BYTES];
	struct rte_kvargs *given = nic_parse_device(settings->device, name, error);
	bool is_valid = given != NULL && strcmp(name, VERBS_DEVICE) == 0;

	*options = (struct verbs_options){.traffic_class = settings->dscp << 2,
					  .gid = address_of_ipv4(settings->address.ip)};
	for (unsigned i = 0; is_valid && i < given->count; i++)
		is_valid = given->pairs[i].value != NULL &&
			   parse_pair(given->pairs[i].key, given->pairs[i].value, options);
	rte_kvargs_free(given);
	return is_valid ? 0
			: error_set(error, -EINVAL,
				    "\"%s\" is not valid; after \"verbs\" come any of device=NAME, "
				    "port=N, traffic_class=0..255, service_level=0..15 and "
				    "pkey=0x0001..0xffff, each behind a comma",
				    settings->device);
}
