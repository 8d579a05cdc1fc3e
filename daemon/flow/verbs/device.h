/* SPDX-License-Identifier: Apache-2.0 */
/* Chooses an RDMA device, its port and its GID, and reads their state. */
#pragma once

#include "flow/verbs/library.h"
#include "flow/verbs/options.h"

/* What may change while a port is in use. */
struct rdma_link {
	struct rdma_endpoint endpoint; /* without its Q_Key and queue pairs */
	uint32_t gid_index;
	uint32_t gid_rank;	/* higher is likelier to reach other hosts */
	uint32_t message_bytes; /* the largest datagram */
	uint32_t speed_mbps;	/* 0: unknown */
};

struct rdma_device {
	struct ibv_context *context; /* the caller closes it */
	uint8_t port;
	int numa_node; /* -1: unknown */
	struct rdma_link link;
};

/* The fastest active port that the options allow. Hosts that are built alike choose alike. */
int rdma_device_open(const struct verbs_options *options, struct rdma_device *device,
		     struct error *error);

/* Fails if the port is down or has no usable GID. */
int rdma_link_read(struct ibv_context *context, uint8_t port, const struct verbs_options *options,
		   struct rdma_link *link, struct error *error);
