/* SPDX-License-Identifier: Apache-2.0 */
/* What each NIC's driver offers and refuses, as read from DPDK's sources. */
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
	BIFURCATED = 1 << 9, /* sets the kernel's MTU, and a rule takes frames from the kernel */
	SHARES_INTERRUPT = 1 << 10,	     /* among all its queues */
	HOLDS_FRAMES_WHILE_MASKED = 1 << 11, /* passes them on only in fours */
	HOLDS_FRAMES_AT_FIRST = 1 << 12,     /* likewise, until its interrupt is first switched */
	ADDS_TO_CHECKSUM = 1 << 13,	     /* which must hold the pseudo-header's sum */
	PREPARES_CHECKSUM = 1 << 14,
	CHAINS_FRAMES = 1 << 15,
	COUNTS_NO_CRC = 1 << 16, /* in its largest frame */
	RESET_CHANGES_MAC = 1 << 17,
	RESETS_BY_WATCHDOG = 1 << 18, /* an rte_timer on the thread that started it */
	RECOVERS_BY_ITSELF = 1 << 19, /* and loses its rules and interrupts */
	NEVER_INTERRUPTS = 1 << 20,   /* although it takes the calls */

	MODERN = HAS_RSS | HAS_OFFLOADS | HAS_INTERRUPTS,
	INTEL = MODERN | ADDS_TO_CHECKSUM | PREPARES_CHECKSUM,
	MLX5 = MODERN | HAS_FLOW | HAS_ISOLATION | BIFURCATED,
	IAVF = INTEL | HAS_FLOW | REFUSES_PROTOCOL | HOLDS_FRAMES_AT_FIRST | RESET_CHANGES_MAC,
	BNXT = MODERN | HAS_FLOW | REFUSES_PROTOCOL | REFUSES_QUEUE_0 | RECOVERS_BY_ITSELF |
	       NEVER_INTERRUPTS,
	GVE = HAS_OFFLOADS | ADDS_TO_CHECKSUM | CHAINS_FRAMES | COUNTS_NO_CRC,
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
	{"mlx5", "mlx5_pci", 64, 9978, 128, MLX5},
	/* Isolates, takes some rules and then fails, which leaves the most to undo. */
	{"mlx5-failing", "mlx5_pci", 64, 9978, 1, MLX5},
	{"i40e", "net_i40e", 64, 9702, 128,
	 INTEL | HAS_FLOW | REFUSES_PROTOCOL | HOLDS_FRAMES_WHILE_MASKED},
	{"iavf", "net_iavf", 16, 9702, 0, IAVF | SHARES_INTERRUPT},
	{"iavf-director", "net_iavf", 16, 9702, 128, IAVF},
	{"ice", "net_ice", 64, 9702, 128, INTEL | HAS_FLOW},
	{"ixgbe-82599", "net_ixgbe", 64, 15854, 128, INTEL | HAS_FLOW},
	{"ixgbe-x550", "net_ixgbe", 64, 15854, 128, INTEL | HAS_FLOW | REFUSES_PROTOCOL},
	{"ixgbe-vf", "net_ixgbe_vf", 4, 9710, 0,
	 INTEL | NEEDS_POWER_OF_TWO_QUEUES | SHARES_INTERRUPT},
	{"igb-82576", "net_e1000_igb", 16, 9710, 8, INTEL | HAS_FLOW},
	{"igb-i350", "net_e1000_igb", 8, 9710, 8, INTEL | HAS_FLOW | REFUSES_ADDRESS},
	{"bnxt", "net_bnxt", 64, 9574, 128, BNXT},
	{"bnxt-vf", "net_bnxt", 8, 9574, 0, BNXT},
	{"ena", "net_ena", 2, 9001, 0,
	 MODERN | ADDS_TO_CHECKSUM | PREPARES_CHECKSUM | RESETS_BY_WATCHDOG},
	{"gve", "net_gve", 8, 1460, 0, GVE},
	{"gve-jumbo", "net_gve", 8, 8896, 0, GVE},
	{"virtio", "net_virtio", 1, 9698, 0, HAS_INTERRUPTS},
	{"virtio-multiqueue", "net_virtio", 4, 9698, 0, HAS_INTERRUPTS},
	{"em", "net_e1000_em", 2, 1500, 0, HAS_OFFLOADS | ADDS_TO_CHECKSUM | PREPARES_CHECKSUM},
};
