/* SPDX-License-Identifier: Apache-2.0 */
/* Listening sockets. */
#pragma once

#include "control/control.h"

#include <sys/socket.h>

struct listener;

/* fd is non-blocking, and belongs to the callee. */
typedef void listener_accept_fn(struct control *control, int fd, const struct sockaddr *address);

/* NULL on failure. `setting` is the key that an error tells the operator to change. */
struct listener *listener_open_tcp(struct control *control, uint32_t ip, uint32_t port,
				   const char *setting, listener_accept_fn *accept,
				   struct error *error);

/* At settings->socket plus suffix, with the configured access. Replaces a stale socket file. */
struct listener *listener_open_unix(struct control *control, const char *suffix, int type,
				    listener_accept_fn *accept, struct error *error);

/* Also removes a Unix socket's file. Accepts NULL. */
void listener_close(struct listener *listener);
