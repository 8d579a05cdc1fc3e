/* SPDX-License-Identifier: Apache-2.0 */
#include "control/control.h"

#include "control/formation.h"
#include "control/stats.h"
#include "core/util.h"

#include <stdlib.h>

void *
control_alloc(size_t count, size_t bytes)
{
	void *memory = calloc(MAX(count, 1), bytes);

	if (memory == NULL) {
		log_error("Out of memory.");
		abort();
	}
	return memory;
}

void
control_tick(struct control *control)
{
	if (control->port != NULL) {
		port_maintain(control->port);
	}
	peers_tick(control);
	members_tick(control);
	rendezvous_tick(control);
	groups_tick(control);
	surveys_tick(control);
	pings_tick(control);
	metrics_tick(control);
}
