/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A control connection to another daemon, or to this one: greeting, authentication and
 * messages. It does no I/O. A daemon speaks about its groups over connections that it dialled, and
 * answers on the connection that asked.
 */
#pragma once

#include "control/peer/auth.h"
#include "control/peer/message.h"

#include <sys/queue.h>

enum peer_state {
	PEER_GREETING,
	PEER_AUTHENTICATING, /* greeted; the cluster key is not proved yet */
	PEER_READY,
	PEER_CLOSING,
};

#define PEER_BUCKETS 256

/* What this daemon has said of itself. Connections that were told the same share one. */
struct greeting {
	struct daemon_info info;
	char *text;
	uint32_t users;
};

struct peer {
	LIST_ENTRY(peer) entry;
	LIST_ENTRY(peer) bucket; /* if it was dialled */
	struct peers *peers;
	void *socket; /* belongs to the peer_io */
	enum peer_state state;
	bool dialled;
	char address[PEER_ADDRESS_BYTES]; /* as dialled, or where it came from */
	struct daemon_info info;	  /* once greeted */
	json_t *unsent;			  /* [id, text] of each message, until it is ready */
	struct greeting *greeting;	  /* NULL until it has been sent */
	struct auth_stream sending, receiving;
	bool sealed; /* after the greetings, since both ends have a key and can seal */
	uint64_t frames_received;
	uint32_t users;
	uint32_t unused_ticks;
	uint32_t silent_ticks; /* not a time, so that a pause of this daemon blames no peer */
	uint32_t quiet_ticks;  /* since this side last sent */
	struct error reason;   /* once closing; a clause, such as "the connection was reset" */
};

/* A byte stream for each peer: TCP, or the simulator's model of it. */
struct peer_io {
	/* Sets peer->socket, which buffers writes until it has connected to peer->address. */
	void (*dial)(struct peer_io *io, struct peer *peer);
	void (*write)(struct peer *peer, const void *data, size_t bytes);
	void (*close)(struct peer *peer); /* after one last try to send what was written */

	bool greets; /* it calls peer_greet() itself, once it knows its end's address */

	/* May be NULL. Makes this daemon answer at the address too, if its host has it. */
	void (*listen)(struct peer_io *io, const char *address);

	uint64_t (*least_rtt_ns)(const struct peer *peer); /* may be NULL; 0 if unknown */
};

/* None is called from inside peer_get(), peer_send() or peer_close(). */
struct peer_events {
	void *context;
	void (*changed)(void *context, struct peer *peer); /* ready; or closing, and then freed */
	/* False if the message makes no sense, which ends the connection. */
	bool (*message)(void *context, struct peer *peer, const struct message *message);
};

struct peers {
	struct self *self;
	const struct cluster_key *key; /* NULL without one */
	struct peer_io *io;
	struct peer_events events;
	LIST_HEAD(, peer) all;
	LIST_HEAD(peer_list, peer) dialled[PEER_BUCKETS]; /* by a hash of the address */
	struct greeting *newest_greeting;		  /* NULL once it has no users */
	uint32_t not_ready;				  /* of those that it has accepted */
	uint32_t closing;
};

/* ---- For the rest of the control thread ---- */

/*
 * A connection to "host" or "host:port", shared and made on demand. It is valid until peer_put() or
 * it closes. One that is overdue, or is known to lead to another daemon than the one given (0:
 * any), is not shared. If it is not ready yet, the caller must check the daemon once it is.
 */
struct peer *peer_get(struct peers *peers, const char *address, uint64_t daemon);
void peer_put(struct peer *peer);

/* peer may be NULL. */
void peer_send(struct peer *peer, const struct message *message);

/* The same for a message that is already encoded. */
void peer_send_text(struct peer *peer, uint64_t id, const char *text);

/* Takes back the message with this id, if it has not been written yet. peer may be NULL. */
bool peer_retract(struct peer *peer, uint64_t id);

/* It has missed heartbeats, so either end may give it up even if the network works again. */
bool peer_is_overdue(const struct peer *peer);

/* Whether the daemon at the far end of a lost connection can no longer speak about its groups. */
bool peer_was_last_accepted(const struct peer *lost);

/* Announces and frees the connections that have closed. */
void peers_settle(struct peers *peers);

/* ---- For liveness.c ---- */

/* A new connection that nobody uses yet. */
struct peer *peer_dial(struct peers *peers, const char *address);

/* Starts again on a new socket. Only while nothing has been received. */
void peer_redial(struct peer *peer);
void peer_send_heartbeat(struct peer *peer);

/* ---- For the peer_io ---- */

struct peer *peer_accept(struct peers *peers, void *socket, const char *address);

void peer_greet(struct peer *peer, const struct daemon_info *own);

/* Takes the whole frames at the start of data, and returns their length. */
size_t peer_receive(struct peer *peer, const uint8_t *data, size_t bytes, uint64_t now_ns);

/* The first reason stands. */
void peer_close(struct peer *peer, int code, const char *reason);
