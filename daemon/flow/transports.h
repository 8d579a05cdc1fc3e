/* SPDX-License-Identifier: Apache-2.0 */
/* Opens a NIC with the kind of transport that serves it. */
#pragma once

#include "flow/nic.h"

/* Before eal_start(), which takes the claim. */
int transport_claim(const struct nic_config *config, struct nic_claim *claim, struct error *error);

/* After eal_start(). The transport has a queue for each of config->lcores. */
int transport_open(const struct nic_config *config, struct transport **transport,
		   struct error *error);
