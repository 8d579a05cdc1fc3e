/* SPDX-License-Identifier: Apache-2.0 */
/* One connection to a daemon, with its heap and its groups. */
#pragma once

#include "libsmlclient/device/pool.h"
#include "sml.h"

struct sml_client {
	struct connection connection;
	struct heap heap;
	struct pool pool;
	int doorbell_fd;
	bool shared_cores;
	bool inherited; /* this process is a forked child of the one that connected */
	char address[IPC_ADDRESS_BYTES];
	LIST_ENTRY(sml_client) entry;

	pthread_mutex_t lock; /* guards the rest; no other lock is taken under it */
	LIST_HEAD(, sml_group)
	groups; /* a group that was left stays until its requests are freed */
	uint32_t last_member;
};

/* Refuses NULL, and a client from before a fork. */
int client_check(const struct sml_client *client);

/* NULL if the variable is unset or empty. */
const char *environment(const char *name);
