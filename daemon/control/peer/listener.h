/* SPDX-License-Identifier: Apache-2.0 */
/* Listening sockets. */
#pragma once

#include "config/settings.h"
#include "util/error.h"

#include <sys/socket.h>

#define LISTENER_REFUSAL                                                                           \
	"The daemon is out of file descriptors. Close some of its clients, or raise its 'ulimit "  \
	"-n'."

struct event_base;
struct listener;

/* fd is non-blocking, and belongs to the callee. */
typedef void listener_accept_fn(void *context, int fd, const struct sockaddr *address);

/* On control.listen. A *port of 0 becomes a free one. NULL on failure. */
struct listener *listener_open_tcp(struct event_base *base, const struct settings *settings,
				   uint16_t *port, listener_accept_fn *accept, void *context,
				   struct error *error);

/*
 * At settings->socket plus suffix, with the configured access. Replaces a stale socket file. A
 * private daemon has no files, and takes only its own user and root.
 */
struct listener *listener_open_unix(struct event_base *base, const struct settings *settings,
				    const char *suffix, int type, listener_accept_fn *accept,
				    void *context, struct error *error);

/* What a connection is sent when the daemon has no descriptor for it. Copies the message. */
void listener_set_refusal(struct listener *listener, const void *message, size_t bytes);

/* Also removes a Unix socket's file. Accepts NULL. */
void listener_close(struct listener *listener);

/* Fails if another daemon serves settings->socket. */
int listener_check_unused(const struct settings *settings, struct error *error);
