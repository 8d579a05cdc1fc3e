/* SPDX-License-Identifier: Apache-2.0 */
/* MAC and IPv4 addresses as numbers, first octet highest, and as text. */
#pragma once

#include "flow/transport.h"
#include "util/text.h"

#include <arpa/inet.h>
#include <stdio.h>

#define MAC_BROADCAST UINT64_C(0xffffffffffff)

/* The text lasts until the end of the block. */
#define MAC_TEXT(mac)                                                                              \
	text_of_mac(mac_store((uint8_t[MAC_BYTES]){0}, mac), (char[MAC_TEXT_BYTES]){0})
#define IP_TEXT(ip) text_of_ip(ip, (char[IP_TEXT_BYTES]){0})

static inline uint64_t
mac_load(const uint8_t *bytes)
{
	uint32_t high = (uint32_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];

	return (uint64_t)high << 16 | (uint16_t)(bytes[4] << 8 | bytes[5]);
}

/* Returns bytes. */
static inline uint8_t *
mac_store(uint8_t *bytes, uint64_t mac)
{
	return memcpy(bytes, &(uint64_t){htobe64(mac << 16)}, MAC_BYTES);
}
