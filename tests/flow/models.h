/* SPDX-License-Identifier: Apache-2.0 */
/* What each NIC's driver offers and refuses, as read from DPDK 22.11's sources. */
#pragma once

#include <stdint.h>

enum trait {
	HAS_FLOW = 1 << 0,
	HAS_ISOLATION = 1 << 1,
	HAS_RSS = 1 << 2,
	HAS_OFFLOADS = 1 << 3,
	HAS_INTERRUPTS = 1 << 4,
	REFUSES_PROTOCOL = 1 << 5,
	REFUSES_ADDRESS = 1 << 6,
	REFUSES_QUEUE_0 = 1 << 7,
	NEEDS_POWER_OF_TWO_QUEUES = 1 << 8,
	MODERN = HAS_RSS | HAS_OFFLOADS | HAS_INTERRUPTS,
};

struct model {
	const char *name;
	const char *driver;
	uint16_t max_queues;
	uint16_t max_mtu;
	uint32_t max_rules;
	unsigned traits;
};

static const struct model models[] = {
	{"mlx5", "mlx5_pci", 64, 9978, 128, MODERN | HAS_FLOW | HAS_ISOLATION},
	/* Isolates, takes some rules and then fails, which leaves the most to undo. */
	{"mlx5-failing", "mlx5_pci", 64, 9978, 1, MODERN | HAS_FLOW | HAS_ISOLATION},
	{"i40e", "net_i40e", 64, 9702, 128, MODERN | HAS_FLOW | REFUSES_PROTOCOL},
	{"iavf", "net_iavf", 16, 9702, 0, MODERN | HAS_FLOW | REFUSES_PROTOCOL},
	{"iavf-director", "net_iavf", 16, 9702, 128, MODERN | HAS_FLOW | REFUSES_PROTOCOL},
	{"ice", "net_ice", 64, 9702, 128, MODERN | HAS_FLOW},
	{"ixgbe-82599", "net_ixgbe", 64, 15854, 128, MODERN | HAS_FLOW},
	{"ixgbe-x550", "net_ixgbe", 64, 15854, 128, MODERN | HAS_FLOW | REFUSES_PROTOCOL},
	{"ixgbe-vf", "net_ixgbe_vf", 4, 9710, 0, MODERN | NEEDS_POWER_OF_TWO_QUEUES},
	{"igb-82576", "net_e1000_igb", 16, 9710, 8, MODERN | HAS_FLOW},
	{"igb-i350", "net_e1000_igb", 8, 9710, 8, MODERN | HAS_FLOW | REFUSES_ADDRESS},
	{"bnxt", "net_bnxt", 64, 9574, 128, MODERN | HAS_FLOW | REFUSES_PROTOCOL | REFUSES_QUEUE_0},
	{"bnxt-vf", "net_bnxt", 8, 9574, 0, MODERN | HAS_FLOW | REFUSES_PROTOCOL | REFUSES_QUEUE_0},
	{"ena", "net_ena", 2, 9001, 0, MODERN},
	{"virtio", "net_virtio", 1, 9698, 0, HAS_INTERRUPTS},
	{"virtio-multiqueue", "net_virtio", 4, 9698, 0, HAS_INTERRUPTS},
	{"em", "net_e1000_em", 2, 1500, 0, HAS_OFFLOADS},
};
