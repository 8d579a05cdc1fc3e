/* SPDX-License-Identifier: Apache-2.0 */
/* Carries control connections over TCP. */
#pragma once

#include "control/peer/listener.h"
#include "control/peer/peer.h"

#define TCP_MEETING_PORTS 64

struct tcp_io {
	struct peer_io io;
	struct event_base *base;
	struct peers *peers;
	struct listener *listener;

	/* A private daemon's further listeners. One more closes the oldest. */
	struct listener *meetings[TCP_MEETING_PORTS];
	uint32_t next_meeting;
};

/* Listens on control.port, and becomes peers->io. Either way, tcp_close() must follow. */
int tcp_open(struct tcp_io *tcp, struct event_base *base, struct peers *peers, struct error *error);
void tcp_close(struct tcp_io *tcp);

/* Frees the ports at which groups have met, for another job's daemon. */
void tcp_close_meetings(struct tcp_io *tcp);
