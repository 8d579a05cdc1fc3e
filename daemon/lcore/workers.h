/* SPDX-License-Identifier: Apache-2.0 */
/* The worker lcores. Each polls while work flows and briefly after, then sleeps. */
#pragma once

#include "flow/transport.h"
#include "lcore/lcores.h"

/* After eal_start(). lcores is zeroed but for its rails. */
int workers_start(const struct settings *settings, struct lcores *lcores, struct error *error);

/* Once no lane is left. */
void workers_stop(struct lcores *lcores);
