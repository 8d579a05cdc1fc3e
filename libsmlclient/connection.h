/* SPDX-License-Identifier: Apache-2.0 */
/* Requests and replies on the daemon's socket, for any number of threads at once. */
#pragma once

#include "ipc/messages.h"
#include "ipc/socket.h"
#include "libsmlclient/event.h"

#include <sys/queue.h>

struct exchange {
	struct ipc_request request;
	struct ipc_reply reply;
	int fds[IPC_MAX_FDS];	   /* passed with a successful reply; the caller closes them */
	uint64_t silence_limit_ns; /* 0: the connection's */
	bool answered;
	LIST_ENTRY(exchange) entry;
};

struct connection {
	int fd;
	char path[sizeof(((struct sockaddr_un *)NULL)->sun_path)];
	uint64_t silence_limit_ns;

	/* Set once, after `failure` and `hung`. */
	_Atomic bool lost;
	bool hung; /* the daemon may yet wake up and write to the heap */
	struct failure failure;

	pthread_mutex_t lock; /* guards the rest; no other lock is taken under it */
	struct event changed;
	LIST_HEAD(, exchange) exchanges;
	uint32_t last_id;
	uint64_t replies;
	bool has_reader;
	bool probing;
};

/* Makes the socket, which the caller closes. */
int connection_init(struct connection *connection, const char *path);
int connection_dial(struct connection *connection);

/* After success the exchange belongs to the connection until connection_await() returns. */
int connection_send(struct connection *connection, struct exchange *exchange);

/* Returns the reply's error or the connection's. Waits for as long as the daemon is responsive. */
int connection_await(struct connection *connection, struct exchange *exchange);

int connection_call(struct connection *connection, struct exchange *exchange);

/* Looks, without waiting, for the end of the stream. */
void connection_check(struct connection *connection);

/* Gives up on a daemon that has been silent for this long. */
void connection_give_up(struct connection *connection, uint64_t silent_ns);
