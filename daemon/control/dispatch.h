/* SPDX-License-Identifier: Apache-2.0 */
/* Routes what happens on peer connections to the parts that care. */
#pragma once

#include "control/peer.h"

/* Returns false if the message, which may be NULL, is malformed. */
bool dispatch_message(struct peer *peer, json_t *message);

void dispatch_peer_ready(struct peer *peer);

/* Everyone forgets the peer, whose `reason` is set. */
void dispatch_peer_lost(struct peer *peer);
