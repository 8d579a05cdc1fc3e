/* SPDX-License-Identifier: Apache-2.0 */
/* A local process that uses the daemon. This part does no I/O. */
#pragma once

#include "control/self.h"

#include <sys/queue.h>
#include <sys/types.h>

struct heap {
	uint8_t *base;		/* NULL before IPC_HELLO */
	_Atomic uint64_t limit; /* lcores stay below this, and out of the holes */
	_Atomic bool *holes;	/* by granule; false from the limit upward */
	uint64_t charged_bytes; /* to the user: all that may hold pages */
};

struct client {
	LIST_ENTRY(client) entry;
	struct clients *clients;
	uid_t uid;
	pid_t pid;
	struct heap heap;
	uint32_t member_count;
	uint32_t references; /* its connection, its members, and its ranks that lcores may touch */
	bool closed;
};

/* A client's connection and shared memory: the Unix socket, or the simulator's model of it. */
struct client_io {
	/* Takes the descriptors. */
	void (*reply)(struct client *client, const struct ipc_reply *reply, const int *fds,
		      size_t fd_count);

	/* Zeroed, with a descriptor for the client. NULL with errno set. */
	struct ipc_rings *(*create_rings)(struct client *client, int *fd);

	/* fd is -1 once it has been passed on. */
	void (*free_rings)(struct client *client, struct ipc_rings *rings, int fd);

	/* Wakes a rank that sleeps on its rings. */
	void (*wake)(struct ipc_rings *rings);

	/* Takes no more requests. */
	void (*close)(struct client *client);

	/* After the last reference: frees the heap and the client. */
	void (*free)(struct client *client);
};

struct client_events {
	void *context;
	/* A request about a group. Returns an error for the client, or arranges the answer. */
	int (*request)(void *context, struct client *client, const struct ipc_request *request,
		       struct error *error);
	/* `how` completes "Rank 3 on host b ...". */
	void (*closed)(void *context, struct client *client, const char *how);
};

struct clients {
	struct self *self;
	const struct client_io *io;
	struct client_events events;
	LIST_HEAD(, client) all;
};

struct user_usage {
	uint32_t connections;
	uint32_t groups;
	uint64_t heap_bytes;
};

/* The client_io owns the memory, and has set uid and pid. */
void client_add(struct clients *clients, struct client *client);

void client_request(struct client *client, const struct ipc_request *request, uint64_t now_ns);

/* Ends its ranks. `how` completes "Rank 3 on host b ...". */
void client_close(struct client *client, const char *how, uint64_t now_ns);
void client_put(struct client *client);

/* A reply with no data. error may be NULL. */
void client_answer(struct client *client, uint32_t id, const struct error *error);

struct user_usage client_user_usage(const struct client *client);
