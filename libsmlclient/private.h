/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The daemon that a job starts for itself where no service is installed. Its socket has an abstract
 * name, which belongs to the network namespace and ends with the daemon. Whoever binds that name
 * first starts the daemon and hands it the socket, on which the other ranks can already wait.
 */
#pragma once

#include "libsmlclient/connection.h"

#define PRIVATE_NAME_BYTES 64

struct private_start {
	pid_t launcher; /* 0 unless this process has started the daemon */
	int errors_fd;	/* what the daemon says if it cannot start */
};

/* Chooses by $SML_DAEMON. Stores NULL for a private daemon, else the socket of the service. */
int private_choose(const char **service_socket);

/* The same for all of a user's processes that may share a daemon. */
int private_name(char name[PRIVATE_NAME_BYTES]);

/* Connects, and starts the daemon if need be. -EAGAIN: try again. No fork() may run meanwhile. */
int private_dial(struct connection *connection, struct private_start *start);

/* After the greeting, which gave rc. Returns that, or why the daemon did not start. */
int private_finish(const struct private_start *start, int rc, bool hung);
