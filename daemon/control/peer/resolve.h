/* SPDX-License-Identifier: Apache-2.0 */
/* Turns "host" or "host:port" into an address, without blocking the event loop. */
#pragma once

#include "util/address.h"
#include "util/error.h"

struct event_base;
struct resolution;

/* Exactly one of address and error is not NULL. The resolution is then over. */
typedef void resolve_done(void *context, const union socket_address *address,
			  const struct error *error);

/* Calls done once, later, from the loop. A name takes a thread: NULL if none can be had. */
struct resolution *resolve_start(struct event_base *base, const char *name, uint16_t default_port,
				 resolve_done *done, void *context);

/* Before done has been called; it then never is. */
void resolve_cancel(struct resolution *resolution);
