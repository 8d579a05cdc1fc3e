/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Has the daemon probe the data path to another daemon. Functions that return an int return an
 * exit_code.
 */
#pragma once

#include "tools/smlctl/observe/view.h"

#define PROBES_MAX_SECONDS 60
#define PROBES_MAX_RAIL 15

struct pinger {
	struct stats *stats;
	const char *host;
	long rail;
	json_t *result; /* the first reply, with the later findings added */
};

/* Accepts a host's name as other commands print it, even if DNS does not know it. */
const char *probes_address_of(const json_t *status, const char *host);

/* Sends "ping" with these arguments, which it takes. The reply lives until smlctl exits. */
int probes_send(const struct pinger *pinger, json_t *arguments, json_t **reply);

long probes_configured_mtu(const json_t *result);

/* These add "path_mtu" and then "bits_per_s" to the result. */
int probes_find_path_mtu(const struct pinger *pinger);
int probes_measure_bandwidth(const struct pinger *pinger, double seconds);
