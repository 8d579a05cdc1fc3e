/* SPDX-License-Identifier: Apache-2.0 */
#include "util/endpoint.h"

#include <stdio.h>
#include <string.h>

const char *
endpoint_network(const struct endpoint *endpoint)
{
	static const char *const names[RDMA_FABRICS] = {"UDP", "InfiniBand", "RoCE v1",
							"RoCE v2 over IPv6", "EFA"};
	const struct rdma_endpoint *rdma = &endpoint->rdma;

	if (rdma->fabric == RDMA_ROCE_V2 && address_ipv4(&rdma->gid) != 0)
		return "RoCE v2 over IPv4";
	return rdma->fabric < RDMA_FABRICS ? names[rdma->fabric] : "RDMA";
}

bool
endpoint_shares_network(const struct endpoint *one, const struct endpoint *other)
{
	return strcmp(endpoint_network(one), endpoint_network(other)) == 0;
}

struct ip_address
endpoint_get_address(const struct endpoint *endpoint)
{
	if (endpoint_is_rdma(endpoint))
		return endpoint->rdma.gid;
	return endpoint->ip != 0 ? address_of_ipv4(endpoint->ip) : endpoint->ip6;
}

void
endpoint_set_address(struct endpoint *endpoint, const struct ip_address *address)
{
	endpoint->ip = address_ipv4(address);
	endpoint->ip6 = endpoint->ip != 0 ? (struct ip_address){0} : *address;
}

int
endpoint_compare(const struct endpoint *one, const struct endpoint *other)
{
	struct ip_address addresses[] = {endpoint_get_address(one), endpoint_get_address(other)};

	if (one->rdma.qkey != other->rdma.qkey)
		return one->rdma.qkey < other->rdma.qkey ? -1 : 1;
	return memcmp(&addresses[0], &addresses[1], sizeof(addresses[0]));
}

const char *
endpoint_address(const struct endpoint *endpoint, char text[ENDPOINT_TEXT_BYTES])
{
	struct ip_address address = endpoint_get_address(endpoint);

	return address_text(&address, text);
}

const char *
endpoint_describe(const struct endpoint *endpoint, uint32_t lane,
		  char text[2 * ENDPOINT_TEXT_BYTES])
{
	char address[ENDPOINT_TEXT_BYTES];

	endpoint_address(endpoint, address);
	if (endpoint_is_rdma(endpoint))
		snprintf(text, 2 * (size_t)ENDPOINT_TEXT_BYTES, "%s, GID %s, QP %u",
			 endpoint_network(endpoint), address,
			 endpoint->rdma.qpn[lane % endpoint->rdma.qps]);
	else
		snprintf(text, 2 * (size_t)ENDPOINT_TEXT_BYTES,
			 endpoint->ip != 0 ? "UDP %s:%u" : "UDP [%s]:%u", address,
			 endpoint->udp_port + lane);
	return text;
}
