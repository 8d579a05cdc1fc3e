/* SPDX-License-Identifier: Apache-2.0 */
/* The process's connection to its daemon, and the staging buffers that all comms share. */
#pragma once

#include "libsmlclient/client.h"

struct session;

/* Connects, unless there is a session. It lasts at least until a first user has released it. */
int session_open(struct ipc_links *links);

int session_acquire(struct session **session);
void session_release(struct session *session);

/* After a failure, which may be the daemon's end: later users get a new connection. */
void session_retire(struct session *session);

sml_client *session_client(const struct session *session);

/* Buffers are kept for reuse, so a session holds as many as were ever in use at once. */
int session_take_buffer(struct session *session, size_t bytes, char **buffer);
void session_give_buffer(struct session *session, size_t bytes, char *buffer);
