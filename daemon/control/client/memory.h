/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Memory shared with a client, sealed so that it cannot shrink under the lcores, and its user's
 * quota. Work that grows with a heap's size runs on a thread of its own.
 */
#pragma once

#include "control/client/client.h"
#include "ipc/mapping.h"

struct event_base;

/* What backs a client's heap. */
struct heap_memory {
	struct client *client;
	struct event_base *base;
	struct mapping mapping;
	uint64_t highest_limit;
	bool is_busy; /* a request waits for its thread */
};

/* Starts as one hole. Returns the descriptor, or -1 with errno set. */
int shared_memory_create(const char *name, uint64_t bytes, bool may_grow, struct mapping *mapping);

/* The size of a new client's heap, which `ulimit -f` bounds too. */
uint64_t heap_size(const struct settings *settings);

/* Returns the descriptor, or -1 with errno set. */
int heap_open(struct heap_memory *memory);
void heap_close(struct heap_memory *memory);

/* IPC_COMMIT, IPC_TRIM or IPC_RELEASE. Returns an error for the client, or arranges the answer. */
int heap_request(struct heap_memory *memory, const struct ipc_request *request,
		 struct error *error);
