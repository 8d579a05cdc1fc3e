/* SPDX-License-Identifier: Apache-2.0 */
/* Proves that a path carries full-size packets, or finds the size that it does carry. */
#pragma once

#include "proto/link/link_state.h"

/* For a new link, which needs no probe if another has just proved its path. */
void probe_start(struct link *link);

/* Sends a round of probes, and sets probe_ns for the next. */
void probe_send(struct link *link);

/* Takes a probe or a reply, in a packet of this many bytes. */
void probe_receive(struct link *link, const struct wire_header *header, uint32_t bytes);
