/* SPDX-License-Identifier: Apache-2.0 */
/* A frame is a 32-bit big-endian length, JSON, and after the greeting a tag if there is a key. */
#include "control/peer/peer.h"

#include "control/peer/seal.h"
#include "proto/link/seal.h"
#include "proto/link/wire.h"
#include "util/alloc.h"
#include "util/text.h"
#include "util/util.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_GREETING_BYTES (4 * KIB)
#define MAX_MESSAGE_BYTES (4 * MIB)
#define MAX_NOT_READY 4096 /* accepted connections */
#define OVERDUE_MS 1000	   /* two of the longest pauses between heartbeats */

/* Most frames are this, so it is neither encoded nor decoded. */
static const char heartbeat[] = "{\"type\":\"alive\"}";

void
peer_close(struct peer *peer, int code, const char *reason)
{
	if (peer->state == PEER_CLOSING) {
		return;
	}
	if (code == -EBADMSG ||
	    (!peer->dialled && peer->state != PEER_READY && code != -ESHUTDOWN)) {
		peer->peers->self->counters.peers_rejected++;
		log_warning("Dropped the control connection with %s: %s.", peer->address, reason);
	}
	error_set(&peer->reason, code, "%s", reason);
	peer->peers->not_ready -= !peer->dialled && peer->state < PEER_READY;
	peer->state = PEER_CLOSING;
	peer->peers->closing++;
}

static void
write_frame(struct peer *peer, const char *text)
{
	const struct peers *peers = peer->peers;
	size_t bytes = strlen(text);
	uint32_t length = htobe32((uint32_t)bytes);
	uint8_t tag[AUTH_TAG_BYTES];

	peers->io->write(peer, &length, sizeof(length));
	if (peer->sealed) {
		uint8_t *sealed = must_alloc(1, bytes + SEAL_TAG_BYTES);

		seal_message(&peer->sending, text, bytes, sealed);
		peers->io->write(peer, sealed, bytes + SEAL_TAG_BYTES);
		free(sealed);
	} else {
		peers->io->write(peer, text, bytes);
	}
	if (!peer->sealed && peers->key != NULL && text != peer->greeting->text) {
		auth_sign(&peer->sending, text, bytes, tag);
		peers->io->write(peer, tag, sizeof(tag));
	}
	peer->quiet_ticks = 0;
}

void
peer_send_text(struct peer *peer, uint64_t id, const char *text)
{
	if (peer != NULL && peer->state == PEER_READY) {
		write_frame(peer, text);
	} else if (peer != NULL && peer->state != PEER_CLOSING) {
		json_array_append_new(peer->unsent, json_pack("[I s]", (json_int_t)id, text));
	}
}

void
peer_send(struct peer *peer, const struct message *message)
{
	char *text = peer != NULL ? message_encode(message) : NULL;

	peer_send_text(peer, message->id, text);
	free(text);
}

bool
peer_retract(struct peer *peer, uint64_t id)
{
	for (size_t i = 0; peer != NULL && i < json_array_size(peer->unsent); i++) {
		if (json_integer_value(json_array_get(json_array_get(peer->unsent, i), 0)) ==
		    (json_int_t)id) {
			return json_array_remove(peer->unsent, i) == 0;
		}
	}
	return false;
}

void
peer_send_heartbeat(struct peer *peer)
{
	write_frame(peer, heartbeat);
}

static void
become_ready(struct peer *peer)
{
	peer->peers->not_ready -= !peer->dialled;
	peer->state = PEER_READY;
	for (size_t i = 0; i < json_array_size(peer->unsent); i++) {
		write_frame(peer,
			    json_string_value(json_array_get(json_array_get(peer->unsent, i), 1)));
	}
	json_decrefp(&peer->unsent);
	peer->peers->events.changed(peer->peers->events.context, peer);
}

static uint32_t
own_features(const struct peers *peers)
{
	bool can_seal = peers->key != NULL && seal_is_available();

	return peers->self->info.features & ~(can_seal ? 0 : FEATURE_SEALED);
}

static void
start_authenticating(struct peer *peer, const char *hello, size_t bytes)
{
	const struct cluster_key *key = peer->peers->key;
	char *their_hello = must_have(strndup(hello, bytes));

	auth_start(&peer->sending, key, peer->dialled, peer->greeting->text, their_hello);
	auth_start(&peer->receiving, key, !peer->dialled, their_hello, peer->greeting->text);
	free(their_hello);
	peer->state = PEER_AUTHENTICATING;
	peer->sealed = (own_features(peer->peers) & peer->info.features & FEATURE_SEALED) != 0;
	write_frame(peer, heartbeat);
}

static void
take_hello(struct peer *peer, const char *text, size_t bytes)
{
	const struct daemon_info *own = &peer->peers->self->info;
	struct message message;
	const struct daemon_info *info = &message.hello.info;
	bool valid = message_decode(text, bytes, &message);
	bool is_hello = message.type == MESSAGE_HELLO;
	struct error error;

	if (is_hello) {
		peer->info = *info;
	}
	if (is_hello &&
	    (info->version_min > own->version_max || info->version_max < own->version_min)) {
		error_set(&error, -EPROTONOSUPPORT,
			  "no protocol version is shared: %s speaks %u to %u, and %s speaks %u to "
			  "%u, so upgrade the older one",
			  info->name, info->version_min, info->version_max, own->name,
			  own->version_min, own->version_max);
		peer->info.id = 0;
		peer_close(peer, error.code, error.text);
	} else if (valid && message.type == MESSAGE_REFUSE && peer->dialled) {
		peer_close(peer, message.failure.error.code, message.failure.error.text);
	} else if (!is_hello || !valid) {
		peer_close(peer, -EBADMSG, "it does not speak sml's protocol");
	} else if ((message.hello.nonce[0] != '\0') != (peer->peers->key != NULL)) {
		peer_close(peer, -EACCES,
			   "only one of the two daemons has a cluster key, so set control.key_file "
			   "on both");
	} else if (peer->dialled && peer->peers->self->settings->control.seal &&
		   !(own_features(peer->peers) & info->features & FEATURE_SEALED)) {
		/* One that dials in is served, so that a rendezvous can tell its ranks why not. */
		peer_close(
			peer, -EACCES,
			"control.seal is set here, and one of the two daemons cannot seal, being "
			"of release 0.1.0 or in FIPS mode");
	} else if (peer->peers->key != NULL) {
		start_authenticating(peer, text, bytes);
	} else {
		become_ready(peer);
	}
	message_release(&message);
}

static void
take_message(struct peer *peer, const char *text, size_t bytes)
{
	const struct peer_events *events = &peer->peers->events;
	struct message message;

	if (!message_decode(text, bytes, &message) ||
	    !events->message(events->context, peer, &message)) {
		peer_close(peer, -EBADMSG, "it sent a malformed message");
	}
	message_release(&message);
}

static void
take_frame(struct peer *peer, const char *text, size_t bytes)
{
	if (peer->state == PEER_GREETING) {
		take_hello(peer, text, bytes);
	} else if (peer->state == PEER_AUTHENTICATING) {
		become_ready(peer);
	} else if (bytes != strlen(heartbeat) || memcmp(text, heartbeat, bytes) != 0) {
		take_message(peer, text, bytes);
	}
	peer->silent_ticks = 0;
	peer->frames_received++;
}

/* Its tag follows its bytes. */
static void
take_tagged_frame(struct peer *peer, const uint8_t *frame, size_t bytes)
{
	char *opened = peer->sealed ? must_alloc(bytes, 1) : NULL;

	if (peer->sealed ? seal_open_message(&peer->receiving, frame, bytes, opened)
			 : auth_verify(&peer->receiving, frame, bytes, frame + bytes)) {
		take_frame(peer, opened != NULL ? opened : (const char *)frame, bytes);
	} else if (peer->state == PEER_READY) {
		peer_close(peer, -EBADMSG, "a message was forged or altered on its way");
	} else {
		peer_close(
			peer, -EACCES,
			"its cluster key differs, so give every daemon the same control.key_file");
	}
	free(opened);
}

size_t
peer_receive(struct peer *peer, const uint8_t *data, size_t bytes, uint64_t now_ns)
{
	size_t taken = 0;
	uint32_t length;

	peer->peers->self->now_ns = now_ns;
	while (peer->state != PEER_CLOSING && bytes - taken >= sizeof(length)) {
		bool is_signed = peer->peers->key != NULL && peer->state != PEER_GREETING;
		size_t tag_bytes = peer->sealed ? SEAL_TAG_BYTES : is_signed ? AUTH_TAG_BYTES : 0;
		const uint8_t *text = data + taken + sizeof(length);
		size_t frame_bytes;

		memcpy(&length, data + taken, sizeof(length));
		length = be32toh(length);
		frame_bytes = sizeof(length) + length + tag_bytes;
		if (length > (peer->state == PEER_READY ? MAX_MESSAGE_BYTES : MAX_GREETING_BYTES)) {
			peer_close(peer, -EBADMSG, "it does not speak sml's protocol");
		} else if (frame_bytes > bytes - taken) {
			break;
		} else if (is_signed) {
			take_tagged_frame(peer, text, length);
			taken += frame_bytes;
		} else {
			take_frame(peer, (const char *)text, length);
			taken += frame_bytes;
		}
	}
	return taken;
}

void
peer_greet(struct peer *peer, const struct daemon_info *own)
{
	struct message message = {MESSAGE_HELLO, .hello.info = *own};
	struct greeting *greeting = peer->peers->newest_greeting;
	uint8_t nonce[NONCE_BYTES];

	if (peer->peers->key != NULL) {
		randombytes_buf(nonce, sizeof(nonce));
		sodium_bin2hex(message.hello.nonce, sizeof(message.hello.nonce), nonce,
			       sizeof(nonce));
	}
	message.hello.info.features = own_features(peer->peers);
	message.hello.info.seals = peer->peers->self->settings->control.seal;
	/* With a key, each has a nonce of its own. Padding that differs only costs a copy. */
	if (greeting == NULL || peer->peers->key != NULL ||
	    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-exp42-c,cert-flp37-c) */
	    memcmp(&greeting->info, &message.hello.info, sizeof(greeting->info)) != 0) {
		greeting = peer->peers->newest_greeting = must_alloc(1, sizeof(*greeting));
		memcpy(&greeting->info, &message.hello.info, sizeof(greeting->info));
		greeting->text = message_encode(&message);
	}
	peer->greeting = greeting;
	greeting->users++;
	write_frame(peer, greeting->text);
}

static void
drop_greeting(struct peer *peer)
{
	struct greeting *greeting = peer->greeting;

	peer->greeting = NULL;
	if (greeting != NULL && --greeting->users == 0) {
		if (peer->peers->newest_greeting == greeting) {
			peer->peers->newest_greeting = NULL;
		}
		free(greeting->text);
		free(greeting);
	}
}

static struct peer_list *
bucket_of(struct peers *peers, const char *address)
{
	uint32_t hash = 0;

	for (; *address != '\0'; address++) {
		hash = 31 * hash + (uint8_t)*address;
	}
	return &peers->dialled[hash % PEER_BUCKETS];
}

static struct peer *
create(struct peers *peers, const char *address)
{
	struct peer *peer = must_alloc(1, sizeof(*peer));

	peer->peers = peers;
	peer->unsent = json_array();
	text_escape(peer->address, sizeof(peer->address), address);
	LIST_INSERT_HEAD(&peers->all, peer, entry);
	return peer;
}

struct peer *
peer_accept(struct peers *peers, void *socket, const char *address)
{
	struct peer *peer, *oldest = NULL;

	if (peers->not_ready++ >= MAX_NOT_READY) {
		LIST_FOREACH (peer, &peers->all, entry) {
			oldest = !peer->dialled && peer->state < PEER_READY ? peer : oldest;
		}
	}
	if (oldest != NULL) {
		peer_close(oldest, -EBUSY, "too many connections have not greeted yet");
	}
	peer = create(peers, address);
	peer->socket = socket;
	if (!peers->io->greets) {
		peer_greet(peer, &peers->self->info);
	}
	return peer;
}

bool
peer_is_overdue(const struct peer *peer)
{
	return peer->silent_ticks * TICK_MS >
	       MIN(peer->peers->self->settings->control.peer_timeout_ms / 3, OVERDUE_MS);
}

static void
dial(struct peer *peer)
{
	struct peers *peers = peer->peers;

	peers->io->dial(peers->io, peer);
	if (!peers->io->greets) {
		peer_greet(peer, &peers->self->info);
	}
}

struct peer *
peer_dial(struct peers *peers, const char *address)
{
	struct peer *peer = create(peers, address);

	peer->dialled = true;
	LIST_INSERT_HEAD(bucket_of(peers, peer->address), peer, bucket);
	dial(peer);
	return peer;
}

void
peer_redial(struct peer *peer)
{
	peer->peers->io->close(peer);
	drop_greeting(peer);
	dial(peer);
}

struct peer *
peer_get(struct peers *peers, const char *address, uint64_t daemon)
{
	struct peer *peer;

	LIST_FOREACH (peer, bucket_of(peers, address), bucket) {
		if (peer->state != PEER_CLOSING &&
		    (daemon == 0 || peer->state != PEER_READY || peer->info.id == daemon) &&
		    !peer_is_overdue(peer) && strcmp(peer->address, address) == 0) {
			break;
		}
	}
	peer = peer != NULL ? peer : peer_dial(peers, address);
	peer->users++;
	return peer;
}

void
peer_put(struct peer *peer)
{
	if (peer != NULL) {
		peer->users--;
		peer->unused_ticks = 0;
	}
}

bool
peer_was_last_accepted(const struct peer *lost)
{
	const struct peer *peer;

	LIST_FOREACH (peer, &lost->peers->all, entry) {
		if (!peer->dialled && peer->state != PEER_CLOSING &&
		    peer->info.id == lost->info.id) {
			return false;
		}
	}
	return !lost->dialled;
}

void
peers_settle(struct peers *peers)
{
	struct peer *peer, *next;

	/* Announcing one loss can close other connections, on either side of it in the list. */
	while (peers->closing > 0) {
		LIST_FOREACH_SAFE (peer, &peers->all, entry, next) {
			if (peer->state == PEER_CLOSING) {
				peers->events.changed(peers->events.context, peer);
				peers->closing--;
				LIST_REMOVE(peer, entry);
				peers->io->close(peer);
				json_decref(peer->unsent);
				drop_greeting(peer);
				if (peer->dialled) {
					LIST_REMOVE(peer, bucket);
				}
				sodium_memzero(peer, sizeof(*peer));
				free(peer);
			}
		}
	}
}
