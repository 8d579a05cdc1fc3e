/* SPDX-License-Identifier: Apache-2.0 */
/* What the library and the daemon both ask about this host's network. */
#pragma once

#include <netdb.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * Reads HOST, HOST:PORT, an IPv6 address, or one in brackets with or without a port. *port is left
 * alone if the text has none.
 */
bool host_port_split(const char *text, char *host, size_t host_bytes, uint16_t *port);

/* Leaves out a port of 0. */
void host_port_join(char *text, size_t text_bytes, const char *host, uint16_t port);

/* Of a name's addresses: IPv4, which every release speaks, unless only IPv6 has a route. */
const struct addrinfo *network_choose(const struct addrinfo *found);

/* The address that this host would send from. Sends nothing. False without a route. */
bool network_source(const struct sockaddr *to, struct sockaddr_storage *from);

/* The address alone, in numbers. */
void network_text(const struct sockaddr *address, char text[INET6_ADDRSTRLEN]);

bool network_is_loopback(const struct sockaddr *address);

/* Whether it is one of this host's own. */
bool network_is_local(const struct sockaddr *address);

/* Tells this network namespace from any other, until the next boot. 24 bits; 0 if unknown. */
uint32_t network_host_tag(void);

/* FNV-1a. Start with HASH_START. */
#define HASH_START UINT64_C(0xcbf29ce484222325)
uint64_t hash_text(uint64_t hash, const char *text);
