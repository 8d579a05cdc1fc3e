/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The address handles of a port's peers. On RoCE, making one waits up to a second for ARP, so a
 * thread of its own does that. A path outlives its last group for a while, for the next one.
 */
#pragma once

#include "flow/verbs/device.h"

#include <pthread.h>
#include <sys/queue.h>

#define PATH_FLOWS 8

/* The flows differ in their labels, from which RoCE v2 takes the UDP source port. */
struct address_handles {
	LIST_ENTRY(address_handles) entry;
	uint64_t token; /* of the grace period, once they are retired */
	uint32_t flows;
	struct ibv_ah *handle[PATH_FLOWS];
};

struct verbs_path {
	struct rdma_endpoint remote;
	struct address_handles *_Atomic handles; /* NULL until resolved */

	/* Under the table's lock. */
	LIST_ENTRY(verbs_path) entry;
	uint32_t users;
	uint64_t closed_tick;
	uint64_t resolve_tick; /* NEVER while the handles are up to date */
	int failure;	       /* the errno of the last try, or 0 */
};

struct verbs_paths {
	struct ibv_pd *domain; /* NULL until paths_start() has succeeded */
	/* An lcore reports a quiescent state while none of its sends is unfinished. */
	struct rte_rcu_qsbr *idle_queues;
	pthread_t resolver;

	pthread_mutex_t lock; /* for the rest */
	pthread_cond_t changed;
	struct ibv_ah_attr source; /* what all handles share */
	uint64_t tick;
	bool stopping;
	LIST_HEAD(, verbs_path) all;
	LIST_HEAD(, address_handles) retired;
};

/* All of these are for the control thread. */

int paths_start(struct verbs_paths *paths, struct ibv_pd *domain, uint32_t lcores,
		struct error *error);

/* Once the queue pairs are gone. Also for a zeroed table. */
void paths_stop(struct verbs_paths *paths);

/* Before the first path, and when the port's GID or LID has changed. Resolves every path anew. */
void paths_set_source(struct verbs_paths *paths, const struct rdma_device *device,
		      const struct verbs_options *options);

/* Every 100 ms. */
void paths_tick(struct verbs_paths *paths);

struct verbs_path *paths_open(struct verbs_paths *paths, const struct rdma_endpoint *remote);
void paths_close(struct verbs_paths *paths, struct verbs_path *path);

/* 0 if it has handles; else EINPROGRESS, or the errno of the last try. */
int paths_check(struct verbs_paths *paths, const struct verbs_path *path);
