/* SPDX-License-Identifier: Apache-2.0 */
/* What a sender learns from its peer: credit, acknowledgements and losses. */
#pragma once

#include "proto/link/link_state.h"

/* For any packet from the peer. */
void feedback_take(struct link *link, const struct packet *packet);

/* Returns whether it gave up any packet. */
bool feedback_detect_losses(struct link *link);
