/* SPDX-License-Identifier: Apache-2.0 */
/* The control thread's loop: its sockets, the tick, signals, and an orderly end. */
#pragma once

#include "lcore/lcores.h"

/* Serves until SIGTERM or SIGINT, and reloads the settings on SIGHUP. After signals_block(). */
int control_run(struct settings *settings, struct lcores *lcores, struct error *error);
