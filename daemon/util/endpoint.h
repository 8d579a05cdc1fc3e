/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Where a daemon or a switch receives data packets. Only daemon/flow and the encoder of control
 * messages look inside; everything else copies endpoints and uses these functions.
 */
#pragma once

#include "util/address.h"

#define ENDPOINT_TEXT_BYTES ADDRESS_TEXT_BYTES
#define RDMA_MAX_QPS 8

/* The numbers travel between daemons. */
enum rdma_fabric { RDMA_NONE, RDMA_INFINIBAND, RDMA_ROCE_V1, RDMA_ROCE_V2, RDMA_EFA, RDMA_FABRICS };

/* Queue pairs for unreliable datagrams. Lane n goes to qpn[n % qps]. */
struct rdma_endpoint {
	uint32_t fabric; /* an enum rdma_fabric, or a later release's */
	struct ip_address gid;
	uint32_t lid;
	uint32_t qkey; /* random, so it tells apart the daemons that share a port */
	uint32_t qps;
	uint32_t qpn[RDMA_MAX_QPS];
};

/* All zero for a daemon that has no transport. */
struct endpoint {
	uint32_t ip;		   /* IPv4, in host byte order as throughout the daemon; or 0 */
	uint32_t udp_port;	   /* of lane 0; lane n listens n ports higher */
	bool single_frames;	   /* it needs each datagram alone, with a finished checksum */
	struct ip_address ip6;	   /* used if ip is 0 */
	struct rdma_endpoint rdma; /* in place of all the above */
};

static inline bool
endpoint_is_rdma(const struct endpoint *endpoint)
{
	return endpoint->rdma.fabric != RDMA_NONE;
}

static inline bool
endpoint_is_set(const struct endpoint *endpoint)
{
	return endpoint->ip != 0 || address_is_set(&endpoint->ip6) || endpoint_is_rdma(endpoint);
}

/* Such as "UDP" or "RoCE v2 over IPv4". Only endpoints of one network exchange packets. */
const char *endpoint_network(const struct endpoint *endpoint);
bool endpoint_shares_network(const struct endpoint *one, const struct endpoint *other);

struct ip_address endpoint_get_address(const struct endpoint *endpoint);
void endpoint_set_address(struct endpoint *endpoint, const struct ip_address *address);

/* Orders endpoints by address and Q_Key, so 0 means that the two claim one address. */
int endpoint_compare(const struct endpoint *one, const struct endpoint *other);

/* Such as "10.0.0.1". Returns text. */
const char *endpoint_address(const struct endpoint *endpoint, char text[ENDPOINT_TEXT_BYTES]);

/* What a firewall must let through for a lane, such as "UDP 10.0.0.1:7741". Returns text. */
const char *endpoint_describe(const struct endpoint *endpoint, uint32_t lane,
			      char text[2 * ENDPOINT_TEXT_BYTES]);
