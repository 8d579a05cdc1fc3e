/* SPDX-License-Identifier: Apache-2.0 */
/* The kernel's interfaces, addresses and routes, as ip(8) reports them. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct network {
	json_t *interfaces; /* of `ip -json address` */
	json_t *routes;	    /* of `ip -json route`, from all tables, each with its "family" */
};

struct subnet {
	uint32_t ip; /* host order */
	uint32_t mask;
};

/* Returns NULL, or what went wrong. Prints nothing. */
const char *network_try_read(struct network *network);

/* Returns an exit_code. */
int network_read(struct network *network);

json_t *network_interface(const struct network *network, const char *name); /* or NULL */
const char *interface_path(const char *name, const char *attribute);
bool interface_is_synthetic(const char *name); /* Hyper-V's, as on Azure */

/* The interface and every bond, bridge and VLAN that rests on it, at any depth. */
json_t *network_stack(const char *name);

/* The interface that holds an IPv4 or IPv6 address, or NULL. */
const char *network_owner(const struct network *network, const char *address);

/* The IPv4 address by which `other` is in a subnet of `interface`, or NULL. */
const char *interface_neighbour_address(const json_t *interface, const json_t *other);

/* The first of the named interfaces that a route, or any of its next hops, leaves by; or NULL. */
const char *route_leaves_by(const json_t *route, const json_t *names);

/* Parses "10.0.0.1/24". */
bool subnet_parse(const char *text, struct subnet *subnet);
bool subnet_contains(const struct subnet *subnet, const char *address);
