/* SPDX-License-Identifier: Apache-2.0 */
/* A frame is a 32-bit big-endian length, JSON, and after the greeting a tag if there is a key. */
#include "control/peer.h"

#include "control/dispatch.h"
#include "control/identity.h"
#include "control/resolve.h"
#include "core/text.h"
#include "core/util.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_GREETING_BYTES (4 * KIB)
#define MAX_MESSAGE_BYTES (4 * MIB)
#define MAX_BACKLOG_BYTES (64 * MIB)
#define MAX_UNPROVED 4096 /* accepted connections that are not ready yet */
#define UNUSED_TICKS (30000 / TICK_MS)
#define HEARTBEATS_PER_SILENCE 8
#define MAX_HEARTBEAT_TICKS (500 / TICK_MS)
#define NONCE_BYTES 16

static void
peer_free(struct peer *peer)
{
	LIST_REMOVE(peer, entry);
	if (peer->resolution != NULL) {
		resolve_cancel(peer->resolution);
	}
	if (peer->socket != NULL) {
		struct evbuffer *output = bufferevent_get_output(peer->socket);

		/* One last try, so that a refusal or a farewell gets out. */
		evbuffer_unfreeze(output, 1);
		evbuffer_write(output, bufferevent_getfd(peer->socket));
		bufferevent_free(peer->socket);
	}
	event_free(peer->closer);
	json_decref(peer->unsent);
	free(peer->own_hello);
	sodium_memzero(peer, sizeof(*peer));
	free(peer);
}

static void
on_closer(evutil_socket_t fd, short events, void *argument)
{
	dispatch_peer_lost(argument);
	peer_free(argument);
}

/* Defers the end, so that no caller has a peer vanish under it. */
static void
peer_close(struct peer *peer, int code, const char *reason)
{
	if (peer->state == PEER_CLOSING) {
		return;
	}
	if (code == -EBADMSG || (!peer->dialled && peer->state != PEER_READY)) {
		peer->control->counters.peers_rejected++;
		log_warning("Dropped the control connection with %s: %s.", peer->address, reason);
	}
	error_set(&peer->reason, code, "%s", reason);
	peer->state = PEER_CLOSING;
	event_active(peer->closer, 0, 0);
}

static void
write_frame(struct peer *peer, const char *text, bool is_signed)
{
	struct evbuffer *output = bufferevent_get_output(peer->socket);
	size_t bytes = strlen(text);
	uint32_t length = htonl((uint32_t)bytes);
	uint8_t tag[AUTH_TAG_BYTES];

	evbuffer_add(output, &length, sizeof(length));
	evbuffer_add(output, text, bytes);
	if (is_signed) {
		auth_sign(&peer->sending, text, bytes, tag);
		evbuffer_add(output, tag, sizeof(tag));
	}
	peer->quiet_ticks = 0;
	if (evbuffer_get_length(output) > MAX_BACKLOG_BYTES) {
		peer_close(peer, -ENOBUFS, "it has stopped reading");
	}
}

static void
write_message(struct peer *peer, json_t *message)
{
	char *text = json_dumps(message, JSON_COMPACT);

	if (text == NULL) {
		peer_close(peer, -ENOMEM, "a message to it could not be encoded");
		return;
	}
	write_frame(peer, text, peer->control->key != NULL);
	free(text);
}

void
peer_send(struct peer *peer, json_t *message)
{
	if (peer != NULL && peer->state == PEER_READY) {
		write_message(peer, message);
	} else if (peer != NULL) {
		json_array_append(peer->unsent, message);
	}
	json_decref(message);
}

static void
send_heartbeat(struct peer *peer)
{
	write_frame(peer, "{\"type\":\"alive\"}", peer->control->key != NULL);
}

static void
become_ready(struct peer *peer)
{
	json_t *message;
	size_t index;

	peer->state = PEER_READY;
	json_array_foreach (peer->unsent, index, message) {
		write_message(peer, message);
	}
	json_array_clear(peer->unsent);
	dispatch_peer_ready(peer);
}

static void
take_hello(struct peer *peer, json_t *hello, const char *text, size_t bytes)
{
	const struct cluster_key *key = peer->control->key;
	char their_hello[MAX_GREETING_BYTES + 1];
	struct error error;

	if (identity_parse(peer->control, hello, &peer->info, &error) != 0) {
		peer_close(peer, error.code, error.text);
	} else if ((json_object_get(hello, "nonce") != NULL) != (key != NULL)) {
		peer_close(peer, -EACCES,
			   "only one of the two daemons has a cluster key, so set control.key_file "
			   "on both");
	} else if (key == NULL) {
		become_ready(peer);
	} else {
		memcpy(their_hello, text, bytes);
		their_hello[bytes] = '\0';
		auth_start(&peer->sending, key, peer->dialled, peer->own_hello, their_hello);
		auth_start(&peer->receiving, key, !peer->dialled, their_hello, peer->own_hello);
		peer->state = PEER_PROVING;
		send_heartbeat(peer);
	}
}

static void
take_frame(struct peer *peer, const char *text, size_t bytes, const uint8_t *tag)
{
	json_t *message;

	if (tag != NULL && !auth_verify(&peer->receiving, text, bytes, tag)) {
		peer_close(
			peer, -EACCES,
			"its cluster key differs, so give every daemon the same control.key_file");
		return;
	}
	message = json_loadb(text, bytes, 0, NULL);
	if (peer->state == PEER_GREETING) {
		take_hello(peer, message, text, bytes);
	} else if (peer->state == PEER_PROVING) {
		become_ready(peer);
	} else if (!dispatch_message(peer, message)) {
		peer_close(peer, -EBADMSG, "it sent a malformed message");
	}
	json_decref(message);
	peer->silent_ticks = 0;
	peer->frames_received++;
}

static void
on_readable(struct bufferevent *socket, void *argument)
{
	struct evbuffer *input = bufferevent_get_input(socket);
	struct peer *peer = argument;
	uint32_t length;

	while (peer->state != PEER_CLOSING &&
	       evbuffer_copyout(input, &length, sizeof(length)) == sizeof(length)) {
		bool is_signed = peer->control->key != NULL && peer->state != PEER_GREETING;
		size_t bytes = ntohl(length);
		size_t frame_bytes = sizeof(length) + bytes + (is_signed ? AUTH_TAG_BYTES : 0);
		const uint8_t *frame;

		if (bytes > (peer->state == PEER_READY ? MAX_MESSAGE_BYTES : MAX_GREETING_BYTES)) {
			peer_close(peer, -EBADMSG, "it does not speak sml's protocol");
			return;
		}
		frame = evbuffer_pullup(input, (ssize_t)frame_bytes);
		if (frame == NULL) {
			return;
		}
		frame += sizeof(length);
		take_frame(peer, (const char *)frame, bytes, is_signed ? frame + bytes : NULL);
		evbuffer_drain(input, frame_bytes);
	}
}

static void
on_socket_event(struct bufferevent *socket, short events, void *argument)
{
	if (events & BEV_EVENT_EOF) {
		peer_close(argument, -ECONNRESET, "it closed the connection");
	} else if (events & BEV_EVENT_ERROR) {
		peer_close(argument, -ECONNRESET, strerror(errno));
	}
}

static void
greet(struct peer *peer, int fd)
{
	json_t *hello = identity_hello(peer->control);
	char nonce_text[2 * NONCE_BYTES + 1];
	uint8_t nonce[NONCE_BYTES];
	int on = 1;

	if (peer->control->key != NULL) {
		randombytes_buf(nonce, sizeof(nonce));
		sodium_bin2hex(nonce_text, sizeof(nonce_text), nonce, sizeof(nonce));
		json_object_set_new(hello, "nonce", json_string(nonce_text));
	}
	peer->own_hello = json_dumps(hello, JSON_COMPACT);
	json_decref(hello);
	peer->socket = bufferevent_socket_new(peer->control->base, fd, BEV_OPT_CLOSE_ON_FREE);
	if (peer->socket == NULL || peer->own_hello == NULL) {
		abort();
	}
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	bufferevent_setcb(peer->socket, on_readable, NULL, on_socket_event, peer);
	bufferevent_enable(peer->socket, EV_READ);
	write_frame(peer, peer->own_hello, false);
}

static struct peer *
peer_create(struct control *control)
{
	struct peer *peer = control_alloc(1, sizeof(*peer));

	peer->control = control;
	peer->unsent = json_array();
	peer->closer = event_new(control->base, -1, 0, on_closer, peer);
	LIST_INSERT_HEAD(&control->peers, peer, entry);
	return peer;
}

void
peer_accept(struct control *control, int fd, const struct sockaddr *address)
{
	const struct sockaddr_in *from = (const struct sockaddr_in *)address;
	struct peer *peer, *oldest = NULL;
	char ip[IP_TEXT_BYTES];
	uint32_t unproved = 0;

	LIST_FOREACH (peer, &control->peers, entry) {
		if (!peer->dialled && peer->state < PEER_READY) {
			oldest = peer;
			unproved++;
		}
	}
	if (unproved >= MAX_UNPROVED) {
		peer_close(oldest, -EBUSY, "too many connections have not greeted yet");
	}
	peer = peer_create(control);
	snprintf(peer->address, sizeof(peer->address), "%s:%u",
		 text_of_ip(ntohl(from->sin_addr.s_addr), ip), ntohs(from->sin_port));
	greet(peer, fd);
}

static void
dial(void *argument, const struct sockaddr_in *address, const struct error *error)
{
	struct peer *peer = argument;
	int fd;

	peer->resolution = NULL;
	if (error != NULL) {
		peer_close(peer, error->code,
			   error->code == -EINVAL ? "its port is not a number from 1 to 65535"
						  : "its name does not resolve");
		return;
	}
	fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0) {
		peer_close(peer, -errno, strerror(errno));
		return;
	}
	greet(peer, fd);
	if (bufferevent_socket_connect(peer->socket, (const struct sockaddr *)address,
				       sizeof(*address)) != 0) {
		peer_close(peer, -ECONNRESET, strerror(errno));
	}
}

static uint32_t
allowed_silent_ticks(const struct control *control)
{
	return control_silence_ms(control) / TICK_MS;
}

bool
peer_is_overdue(const struct peer *peer)
{
	return peer->silent_ticks >
	       MIN(allowed_silent_ticks(peer->control) / 2, 2 * MAX_HEARTBEAT_TICKS);
}

struct peer *
peer_get(struct control *control, const char *address)
{
	struct peer *peer;

	LIST_FOREACH (peer, &control->peers, entry) {
		if (peer->dialled && peer->state != PEER_CLOSING && !peer_is_overdue(peer) &&
		    strcmp(peer->address, address) == 0) {
			peer->users++;
			return peer;
		}
	}
	peer = peer_create(control);
	peer->dialled = true;
	peer->users = 1;
	text_escape(peer->address, sizeof(peer->address), address);
	peer->resolution = resolve_start(control->base, address,
					 (uint16_t)control->settings->control.port, dial, peer);
	if (peer->resolution == NULL) {
		peer_close(peer, -ENOMEM, "this daemon is out of descriptors or threads");
	}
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

void
peers_tick(struct control *control)
{
	uint32_t silence_ticks = allowed_silent_ticks(control);
	uint32_t heartbeat_ticks = MIN(silence_ticks / HEARTBEATS_PER_SILENCE, MAX_HEARTBEAT_TICKS);
	struct peer *peer;
	char reason[64];

	LIST_FOREACH (peer, &control->peers, entry) {
		if (++peer->silent_ticks > silence_ticks) {
			snprintf(reason, sizeof(reason), "it was silent for %.1f s",
				 silence_ticks * TICK_MS / 1e3);
			peer_close(peer, -EHOSTUNREACH, reason);
		} else if (peer->dialled && peer->users == 0 &&
			   ++peer->unused_ticks > UNUSED_TICKS) {
			peer_close(peer, -ECONNRESET, "it is no longer needed");
		} else if (peer->state == PEER_READY && ++peer->quiet_ticks >= heartbeat_ticks) {
			send_heartbeat(peer);
		}
	}
}

void
peers_free(struct control *control)
{
	struct peer *peer, *next;

	LIST_FOREACH_SAFE (peer, &control->peers, entry, next) {
		peer_free(peer);
	}
}
