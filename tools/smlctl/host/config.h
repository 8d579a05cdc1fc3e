/* SPDX-License-Identifier: Apache-2.0 */
/* Reads a daemon's configuration file. Judging its values is left to `smld --check`. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* The defaults of docs/configuration.md that set-up builds on. */
#define DEFAULT_CONTROL_PORT 7730
#define DEFAULT_UDP_PORT 7740
#define DEFAULT_MTU 1500
#define DEFAULT_BUFFERS_MIB 128
#define PRIVATE_BUFFERS_MIB 24
#define MIN_MTU 576
#define MAX_MTU 9600
#define MAX_PORTS 16
#define MAX_LCORES 16 /* of one port */
#define MAX_DAEMON_LCORES 64
#define UDP_PORTS_PER_DAEMON 16

/* An object with keys such as "port.mtu", or NULL and *problem as "line N: cause". */
json_t *config_parse(const char *text, const char **problem);

/* The same for an instance's file; empty if that is missing or broken. */
json_t *config_values(const char *instance);

long config_number(const json_t *values, const char *key, long otherwise);
long config_lcore_count(const json_t *values);
const char *config_socket(const json_t *values);

/* The PCI address in port.device, in full; NULL for a virtual device or none. */
const char *config_pci_address(const json_t *values);

/* Whether port.device is "udp", with or without arguments. */
bool config_is_udp(const json_t *values);

/* Ports go by the number in their section's name, which is 0 for "port". */
const char *config_port_section(int port);

/* Stores the numbers of the ports that have a device, ascending, and returns how many. */
int config_ports(const json_t *values, int ports[MAX_PORTS]);

/* The values of a daemon that has only this port, as "port", and only that port's lcores. */
json_t *config_of_port(const json_t *values, int port);
