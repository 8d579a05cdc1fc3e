/* SPDX-License-Identifier: Apache-2.0 */
#include "control/switchml_grpc.h"

#include "core/util.h"

#include <arpa/inet.h>
#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <netinet/tcp.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#define PREFIX_BYTES 5 /* a compression flag and a big-endian length */
#define MAX_BODY_BYTES 1024
#define MAX_STREAMS 128

#define HEADER(name, value)                                                                        \
	((nghttp2_nv){(uint8_t *)(name), (uint8_t *)(value), strlen(name), strlen(value), 0})
#define CONTENT_TYPE HEADER("content-type", "application/grpc")

struct stream {
	LIST_ENTRY(stream) link;
	int32_t id;
	bool complete; /* the other end has said all */
	bool reported;
	bool closed;
	char method[64];
	char status[8];
	char status_text[160];
	size_t in_bytes; /* may exceed what in holds */
	uint8_t in[MAX_BODY_BYTES];
	size_t out_bytes;
	size_t out_sent;
	uint8_t out[PREFIX_BYTES + RPC_MAX_ENCODED_BYTES];
};

struct grpc {
	struct bufferevent *socket;
	nghttp2_session *http;
	const struct grpc_handlers *handlers;
	void *context;
	LIST_HEAD(, stream) streams;
	char authority[INET_ADDRSTRLEN + sizeof(":65535")]; /* "" at the server */
	const char *broken_by;
	bool reporting; /* handlers are running, so closing has to wait */
	bool closing;
};

static bool
is_server(const struct grpc *grpc)
{
	return grpc->authority[0] == '\0';
}

static struct stream *
add_stream(struct grpc *grpc, int32_t id)
{
	struct stream *stream = calloc(1, sizeof(*stream));

	if (stream != NULL) {
		stream->id = id;
		LIST_INSERT_HEAD(&grpc->streams, stream, link);
	}
	return stream;
}

static struct stream *
find_stream(struct grpc *grpc, int32_t id)
{
	struct stream *stream;

	LIST_FOREACH (stream, &grpc->streams, link)
		if (stream->id == id && !stream->closed)
			return stream;
	return NULL;
}

static int
on_begin_headers(nghttp2_session *http, const nghttp2_frame *frame, void *grpc)
{
	if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST &&
	    add_stream(grpc, frame->hd.stream_id) == NULL)
		return NGHTTP2_ERR_CALLBACK_FAILURE;
	return 0;
}

static int
on_header(nghttp2_session *http, const nghttp2_frame *frame, const uint8_t *name, size_t name_bytes,
	  const uint8_t *value, size_t value_bytes, uint8_t flags, void *grpc)
{
	struct stream *stream = find_stream(grpc, frame->hd.stream_id);

	if (stream == NULL)
		return 0;
	if (strcmp((const char *)name, ":path") == 0)
		snprintf(stream->method, sizeof(stream->method), "%s", value);
	else if (strcmp((const char *)name, "grpc-status") == 0)
		snprintf(stream->status, sizeof(stream->status), "%s", value);
	else if (strcmp((const char *)name, "grpc-message") == 0)
		snprintf(stream->status_text, sizeof(stream->status_text), ": %s", value);
	return 0;
}

static int
on_data(nghttp2_session *http, uint8_t flags, int32_t id, const uint8_t *data, size_t bytes,
	void *grpc)
{
	struct stream *stream = find_stream(grpc, id);

	if (stream == NULL)
		return 0;
	if (stream->in_bytes + bytes <= sizeof(stream->in))
		memcpy(stream->in + stream->in_bytes, data, bytes);
	stream->in_bytes += bytes;
	return 0;
}

static int
on_frame(nghttp2_session *http, const nghttp2_frame *frame, void *grpc)
{
	struct stream *stream = find_stream(grpc, frame->hd.stream_id);

	if (stream != NULL && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) &&
	    (frame->hd.type == NGHTTP2_DATA || frame->hd.type == NGHTTP2_HEADERS))
		stream->complete = true;
	return 0;
}

static int
on_stream_close(nghttp2_session *http, int32_t id, uint32_t code, void *grpc)
{
	struct stream *stream = find_stream(grpc, id);

	if (stream != NULL) {
		stream->closed = true;
		stream->complete |= !is_server(grpc); /* a caller always hears the outcome */
	}
	return 0;
}

static ssize_t
read_body(nghttp2_session *http, int32_t id, uint8_t *out, size_t room, uint32_t *flags,
	  nghttp2_data_source *source, void *grpc)
{
	struct stream *stream = source->ptr;
	size_t bytes = MIN(room, stream->out_bytes - stream->out_sent);

	memcpy(out, stream->out + stream->out_sent, bytes);
	stream->out_sent += bytes;
	if (stream->out_sent < stream->out_bytes)
		return (ssize_t)bytes;
	*flags |= NGHTTP2_DATA_FLAG_EOF;
	if (is_server(grpc)) {
		*flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
		if (nghttp2_submit_trailer(http, id, &HEADER("grpc-status", "0"), 1) != 0)
			return NGHTTP2_ERR_CALLBACK_FAILURE;
	}
	return (ssize_t)bytes;
}

static nghttp2_data_provider
set_body(struct stream *stream, const struct rpc_message *message)
{
	size_t bytes = rpc_encode(message, stream->out + PREFIX_BYTES);

	stream->out[PREFIX_BYTES - 1] = (uint8_t)bytes;
	stream->out_bytes = PREFIX_BYTES + bytes;
	return (nghttp2_data_provider){.source.ptr = stream, .read_callback = read_body};
}

static bool
decode_body(const struct stream *stream, struct rpc_message *message)
{
	uint32_t length_be;

	if (stream->in_bytes < PREFIX_BYTES || stream->in_bytes > sizeof(stream->in))
		return false;
	memcpy(&length_be, stream->in + 1, sizeof(length_be));
	return stream->in[0] == 0 && ntohl(length_be) == stream->in_bytes - PREFIX_BYTES &&
	       rpc_decode(stream->in + PREFIX_BYTES, ntohl(length_be), message);
}

/* Sends what nghttp2 has queued, unless status is one of its errors. */
static void
flush(struct grpc *grpc, ssize_t status)
{
	const uint8_t *data;

	while (status >= 0 && (status = nghttp2_session_mem_send(grpc->http, &data)) > 0)
		if (bufferevent_write(grpc->socket, data, (size_t)status) != 0)
			status = NGHTTP2_ERR_NOMEM;
	if (status < 0) {
		grpc->broken_by = nghttp2_strerror((int)status);
		bufferevent_trigger_event(grpc->socket, BEV_EVENT_ERROR, BEV_TRIG_DEFER_CALLBACKS);
	}
}

static void
report(struct grpc *grpc, struct stream *stream)
{
	struct grpc_event event = {.call = stream->id, .method = stream->method};
	char failure[sizeof(stream->status_text) + 32];

	snprintf(failure, sizeof(failure), "gRPC status %s%s", stream->status, stream->status_text);
	if (!is_server(grpc) && stream->status[0] == '\0')
		event.failure = "the call ended with no gRPC status";
	else if (!is_server(grpc) && strcmp(stream->status, "0") != 0)
		event.failure = failure;
	else if (!decode_body(stream, &event.message))
		event.failure = "its message is malformed";
	stream->reported = true;
	grpc->handlers->received(grpc->context, grpc, &event);
}

static void
on_readable(struct bufferevent *socket, void *argument)
{
	struct grpc *grpc = argument;
	struct evbuffer *input = bufferevent_get_input(socket);
	size_t bytes = evbuffer_get_length(input);
	struct stream *next;

	flush(grpc, nghttp2_session_mem_recv(grpc->http, evbuffer_pullup(input, -1), bytes));
	evbuffer_drain(input, bytes);
	grpc->reporting = true;
	for (struct stream *stream = LIST_FIRST(&grpc->streams); stream != NULL; stream = next) {
		next = LIST_NEXT(stream, link);
		if (stream->complete && !stream->reported && !grpc->closing)
			report(grpc, stream);
		if (stream->closed) {
			LIST_REMOVE(stream, link);
			free(stream);
		}
	}
	grpc->reporting = false;
	if (grpc->closing)
		grpc_close(grpc);
	else if (!nghttp2_session_want_read(grpc->http))
		grpc->handlers->broken(grpc->context, grpc,
				       "it ended the HTTP/2 connection, or does not speak HTTP/2");
}

static void
on_socket_event(struct bufferevent *socket, short events, void *argument)
{
	struct grpc *grpc = argument;
	const char *reason = events & BEV_EVENT_EOF ? "it closed the connection" : strerror(errno);

	if (events & (BEV_EVENT_EOF | BEV_EVENT_ERROR))
		grpc->handlers->broken(grpc->context, grpc,
				       grpc->broken_by != NULL ? grpc->broken_by : reason);
}

static int
start_http(struct grpc *grpc)
{
	nghttp2_session_callbacks *callbacks;
	int status = nghttp2_session_callbacks_new(&callbacks);

	if (status != 0)
		return status;
	nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
	nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
	nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
	nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
	status = is_server(grpc) ? nghttp2_session_server_new(&grpc->http, callbacks, grpc)
				 : nghttp2_session_client_new(&grpc->http, callbacks, grpc);
	nghttp2_session_callbacks_del(callbacks);
	return status;
}

/* Takes fd. server is NULL at the server. */
static struct grpc *
open_connection(struct event_base *base, int fd, const struct sockaddr_in *server,
		const struct grpc_handlers *handlers, void *context)
{
	const nghttp2_settings_entry limit = {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS};
	struct grpc *grpc = calloc(1, sizeof(*grpc));
	char ip[INET_ADDRSTRLEN];

	if (grpc != NULL)
		grpc->socket = bufferevent_socket_new(base, fd, BEV_OPT_CLOSE_ON_FREE);
	if (grpc == NULL || grpc->socket == NULL) {
		free(grpc);
		close(fd);
		errno = ENOMEM;
		return NULL;
	}
	grpc->handlers = handlers;
	grpc->context = context;
	if (server != NULL)
		snprintf(grpc->authority, sizeof(grpc->authority), "%s:%u",
			 inet_ntop(AF_INET, &server->sin_addr, ip, sizeof(ip)),
			 ntohs(server->sin_port));
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	bufferevent_setcb(grpc->socket, on_readable, NULL, on_socket_event, grpc);
	if (start_http(grpc) != 0 || bufferevent_enable(grpc->socket, EV_READ) != 0) {
		grpc_close(grpc);
		errno = ENOMEM;
		return NULL;
	}
	flush(grpc, nghttp2_submit_settings(grpc->http, NGHTTP2_FLAG_NONE, &limit, 1));
	return grpc;
}

struct grpc *
grpc_connect(struct event_base *base, const struct sockaddr_in *server,
	     const struct grpc_handlers *handlers, void *context)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return NULL;
	/* A connection that fails later fails the first read or write. */
	if (connect(fd, (const struct sockaddr *)server, sizeof(*server)) != 0 &&
	    errno != EINPROGRESS) {
		int cause = errno;

		close(fd);
		errno = cause;
		return NULL;
	}
	return open_connection(base, fd, server, handlers, context);
}

struct grpc *
grpc_accept(struct event_base *base, int fd, const struct grpc_handlers *handlers, void *context)
{
	return open_connection(base, fd, NULL, handlers, context);
}

void
grpc_close(struct grpc *grpc)
{
	struct stream *next;

	grpc->closing = true;
	if (grpc->reporting)
		return;
	nghttp2_session_del(grpc->http);
	bufferevent_free(grpc->socket);
	for (struct stream *stream = LIST_FIRST(&grpc->streams); stream != NULL; stream = next) {
		next = LIST_NEXT(stream, link);
		free(stream);
	}
	free(grpc);
}

void
grpc_call(struct grpc *grpc, const char *method, const struct rpc_message *request)
{
	const nghttp2_nv headers[] = {
		HEADER(":method", "POST"), HEADER(":scheme", "http"),
		HEADER(":path", method),   HEADER(":authority", grpc->authority),
		HEADER("te", "trailers"),  CONTENT_TYPE,
	};
	struct stream *stream = add_stream(grpc, 0);
	nghttp2_data_provider body;

	if (stream == NULL) {
		flush(grpc, NGHTTP2_ERR_NOMEM);
		return;
	}
	body = set_body(stream, request);
	stream->id =
		nghttp2_submit_request(grpc->http, NULL, headers, ARRAY_SIZE(headers), &body, NULL);
	flush(grpc, stream->id);
}

void
grpc_answer(struct grpc *grpc, int32_t call, const struct rpc_message *response)
{
	const nghttp2_nv headers[] = {HEADER(":status", "200"), CONTENT_TYPE};
	struct stream *stream = find_stream(grpc, call);
	nghttp2_data_provider body;

	if (stream == NULL)
		return;
	body = set_body(stream, response);
	flush(grpc, nghttp2_submit_response(grpc->http, call, headers, ARRAY_SIZE(headers), &body));
}

void
grpc_refuse(struct grpc *grpc, int32_t call, int status)
{
	nghttp2_nv headers[3] = {HEADER(":status", "200"), CONTENT_TYPE};
	char number[12];

	snprintf(number, sizeof(number), "%d", status);
	headers[2] = HEADER("grpc-status", number);
	if (find_stream(grpc, call) != NULL)
		flush(grpc, nghttp2_submit_response(grpc->http, call, headers, ARRAY_SIZE(headers),
						    NULL));
}
