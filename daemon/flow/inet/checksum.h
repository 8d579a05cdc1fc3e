/* SPDX-License-Identifier: Apache-2.0 */
/* The Internet checksum (RFC 1071). Sums are of 16-bit words as they lie in memory. */
#pragma once

#include <stdint.h>

/* bytes is below 65536. Sums may be added to each other before they are folded. */
uint64_t checksum_add(const uint8_t *data, uint32_t bytes);

static inline uint16_t
checksum_fold(uint64_t sum)
{
	sum = (sum & UINT32_MAX) + (sum >> 32);
	sum = (sum & UINT16_MAX) + (sum >> 16);
	sum = (sum & UINT16_MAX) + (sum >> 16);
	return (uint16_t)((sum & UINT16_MAX) + (sum >> 16));
}
