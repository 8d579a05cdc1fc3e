/* SPDX-License-Identifier: Apache-2.0 */
/* Serves "status" to Prometheus. A visitor can hold only a few connections and little time. */
#pragma once

#include "control/admin/context.h"

struct event_base;
struct metrics_server;

/* Leaves *opened NULL unless metrics.port is set. metrics_close() accepts that. */
int metrics_open(struct metrics_server **opened, struct event_base *base, struct admin *admin,
		 struct error *error);
void metrics_close(struct metrics_server *server);
