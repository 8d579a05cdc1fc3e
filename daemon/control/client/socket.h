/* SPDX-License-Identifier: Apache-2.0 */
/* Serves clients on the daemon's Unix socket. */
#pragma once

#include "control/client/client.h"
#include "control/peer/listener.h"

struct client_server {
	struct event_base *base;
	struct clients *clients;
};

/* Sets clients->io. */
void client_server_init(struct client_server *server, struct event_base *base,
			struct clients *clients);

/* For a listener whose context is the server. */
void client_server_accept(void *context, int fd, const struct sockaddr *address);
