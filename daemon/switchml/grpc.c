/* SPDX-License-Identifier: Apache-2.0 */
#include "switchml/grpc.h"

#include "util/alloc.h"
#include "util/text.h"
#include "util/util.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <netinet/tcp.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HEADER(name, value)                                                                        \
	{                                                                                          \
		(uint8_t *)(name), (uint8_t *)(value), strlen(name), strlen(value), 0              \
	}

struct grpc {
	struct bufferevent *socket;
	nghttp2_session *http;
	const struct grpc_handlers *handlers;
	void *context;
	char authority[IP_TEXT_BYTES + sizeof(":65535")];
	const char *broken_by;
	struct grpc_call {
		bool ended;
		char status[8];
		char status_text[160];
		struct rpc_body request;
		struct rpc_body response;
	} call;
};

static int
on_header(nghttp2_session *http, const nghttp2_frame *frame, const uint8_t *name, size_t name_bytes,
	  const uint8_t *value, size_t value_bytes, uint8_t flags, void *grpc)
{
	struct grpc_call *call = &((struct grpc *)grpc)->call;

	if (strcmp((const char *)name, "grpc-status") == 0)
		snprintf(call->status, sizeof(call->status), "%s", value);
	else if (strcmp((const char *)name, "grpc-message") == 0)
		snprintf(call->status_text, sizeof(call->status_text), ": %s", value);
	return 0;
}

static int
on_data(nghttp2_session *http, uint8_t flags, int32_t id, const uint8_t *data, size_t bytes,
	void *grpc)
{
	rpc_body_append(&((struct grpc *)grpc)->call.response, data, bytes);
	return 0;
}

static int
on_stream_close(nghttp2_session *http, int32_t id, uint32_t code, void *grpc)
{
	((struct grpc *)grpc)->call.ended = true;
	return 0;
}

static ssize_t
read_request(nghttp2_session *http, int32_t id, uint8_t *out, size_t room, uint32_t *flags,
	     nghttp2_data_source *source, void *grpc)
{
	struct rpc_body *body = source->ptr;
	size_t bytes = rpc_body_take(body, out, room);

	*flags |= body->bytes == 0 ? NGHTTP2_DATA_FLAG_EOF : 0;
	return (ssize_t)bytes;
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
end_call(struct grpc *grpc)
{
	struct grpc_call *call = &grpc->call;
	char status[sizeof(call->status_text) + 32];
	struct rpc_message response = {0};
	const char *failure = NULL;

	snprintf(status, sizeof(status), "gRPC status %s%s", call->status, call->status_text);
	if (strcmp(call->status, "0") != 0)
		failure = call->status[0] != '\0' ? status : "the call ended with no gRPC status";
	else if (!rpc_body_decode(&call->response, &response))
		failure = "its message is malformed";
	call->ended = false;
	grpc->handlers->answered(grpc->context, &response, failure);
}

static void
on_readable(struct bufferevent *socket, void *argument)
{
	struct grpc *grpc = argument;
	struct evbuffer *input = bufferevent_get_input(socket);
	size_t bytes = evbuffer_get_length(input);

	flush(grpc, nghttp2_session_mem_recv(grpc->http, evbuffer_pullup(input, -1), bytes));
	evbuffer_drain(input, bytes);
	if (grpc->call.ended)
		end_call(grpc);
	else if (!nghttp2_session_want_read(grpc->http))
		grpc->handlers->broken(grpc->context,
				       "it ended the HTTP/2 connection, or does not speak HTTP/2");
}

static void
on_socket_event(struct bufferevent *socket, short events, void *argument)
{
	struct grpc *grpc = argument;
	const char *reason = events & BEV_EVENT_EOF ? "it closed the connection" : strerror(errno);

	if (events & (BEV_EVENT_EOF | BEV_EVENT_ERROR))
		grpc->handlers->broken(grpc->context,
				       grpc->broken_by != NULL ? grpc->broken_by : reason);
}

struct grpc *
grpc_connect(struct event_base *base, const struct sockaddr_in *server,
	     const struct grpc_handlers *handlers, void *context)
{
	const nghttp2_settings_entry no_push = {NGHTTP2_SETTINGS_ENABLE_PUSH, 0};
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	nghttp2_session_callbacks *callbacks = NULL;
	char ip[IP_TEXT_BYTES];
	struct grpc *grpc;

	if (fd < 0)
		return NULL;
	grpc = must_alloc(1, sizeof(*grpc));
	grpc->socket = must_have(bufferevent_socket_new(base, fd, BEV_OPT_CLOSE_ON_FREE));
	grpc->handlers = handlers;
	grpc->context = context;
	snprintf(grpc->authority, sizeof(grpc->authority), "%s:%u",
		 text_of_ip(ntohl(server->sin_addr.s_addr), ip), ntohs(server->sin_port));
	nghttp2_session_callbacks_new(&callbacks);
	nghttp2_session_callbacks_set_on_header_callback(must_have(callbacks), on_header);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
	nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
	nghttp2_session_client_new(&grpc->http, callbacks, grpc);
	nghttp2_session_callbacks_del(callbacks);
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	bufferevent_setcb(grpc->socket, on_readable, NULL, on_socket_event, grpc);
	/* A connection that fails later fails the first read or write. */
	if (connect(fd, (const struct sockaddr *)server, sizeof(*server)) != 0 &&
	    errno != EINPROGRESS) {
		grpc->broken_by = strerror(errno);
		bufferevent_trigger_event(grpc->socket, BEV_EVENT_ERROR, BEV_TRIG_DEFER_CALLBACKS);
	}
	bufferevent_enable(grpc->socket, EV_READ);
	flush(grpc, nghttp2_submit_settings(must_have(grpc->http), NGHTTP2_FLAG_NONE, &no_push, 1));
	return grpc;
}

void
grpc_close(struct grpc *grpc)
{
	nghttp2_session_del(grpc->http);
	bufferevent_free(grpc->socket);
	free(grpc);
}

void
grpc_call(struct grpc *grpc, const char *method, const struct rpc_message *request)
{
	const nghttp2_nv headers[] = {
		HEADER(":method", "POST"), HEADER(":scheme", "http"),
		HEADER(":path", method),   HEADER(":authority", grpc->authority),
		HEADER("te", "trailers"),  HEADER("content-type", "application/grpc"),
	};
	const nghttp2_data_provider body = {{.ptr = &grpc->call.request}, read_request};

	grpc->call = (struct grpc_call){0};
	rpc_body_encode(request, &grpc->call.request);
	flush(grpc,
	      nghttp2_submit_request(grpc->http, NULL, headers, ARRAY_SIZE(headers), &body, NULL));
}
