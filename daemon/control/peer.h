/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A TCP connection to another daemon, or to this one, carrying JSON messages. A daemon speaks about
 * its groups over connections that it dialled, and answers on the connection that asked.
 */
#pragma once

#include "control/auth.h"
#include "control/control.h"

#define PEER_ADDRESS_BYTES 272 /* a host name and a port */

enum peer_state {
	PEER_GREETING,
	PEER_PROVING, /* greeted; the cluster key is not proved yet */
	PEER_READY,
	PEER_CLOSING,
};

struct peer {
	LIST_ENTRY(peer) entry;
	struct control *control;
	struct bufferevent *socket;
	struct resolution *resolution;
	struct event *closer;
	enum peer_state state;
	bool dialled;
	char address[PEER_ADDRESS_BYTES]; /* as dialled, or where it came from */
	struct daemon_info info;	  /* once ready */
	json_t *unsent;			  /* until ready */
	char *own_hello;
	struct auth_stream sending, receiving;
	uint64_t frames_received;
	uint32_t users;
	uint32_t unused_ticks;
	uint32_t silent_ticks; /* not a time, so that a pause of this daemon blames no peer */
	uint32_t quiet_ticks;  /* since this side last sent */
	struct error reason;   /* once closing; a clause, such as "the connection was reset" */
};

/* Takes over a connection that the listener accepted. */
void peer_accept(struct control *control, int fd, const struct sockaddr *address);

/*
 * A connection to "host" or "host:port", shared and made on demand. An overdue one is not shared,
 * so there can be several to one daemon. It stays valid until peer_put(), or until
 * dispatch_peer_lost() announces its end, which never happens inside a call made here.
 */
struct peer *peer_get(struct control *control, const char *address);
void peer_put(struct peer *peer);

/* It has missed heartbeats, so either end may give it up even if the network works again. */
bool peer_is_overdue(const struct peer *peer);

/* Takes the message. peer may be NULL. */
void peer_send(struct peer *peer, json_t *message);

void peers_tick(struct control *control);

/* At exit. Announces nothing. */
void peers_free(struct control *control);
