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
	uint32_t features; /* the daemon's enum ipc_feature */
	uint32_t host_tag; /* the daemon's */
	struct ipc_links links;
	LIST_ENTRY(sml_client) entry;

	pthread_mutex_t lock; /* guards the rest; no other lock is taken under it */
	/* A group that was left stays listed until its requests are freed. */
	LIST_HEAD(, sml_group) groups;
	uint32_t last_member;
	char last_rendezvous[IPC_ADDRESS_BYTES]; /* of a group that spanned hosts */
};

/* Refuses NULL, and a client from before a fork. */
int client_check(const struct sml_client *client);

/* Of a group that has joined. The NCCL plugin sees no more of a group than this and sml.h. */
uint32_t group_lane_count(const struct sml_group *group);
