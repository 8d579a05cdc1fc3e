/* SPDX-License-Identifier: Apache-2.0 */
#include "util/address.h"

#include <arpa/inet.h>

struct ip_address
address_of_ipv4(uint32_t ip)
{
	return (struct ip_address){.in6.s6_addr32 = {0, 0, ip != 0 ? htonl(0xffff) : 0, htonl(ip)}};
}

uint32_t
address_ipv4(const struct ip_address *address)
{
	return IN6_IS_ADDR_V4MAPPED(&address->in6) ? ntohl(address->in6.s6_addr32[3]) : 0;
}

bool
address_parse(const char *text, struct ip_address *address)
{
	struct in_addr in;

	if (inet_pton(AF_INET, text, &in) != 1)
		return inet_pton(AF_INET6, text, &address->in6) == 1;
	*address = address_of_ipv4(ntohl(in.s_addr));
	return true;
}

const char *
address_text(const struct ip_address *address, char text[ADDRESS_TEXT_BYTES])
{
	if (address_ipv4(address) != 0)
		return inet_ntop(AF_INET, &address->in6.s6_addr32[3], text, ADDRESS_TEXT_BYTES);
	return inet_ntop(AF_INET6, &address->in6, text, ADDRESS_TEXT_BYTES);
}

struct ip_address
address_of_socket(const struct sockaddr *socket)
{
	if (socket->sa_family == AF_INET6)
		return (struct ip_address){((const struct sockaddr_in6 *)socket)->sin6_addr};
	return address_of_ipv4(
		socket->sa_family == AF_INET
			? ntohl(((const struct sockaddr_in *)socket)->sin_addr.s_addr)
			: 0);
}

union socket_address
address_to_socket(const struct ip_address *address, uint16_t port)
{
	union socket_address out = {.in6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};

	if (address_ipv4(address) != 0)
		out.in = (struct sockaddr_in){
			AF_INET, htons(port), {address->in6.s6_addr32[3]}, {0}};
	else
		out.in6.sin6_addr = address->in6;
	return out;
}
