/* SPDX-License-Identifier: Apache-2.0 */
/* The checks of `smlctl selftest`. Each examines this host's NIC, with the other host answering. */
#pragma once

#include "tools/smlctl/observe/probes.h"

struct selftest {
	struct pinger pinger;
	const json_t *port; /* the rail, from "status" */
	double seconds;	    /* of the throughput check */
	json_t *checks;	    /* {check, result, detail} for each, in order */
};

/* Returns EXIT_OK if every check was carried out, whatever it found. */
int checks_run(struct selftest *test);
