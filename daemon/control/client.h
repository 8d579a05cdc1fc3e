/* SPDX-License-Identifier: Apache-2.0 */
/* A local process's connection and heap. */
#pragma once

#include "control/control.h"

#include <sys/socket.h>

struct heap {
	uint8_t *base; /* NULL before IPC_HELLO */
	uint64_t bytes;
	_Atomic uint64_t limit; /* what is charged to the user; lcores read it */
};

struct client {
	LIST_ENTRY(client) entry;
	struct control *control;
	struct ucred credentials;
	int fd;
	int doorbell_fd;
	struct event *readable, *writable;
	struct event *exited; /* notices a death even while a forked child holds the socket */
	STAILQ_HEAD(, queued_reply) replies;
	struct heap heap;
	LIST_HEAD(, member) members;
	uint32_t member_count;
	uint32_t references; /* the connection's own, and one for each rank that lcores may touch */
	bool closed;
};

void client_accept(struct control *control, int fd, const struct sockaddr *address);

/* Ends its ranks. `how` completes "Rank 3 on host b ...". */
void client_close(struct client *client, const char *how);

/* The last reference unmaps the heap and closes the socket. */
void client_put(struct client *client);

/* Takes the descriptors. */
void client_reply(struct client *client, const struct ipc_reply *reply, const int *fds,
		  size_t fd_count);

/* A reply with no data. error may be NULL. */
void client_answer(struct client *client, uint32_t id, const struct error *error);

struct user_usage {
	uint32_t connections;
	uint32_t groups;
	uint64_t heap_bytes;
};

struct user_usage client_user_usage(const struct client *client);
