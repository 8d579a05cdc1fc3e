/* SPDX-License-Identifier: Apache-2.0 */
/* The control thread, as main() sees it. */
#pragma once

#include "core/lcores.h"

struct port;

/* Fails if another daemon serves the socket. Cheap, so it comes before the NIC is touched. */
int control_check_socket(const struct settings *settings, struct error *error);

/* Serves until SIGTERM or SIGINT, and returns once no lane is left. port may be NULL. */
int control_run(const struct settings *settings, struct port *port, struct lcores *lcores,
		struct error *error);
