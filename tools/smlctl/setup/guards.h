/* SPDX-License-Identifier: Apache-2.0 */
/* The checks that keep set-up from cutting a host off or ending jobs. They return an exit_code. */
#pragma once

#include "tools/smlctl/host/network.h"

/* No option overrides this one. */
int guard_last_interface(const struct network *network, const json_t *nic);

/* Refuses a NIC that the host depends on. With force these only warn. */
int guard_in_use(const struct network *network, const json_t *nic, bool force);
int guard_running_jobs(const char *instance, bool force);
