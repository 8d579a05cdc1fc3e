/* SPDX-License-Identifier: Apache-2.0 */
/* The PCI cards that need more than vfio-pci. The daemon and smlctl both check for them. */
#pragma once

#include <glob.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#define ICE_PACKAGE "/lib/firmware/intel/ice/ddp/ice.pkg"

enum card {
	CARD_OTHER,
	CARD_ENA,
	CARD_ICE, /* Intel's 800 series, but not its virtual functions */
	CARD_MANA,
	CARD_MLX4,
	CARD_MLX5,
	CARD_X710_VF,
};

static inline enum card
card_of(long vendor, long device)
{
	static const struct {
		long vendor, first, last;
		enum card card;
	} ids[] = {
		{0x1414, 0x0000, 0xffff, CARD_MANA},	{0x15b3, 0x0000, 0x1010, CARD_MLX4},
		{0x15b3, 0x1011, 0xffff, CARD_MLX5},	{0x1d0f, 0x0000, 0xffff, CARD_ENA},
		{0x8086, 0x1248, 0x124f, CARD_ICE},	{0x8086, 0x1261, 0x1267, CARD_ICE},
		{0x8086, 0x12d1, 0x12de, CARD_ICE},	{0x8086, 0x151d, 0x151d, CARD_ICE},
		{0x8086, 0x154c, 0x154c, CARD_X710_VF}, {0x8086, 0x1571, 0x1571, CARD_X710_VF},
		{0x8086, 0x1591, 0x159b, CARD_ICE},	{0x8086, 0x188a, 0x189a, CARD_ICE},
		{0x8086, 0x579c, 0x579f, CARD_ICE},
	};

	for (size_t i = 0; i < sizeof(ids) / sizeof(ids[0]); i++)
		if (vendor == ids[i].vendor && (uint16_t)device >= ids[i].first &&
		    (uint16_t)device <= ids[i].last)
			return ids[i].card;
	return CARD_OTHER;
}

/* The kernel driver that a card must keep under DPDK, or NULL. */
static inline const char *
card_bifurcated_driver(enum card card)
{
	switch (card) {
	case CARD_MANA:
		return "mana";
	case CARD_MLX4:
		return "mlx4_core";
	case CARD_MLX5:
		return "mlx5_core";
	default:
		return NULL;
	}
}

/* Looks where DPDK's ice driver does, under a root folder. A file may be named after one card. */
static inline bool
card_has_ice_package(const char *root)
{
	char pattern[PATH_MAX];
	bool readable = false;
	glob_t found = {0};

	snprintf(pattern, sizeof(pattern),
		 "%s/lib/firmware/{updates/,}intel/ice/ddp/ice{,-????????????????}.pkg{,.xz,.zst}",
		 root);
	glob(pattern, GLOB_BRACE, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++)
		readable |= access(found.gl_pathv[i], R_OK) == 0;
	globfree(&found);
	return readable;
}
