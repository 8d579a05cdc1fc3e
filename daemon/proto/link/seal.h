/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Encrypts and authenticates a lane's packets with AES-128-OCB. The header stays readable, and a
 * trailer holds the packet's count and its tag. Each direction of each link has its own keys and
 * counts every transmission, resends included, so no nonce repeats. One thread uses a seal.
 */
#pragma once

#include "plan/layout.h"
#include "util/packet.h"

enum seal_verdict { SEAL_VALID, SEAL_FORGED, SEAL_REPLAYED };

/* False if libgcrypt withholds the cipher, as in FIPS mode. The control thread calls it first. */
bool seal_is_available(void);

/* NULL unless the group is sealed. */
struct seal *seal_create(const struct group_layout *layout, uint32_t lane);
void seal_destroy(struct seal *seal); /* accepts NULL */

/* Fills `sealed`, a new packet, with SEAL_TRAILER_BYTES more than the plain one. */
void seal_packet(struct seal *seal, uint32_t node, const struct packet *plain,
		 struct packet *sealed);

/* Decrypts, in place, a packet that wire_header_of() accepts. Only a valid one may then be read. */
enum seal_verdict seal_open(struct seal *seal, struct packet *packet);
