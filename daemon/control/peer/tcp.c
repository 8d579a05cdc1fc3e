/* SPDX-License-Identifier: Apache-2.0 */
#include "control/peer/tcp.h"

#include "control/peer/identity.h"
#include "control/peer/resolve.h"
#include "ipc/clock.h"
#include "ipc/network.h"
#include "util/alloc.h"
#include "util/util.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <linux/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_BACKLOG_BYTES (64 * MIB)
#define OUT_OF_DESCRIPTORS "the daemon here is out of file descriptors, so raise its 'ulimit -n'"

struct tcp_socket {
	struct bufferevent *stream; /* without a descriptor until the address is known */
	struct resolution *resolution;
};

static void
on_readable(struct bufferevent *stream, void *peer)
{
	struct evbuffer *input = bufferevent_get_input(stream);

	evbuffer_drain(input, peer_receive(peer, evbuffer_pullup(input, -1),
					   evbuffer_get_length(input), clock_now_ns()));
}

static void
on_event(struct bufferevent *stream, short events, void *peer)
{
	if (events & BEV_EVENT_EOF) {
		peer_close(peer, -ECONNRESET, "it closed the connection");
	} else if (events & BEV_EVENT_ERROR) {
		peer_close(peer, -ECONNRESET, strerror(errno));
	}
}

static struct tcp_socket *
create_socket(struct tcp_io *tcp)
{
	struct tcp_socket *socket = must_alloc(1, sizeof(*socket));

	identity_refresh(tcp->peers->self);
	socket->stream = must_have(bufferevent_socket_new(tcp->base, -1, BEV_OPT_CLOSE_ON_FREE));
	bufferevent_disable(socket->stream, EV_WRITE);
	return socket;
}

/* Takes fd, which has begun to connect or is connected. */
static void
attach(struct peer *peer, int fd)
{
	struct bufferevent *stream = ((struct tcp_socket *)peer->socket)->stream;
	union socket_address local = {0};
	struct daemon_info own;
	int on = 1;

	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	bufferevent_setfd(stream, fd);
	bufferevent_setcb(stream, on_readable, NULL, on_event, peer);
	bufferevent_enable(stream, EV_READ | EV_WRITE);
	getsockname(fd, &local.any, &(socklen_t){sizeof(local)});
	own = identity_at(peer->peers->self, &local.any);
	peer_greet(peer, &own);
}

static void
on_resolved(void *argument, const union socket_address *address, const struct error *error)
{
	struct peer *peer = argument;
	struct tcp_socket *own = peer->socket;
	int fd;

	own->resolution = NULL;
	if (error != NULL) {
		peer_close(peer, error->code,
			   error->code == -EINVAL ? "its port is not a number from 1 to 65535"
						  : "its name does not resolve");
		return;
	}
	fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0) {
		peer_close(peer, -errno, errno == EMFILE ? OUT_OF_DESCRIPTORS : strerror(errno));
		return;
	}
	if (connect(fd, &address->any, sizeof(*address)) != 0 && errno != EINPROGRESS) {
		peer_close(peer, -ECONNRESET, strerror(errno));
		close(fd);
		return;
	}
	attach(peer, fd);
}

static void
dial(struct peer_io *io, struct peer *peer)
{
	struct tcp_io *tcp = CONTAINER_OF(io, struct tcp_io, io);
	uint16_t port = (uint16_t)tcp->peers->self->settings->control.port;
	struct tcp_socket *socket = peer->socket = create_socket(tcp);

	socket->resolution = resolve_start(tcp->base, peer->address,
					   port != 0 ? port : CONTROL_PORT, on_resolved, peer);
	if (socket->resolution == NULL) {
		peer_close(peer, -ENOMEM, "this daemon is out of descriptors or threads");
	}
}

static void
write_bytes(struct peer *peer, const void *data, size_t bytes)
{
	struct evbuffer *output =
		bufferevent_get_output(((struct tcp_socket *)peer->socket)->stream);

	evbuffer_add(output, data, bytes);
	if (evbuffer_get_length(output) > MAX_BACKLOG_BYTES) {
		peer_close(peer, -ENOBUFS, "it has stopped reading");
	}
}

static uint64_t
least_rtt_ns(const struct peer *peer)
{
	struct tcp_info info = {0};

	getsockopt(bufferevent_getfd(((struct tcp_socket *)peer->socket)->stream), IPPROTO_TCP,
		   TCP_INFO, &info, &(socklen_t){sizeof(info)});
	return info.tcpi_min_rtt == UINT32_MAX ? 0 : info.tcpi_min_rtt * NS_PER_US;
}

static void
close_socket(struct peer *peer)
{
	struct tcp_socket *socket = peer->socket;
	struct evbuffer *output = bufferevent_get_output(socket->stream);

	if (socket->resolution != NULL) {
		resolve_cancel(socket->resolution);
	}
	evbuffer_unfreeze(output, 1);
	evbuffer_write(output, bufferevent_getfd(socket->stream));
	bufferevent_free(socket->stream);
	free(socket);
}

static void
on_accept(void *context, int fd, const struct sockaddr *address)
{
	struct ip_address from = address_of_socket(address);
	char ip[ADDRESS_TEXT_BYTES], name[PEER_ADDRESS_BYTES];
	struct tcp_io *tcp = context;

	host_port_join(name, sizeof(name), address_text(&from, ip),
		       ntohs(((const struct sockaddr_in *)address)->sin_port));
	attach(peer_accept(tcp->peers, create_socket(tcp), name), fd);
}

/* If the port is taken, whoever has it is the rendezvous: this daemon already, or another. */
static void
listen_for_meeting(struct peer_io *io, const char *name)
{
	struct tcp_io *tcp = CONTAINER_OF(io, struct tcp_io, io);
	struct listener *listener = NULL;
	char host[ADDRESS_TEXT_BYTES];
	union socket_address address;
	struct ip_address ip;
	struct error error;
	uint16_t port = 0;

	if (!host_port_split(name, host, sizeof(host), &port) || port == 0 ||
	    !address_parse(host, &ip)) {
		return;
	}
	address = address_to_socket(&ip, port);
	if (network_is_local(&address.any)) {
		listener = listener_open_tcp(tcp->base, tcp->peers->self->settings, &port,
					     on_accept, tcp, &error);
	}
	if (listener != NULL) {
		listener_close(tcp->meetings[tcp->next_meeting]);
		tcp->meetings[tcp->next_meeting] = listener;
		tcp->next_meeting = (tcp->next_meeting + 1) % TCP_MEETING_PORTS;
	}
}

/* A refusal in place of the greeting. */
static void
set_refusal(struct listener *listener)
{
	char *text = message_encode(&(struct message){
		MESSAGE_REFUSE,
		.failure.error = {-ENOMEM,
				  "it is out of file descriptors, so raise its 'ulimit -n'"}});
	struct {
		uint32_t length;
		char text[256];
	} frame = {htonl((uint32_t)strlen(text)), ""};

	snprintf(frame.text, sizeof(frame.text), "%s", text);
	listener_set_refusal(listener, &frame, sizeof(frame.length) + strlen(text));
	free(text);
}

int
tcp_open(struct tcp_io *tcp, struct event_base *base, struct peers *peers, struct error *error)
{
	struct self *self = peers->self;

	*tcp = (struct tcp_io){
		.io = {.dial = dial, .write = write_bytes, .close = close_socket, .greets = true},
		.base = base,
		.peers = peers};
	tcp->io.least_rtt_ns = least_rtt_ns;
	tcp->io.listen = self->settings->is_private ? listen_for_meeting : NULL;
	peers->io = &tcp->io;
	self->control_port = (uint16_t)self->settings->control.port;
	tcp->listener =
		listener_open_tcp(base, self->settings, &self->control_port, on_accept, tcp, error);
	if (tcp->listener == NULL) {
		return error->code;
	}
	set_refusal(tcp->listener);
	identity_refresh(self);
	return 0;
}

void
tcp_close_meetings(struct tcp_io *tcp)
{
	for (size_t i = 0; i < TCP_MEETING_PORTS; i++) {
		listener_close(tcp->meetings[i]);
		tcp->meetings[i] = NULL;
	}
}

void
tcp_close(struct tcp_io *tcp)
{
	listener_close(tcp->listener);
	tcp_close_meetings(tcp);
}
