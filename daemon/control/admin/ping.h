/* SPDX-License-Identifier: Apache-2.0 */
/* "ping": probes over the data path to another daemon, once that has agreed to answer. */
#pragma once

#include "control/admin/context.h"

#define PING_MAX_DURATION_MS 60000
#define PING_MAX_WAIT_MS 5000
#define PING_MAX_WINDOW 4096

stats_command ping_start;
void ping_on_message(struct admin *admin, struct peer *peer, const struct message *message);
void ping_on_lcore_done(struct lcore_message *message);
void pings_on_peer_lost(struct admin *admin, const struct peer *peer);
void pings_tick(struct admin *admin);

/* Gives no answer. Frees it, now or once the lcore has handed it back. */
void ping_end(struct ping *ping);
