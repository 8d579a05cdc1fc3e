/* SPDX-License-Identifier: Apache-2.0 */
/* Turns "host" or "host:port" into an IPv4 address, without blocking the event loop. */
#pragma once

#include "core/error.h"

#include <netinet/in.h>

struct event_base;
struct resolution;

/* Exactly one of address and error is not NULL. The resolution has been freed. */
typedef void resolve_done(void *context, const struct sockaddr_in *address,
			  const struct error *error);

/* Calls done once, later, from the loop. NULL if out of memory, descriptors or threads. */
struct resolution *resolve_start(struct event_base *base, const char *name, uint16_t default_port,
				 resolve_done *done, void *context);

/* Before done has been called; it then never is. */
void resolve_cancel(struct resolution *resolution);

/* The same, but blocks. */
int resolve_now(const char *name, uint16_t default_port, struct sockaddr_in *address,
		struct error *error);
