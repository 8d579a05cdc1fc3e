/* SPDX-License-Identifier: Apache-2.0 */
/* What port.device says after "verbs". */
#pragma once

#include "flow/nic.h"

struct verbs_options {
	char device[NIC_NAME_BYTES]; /* "": the fastest */
	uint32_t port;		     /* 0: any */
	uint32_t traffic_class;	     /* port.dscp's, unless it is given */
	uint32_t service_level;
	uint32_t pkey;	       /* 0: the first in the port's table */
	struct ip_address gid; /* port.address; unset: the best */
};

int verbs_options_parse(const struct port_settings *settings, struct verbs_options *options,
			struct error *error);
