/* SPDX-License-Identifier: Apache-2.0 */
/* IPv4 and IPv6 addresses in one type. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#define ADDRESS_TEXT_BYTES INET6_ADDRSTRLEN

/* All zero: unset, or any address. IPv4 is mapped, as in ::ffff:10.0.0.1. */
struct ip_address {
	struct in6_addr in6;
};

union socket_address {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* IPv4 numbers are in host byte order. 0 stands for unset, and for any IPv6 address. */
struct ip_address address_of_ipv4(uint32_t ip);
uint32_t address_ipv4(const struct ip_address *address);

static inline bool
address_is_set(const struct ip_address *address)
{
	return !IN6_IS_ADDR_UNSPECIFIED(&address->in6);
}

/* Numbers only, without brackets. */
bool address_parse(const char *text, struct ip_address *address);

/* Such as "10.0.0.1" or "fd00::1". Returns text. */
const char *address_text(const struct ip_address *address, char text[ADDRESS_TEXT_BYTES]);

/* Unset if the family is neither IPv4 nor IPv6. */
struct ip_address address_of_socket(const struct sockaddr *socket);

/* AF_INET for an IPv4 address, else AF_INET6. Either may be passed with the union's size. */
union socket_address address_to_socket(const struct ip_address *address, uint16_t port);
