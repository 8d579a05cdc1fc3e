/* SPDX-License-Identifier: Apache-2.0 */
/*
 * After an outage, TCP's backoff can keep a connection silent for as long again. So shortly before
 * giving up, its dialler opens spare connections to the same daemon. While one of those is heard
 * from, both ends go on waiting for the old one.
 */
#include "control/peer/liveness.h"

#include "util/util.h"

#include <errno.h>
#include <string.h>

#define SILENCE_PERCENT 94 /* of control.peer_timeout_ms, as are the next two */
#define OUTAGE_PERCENT 80
#define HEARTBEAT_PERCENT 8
#define REPORTING_TICKS 2 /* for the error to reach the ranks */
#define MAX_HEARTBEAT_TICKS (500 / TICK_MS)
#define SPARE_TICKS (1000 / TICK_MS) /* until TCP would repeat a SYN */
#define UNUSED_TICKS (30000 / TICK_MS)

static uint32_t
ticks_of(const struct peers *peers, uint32_t percent)
{
	return peers->self->settings->control.peer_timeout_ms * percent / 100 / TICK_MS;
}

/* Whether another connection shows that TCP gets through to this daemon, in this direction. */
static bool
has_spare(const struct peer *silent)
{
	const struct peer *peer;

	LIST_FOREACH (peer, &silent->peers->all, entry) {
		if (peer->state == PEER_READY && peer->info.id == silent->info.id &&
		    peer->dialled == silent->dialled && !peer_is_overdue(peer)) {
			return true;
		}
	}
	return false;
}

/* One a tick, however many connections to that address are silent. */
static void
dial_spare(const struct peer *silent)
{
	const struct peer *peer;

	LIST_FOREACH (peer, &silent->peers->all, entry) {
		if (peer->dialled && peer->state == PEER_GREETING && peer->silent_ticks == 0 &&
		    strcmp(peer->address, silent->address) == 0) {
			return;
		}
	}
	peer_dial(silent->peers, silent->address);
}

static void
review_silence(struct peer *peer)
{
	const struct peers *peers = peer->peers;
	uint32_t limit =
		MIN(ticks_of(peers, SILENCE_PERCENT), ticks_of(peers, 100) - REPORTING_TICKS);
	bool is_critical = peer->silent_ticks + MIN(SPARE_TICKS, limit / 2) > limit;
	bool is_excused = is_critical && peer->state == PEER_READY && has_spare(peer);
	char reason[64];

	if (peer->silent_ticks > (is_excused ? 2 * limit : limit)) {
		snprintf(reason, sizeof(reason), "it was silent for %.1f s",
			 (peer->silent_ticks - 1) * TICK_MS / 1e3);
		peer_close(peer, -EHOSTUNREACH, reason);
	} else if (peer->dialled && peer->state == PEER_READY && is_critical && !is_excused) {
		dial_spare(peer);
	} else if (peer->dialled && peer->state == PEER_GREETING && peer->users > 0 &&
		   peer->silent_ticks == ticks_of(peers, OUTAGE_PERCENT) + 1) {
		peer_redial(peer);
	}
}

/* New connections go in at the head of the list, so this pass does not meet them. */
void
liveness_tick(struct peers *peers)
{
	uint32_t heartbeat_ticks = MIN(ticks_of(peers, HEARTBEAT_PERCENT), MAX_HEARTBEAT_TICKS);
	struct peer *peer;

	LIST_FOREACH (peer, &peers->all, entry) {
		peer->silent_ticks++;
		review_silence(peer);
		if (peer->dialled && peer->users == 0 &&
		    ++peer->unused_ticks >
			    (peer->state == PEER_READY ? UNUSED_TICKS : SPARE_TICKS)) {
			peer_close(peer, -ECONNRESET, "it is no longer needed");
		} else if (peer->state == PEER_READY && ++peer->quiet_ticks >= heartbeat_ticks) {
			peer_send_heartbeat(peer);
		}
	}
}
