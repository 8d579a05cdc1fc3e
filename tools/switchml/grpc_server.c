/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/switchml/grpc_server.h"

#include "util/util.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CALLS 128

#define HEADER(name, value)                                                                        \
	((nghttp2_nv){(uint8_t *)(name), (uint8_t *)(value), strlen(name), strlen(value), 0})

struct call {
	int32_t id;    /* 0: free */
	bool complete; /* the request has arrived, and the service has yet to see it */
	char method[64];
	struct rpc_body body; /* the request, then the response */
};

struct grpc_server {
	struct bufferevent *socket;
	nghttp2_session *http;
	const struct grpc_service *service;
	void *context;
	struct call calls[MAX_CALLS];
};

static struct call *
find_call(struct grpc_server *server, int32_t id)
{
	for (struct call *call = server->calls; call < server->calls + MAX_CALLS; call++)
		if (call->id == id)
			return call;
	return NULL;
}

static int
on_header(nghttp2_session *http, const nghttp2_frame *frame, const uint8_t *name, size_t name_bytes,
	  const uint8_t *value, size_t value_bytes, uint8_t flags, void *server)
{
	struct call *call;

	if (strcmp((const char *)name, ":path") != 0)
		return 0;
	call = find_call(server, 0);
	if (call == NULL)
		return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
	call->id = frame->hd.stream_id;
	snprintf(call->method, sizeof(call->method), "%s", value);
	return 0;
}

static int
on_data(nghttp2_session *http, uint8_t flags, int32_t id, const uint8_t *data, size_t bytes,
	void *server)
{
	struct call *call = find_call(server, id);

	if (call != NULL)
		rpc_body_append(&call->body, data, bytes);
	return 0;
}

static int
on_frame(nghttp2_session *http, const nghttp2_frame *frame, void *server)
{
	struct call *call = find_call(server, frame->hd.stream_id);

	if (call != NULL && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) &&
	    (frame->hd.type == NGHTTP2_DATA || frame->hd.type == NGHTTP2_HEADERS))
		call->complete = true;
	return 0;
}

static int
on_stream_close(nghttp2_session *http, int32_t id, uint32_t code, void *server)
{
	struct call *call = find_call(server, id);

	if (call != NULL)
		*call = (struct call){0};
	return 0;
}

static ssize_t
read_response(nghttp2_session *http, int32_t id, uint8_t *out, size_t room, uint32_t *flags,
	      nghttp2_data_source *source, void *server)
{
	struct rpc_body *body = source->ptr;
	size_t bytes = rpc_body_take(body, out, room);

	if (body->bytes == 0) {
		*flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
		if (nghttp2_submit_trailer(http, id, &HEADER("grpc-status", "0"), 1) != 0)
			return NGHTTP2_ERR_CALLBACK_FAILURE;
	}
	return (ssize_t)bytes;
}

/* Sends what nghttp2 has queued, unless status is one of its errors. */
static void
flush(struct grpc_server *server, ssize_t status)
{
	const uint8_t *data;

	while (status >= 0 && (status = nghttp2_session_mem_send(server->http, &data)) > 0)
		status = bufferevent_write(server->socket, data, (size_t)status);
	if (status < 0)
		bufferevent_trigger_event(server->socket, BEV_EVENT_ERROR,
					  BEV_TRIG_DEFER_CALLBACKS);
}

static void
on_readable(struct bufferevent *socket, void *argument)
{
	struct grpc_server *server = argument;
	struct evbuffer *input = bufferevent_get_input(socket);
	size_t bytes = evbuffer_get_length(input);
	struct rpc_message request;

	flush(server, nghttp2_session_mem_recv(server->http, evbuffer_pullup(input, -1), bytes));
	evbuffer_drain(input, bytes);
	for (struct call *call = server->calls; call < server->calls + MAX_CALLS; call++) {
		if (!call->complete)
			continue;
		call->complete = false;
		server->service->called(server->context, call->id, call->method,
					rpc_body_decode(&call->body, &request) ? &request : NULL);
	}
	if (!nghttp2_session_want_read(server->http))
		server->service->broken(server->context);
}

static void
on_socket_event(struct bufferevent *socket, short events, void *argument)
{
	struct grpc_server *server = argument;

	server->service->broken(server->context);
}

struct grpc_server *
grpc_accept(struct event_base *base, int fd, const struct grpc_service *service, void *context)
{
	const nghttp2_settings_entry limit = {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_CALLS};
	struct grpc_server *server = calloc(1, sizeof(*server));
	nghttp2_session_callbacks *callbacks;

	if (server == NULL || nghttp2_session_callbacks_new(&callbacks) != 0)
		abort();
	nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
	nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
	nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
	server->service = service;
	server->context = context;
	server->socket = bufferevent_socket_new(base, fd, BEV_OPT_CLOSE_ON_FREE);
	if (server->socket == NULL || nghttp2_session_server_new(&server->http, callbacks, server))
		abort();
	nghttp2_session_callbacks_del(callbacks);
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	bufferevent_setcb(server->socket, on_readable, NULL, on_socket_event, server);
	bufferevent_enable(server->socket, EV_READ);
	flush(server, nghttp2_submit_settings(server->http, NGHTTP2_FLAG_NONE, &limit, 1));
	return server;
}

void
grpc_server_close(struct grpc_server *server)
{
	nghttp2_session_del(server->http);
	bufferevent_free(server->socket);
	free(server);
}

/* A response of NULL ends the call with the status. */
static void
respond(struct grpc_server *server, int32_t id, const struct rpc_message *response,
	const char *status)
{
	const nghttp2_nv headers[] = {HEADER(":status", "200"),
				      HEADER("content-type", "application/grpc"),
				      HEADER("grpc-status", status)};
	struct call *call = find_call(server, id);
	nghttp2_data_provider body = {.read_callback = read_response};

	if (call == NULL)
		return;
	body.source.ptr = &call->body;
	if (response != NULL)
		rpc_body_encode(response, &call->body);
	flush(server, nghttp2_submit_response(server->http, id, headers,
					      ARRAY_SIZE(headers) - (response != NULL),
					      response != NULL ? &body : NULL));
}

void
grpc_answer(struct grpc_server *server, int32_t call, const struct rpc_message *response)
{
	respond(server, call, response, "");
}

void
grpc_refuse(struct grpc_server *server, int32_t call, int status)
{
	char number[12];

	snprintf(number, sizeof(number), "%d", status);
	respond(server, call, NULL, number);
}
