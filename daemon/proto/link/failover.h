/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Moves a link off a rail that has died, and back. A link's packets travel on the path of one lane,
 * its carrier, which is normally its own lane. Nothing else in a link depends on the path.
 *
 * A stalled link sends full-size probes on its carrier and on one other. It moves once the other
 * has answered in several rounds and its own in none, and tells the peer, whose acknowledgements
 * must come the same way. A peer that is late or gone answers on neither, so nothing moves.
 */
#pragma once

#include "proto/link/link_state.h"

/* Whenever the link's timers are looked at. */
void failover_expire(struct link *link);

/* While a link that has moved is in use, so that an idle one sends nothing. */
void failover_try_home(struct link *link);

/* A PACKET_RAIL_PROBE, which the caller keeps. */
void failover_receive(struct link *link, const struct wire_header *header, uint32_t bytes);
