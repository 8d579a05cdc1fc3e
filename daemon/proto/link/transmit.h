/* SPDX-License-Identifier: Apache-2.0 */
/* Writes a packet's header, which always carries credit and acknowledgements, and sends it. */
#pragma once

#include "proto/link/link_state.h"

/* The caller keeps a packet with records, and has set its sequence. */
void transmit(struct link *link, struct packet *packet, uint8_t kind, uint32_t number);

/* Any other kind: a header, padded with zeros to this many bytes. */
void transmit_empty(struct link *link, enum packet_kind kind, uint32_t number, uint32_t bytes);

/* On the path of the lane `carrier`. */
void transmit_rail_probe(struct link *link, uint32_t carrier, enum rail_probe what);
