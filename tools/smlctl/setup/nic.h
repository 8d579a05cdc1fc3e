/* SPDX-License-Identifier: Apache-2.0 */
/* A NIC as the kernel had it, and the way back to that. Every int returned is an exit_code. */
#pragma once

#include "tools/smlctl/host/network.h"

/*
 * Describes an interface or a PCI address as {pci, driver, name, mac, permanent_mac, mtu, up,
 * master, addresses, routes}. Addresses and routes have ip(8)'s fields. Without an interface
 * there are only the first two.
 */
int nic_describe(const struct network *network, const char *name_or_address, json_t **nic);

const char *nic_label(const json_t *nic); /* such as "eth1 (0000:3b:00.0)" */

/* The first global IPv4 address, as an entry of "addresses"; or NULL. */
json_t *nic_ipv4(const json_t *nic);

/* A router that the NIC's routes use and that a host at subnet can reach; or NULL. */
const char *nic_gateway(const json_t *nic, const struct subnet *subnet);

/* Fails if another card has taken the NIC's PCI address. */
int nic_check_identity(const struct network *network, const json_t *nic);

/* Once the driver is back: adds what the network manager has not restored by itself. */
int nic_restore(const json_t *nic);
