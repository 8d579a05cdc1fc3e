/* SPDX-License-Identifier: Apache-2.0 */
/* Starts and stops the worker lcores. */
#pragma once

#include "core/lcores.h"

struct port;

/* After eal_start(). port is NULL on a daemon that serves only one-host groups. */
int workers_start(const struct settings *settings, struct port *port, struct lcores *lcores,
		  struct error *error);

/* Once no lane is left. */
void workers_stop(struct lcores *lcores);
