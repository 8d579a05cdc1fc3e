/* SPDX-License-Identifier: Apache-2.0 */
/* MAC and IPv4 addresses as numbers, first octet highest, and as text. */
#pragma once

#include "core/port_control.h"

#include <stdio.h>

#define MAC_BROADCAST UINT64_C(0xffffffffffff)

static inline uint64_t
mac_load(const uint8_t *bytes)
{
	uint32_t high = (uint32_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];

	return (uint64_t)high << 16 | (uint16_t)(bytes[4] << 8 | bytes[5]);
}

static inline void
mac_store(uint8_t *bytes, uint64_t mac)
{
	for (int i = 0; i < MAC_BYTES; i++)
		bytes[i] = (uint8_t)(mac >> (8 * (MAC_BYTES - 1 - i)));
}

/* Returned by value, so that mac_text(mac).text can be an argument of printf(). */
struct address_text {
	char text[18];
};

static inline struct address_text
mac_text(uint64_t mac)
{
	struct address_text out;
	uint8_t b[MAC_BYTES];

	mac_store(b, mac);
	snprintf(out.text, sizeof(out.text), "%02x:%02x:%02x:%02x:%02x:%02x", b[0], b[1], b[2],
		 b[3], b[4], b[5]);
	return out;
}

static inline struct address_text
ip_text(uint32_t ip)
{
	struct address_text out;

	snprintf(out.text, sizeof(out.text), "%u.%u.%u.%u", ip >> 24, ip >> 16 & 0xff,
		 ip >> 8 & 0xff, ip & 0xff);
	return out;
}
