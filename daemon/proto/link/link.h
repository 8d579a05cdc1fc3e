/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One lane's connection to one node: streams of records that arrive once and in order. A receiver
 * holds what it cannot use yet and hands out credit as it consumes, so a late rank stops its
 * senders without a single resend. The layers above never see loss.
 */
#pragma once

#include "proto/link/link_state.h"

void link_init(struct link *link, struct link_set *set, uint32_t node);
void link_destroy(struct link *link);

/* Drops what is unsent or unacknowledged. What has arrived can still be read. */
void link_close(struct link *link);

/* Takes the packet, whose header names this link. */
void link_receive(struct link *link, struct packet *packet);

/*
 * Sends what the links have pending: records, resends, credit and acknowledgements. With
 * more_to_come, another flush follows at once. Returns whether the lcore's lanes need another poll.
 */
bool link_set_flush(struct link_set *set, bool more_to_come);

/* Acts on due timers; a flush must follow. False if the path is dead. */
bool link_expire(struct link *link);

static inline bool
link_drained(const struct link *link)
{
	return link->sent.oldest == link->sent.next && link->queue.oldest == link->queue.next &&
	       link->open_packets == 0;
}
