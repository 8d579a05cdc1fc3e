/* SPDX-License-Identifier: Apache-2.0 */
/* Serves /metrics. Whoever reaches the port can hold only a few connections and little time. */
#include "control/stats.h"

#include "core/text.h"
#include "core/util.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CONNECTIONS 32 /* one more closes the oldest */
#define MAX_HEADER_BYTES (8 * KIB)
#define TIMEOUT_SECONDS 30

struct metrics_server {
	struct control *control;
	struct evhttp *http;
	struct evconnlistener *listener;
	struct evbuffer *page; /* the last one made, served again when time is short */

	/* libevent neither limits connections nor says when one ends, so each is held here too. */
	struct bufferevent *connections[MAX_CONNECTIONS];
	uint32_t oldest;
};

static bool
is_open(struct bufferevent *connection)
{
	bufferevent_event_cb on_event;

	bufferevent_getcb(connection, NULL, NULL, &on_event, NULL);
	return on_event != NULL;
}

static void
release(struct bufferevent **connection)
{
	if (*connection != NULL) {
		if (is_open(*connection)) {
			bufferevent_trigger_event(*connection,
						  BEV_EVENT_READING | BEV_EVENT_TIMEOUT, 0);
		}
		bufferevent_decref(*connection);
		*connection = NULL;
	}
}

static struct bufferevent *
on_connection(struct event_base *base, void *argument)
{
	struct metrics_server *server = argument;
	struct bufferevent *connection = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);

	if (connection == NULL) {
		abort();
	}
	release(&server->connections[server->oldest]);
	server->connections[server->oldest] = connection;
	server->oldest = (server->oldest + 1) % MAX_CONNECTIONS;
	bufferevent_incref(connection);
	if (server->oldest == 0) {
		evconnlistener_disable(server->listener); /* until the next tick */
	}
	return connection;
}

static void
on_request(struct evhttp_request *request, void *argument)
{
	uint64_t cpu_ns = stats_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
	struct metrics_server *server = argument;
	struct evbuffer *page = server->page;

	if (stats_may_work(server->control) || evbuffer_get_length(page) == 0) {
		evbuffer_drain(page, evbuffer_get_length(page));
		stats_write_metrics(server->control, page);
		stats_charge(server->control, stats_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
	}
	if (evhttp_request_get_command(request) == EVHTTP_REQ_GET) {
		evbuffer_add(evhttp_request_get_output_buffer(request), evbuffer_pullup(page, -1),
			     evbuffer_get_length(page));
	}
	evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
	evhttp_add_header(headers, "Connection", "close");
	evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

/* Out of descriptors, the socket stays readable; the next tick tries again. */
static void
on_accept_error(struct evconnlistener *listener, void *argument)
{
	evconnlistener_disable(listener);
}

int
metrics_open(struct control *control, struct error *error)
{
	const struct settings *settings = control->settings;
	struct metrics_server *server;
	struct evhttp_bound_socket *bound;
	char ip[IP_TEXT_BYTES];

	if (settings->metrics.port == 0) {
		return 0;
	}
	server = control->metrics_server = control_alloc(1, sizeof(*server));
	server->control = control;
	server->page = evbuffer_new();
	server->http = evhttp_new(control->base);
	if (server->page == NULL || server->http == NULL) {
		abort();
	}
	evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
	evhttp_set_max_headers_size(server->http, MAX_HEADER_BYTES);
	evhttp_set_max_body_size(server->http, 0);
	evhttp_set_timeout(server->http, TIMEOUT_SECONDS);
	evhttp_set_bevcb(server->http, on_connection, server);
	evhttp_set_cb(server->http, "/metrics", on_request, server);
	bound = evhttp_bind_socket_with_handle(server->http,
					       text_of_ip(settings->metrics.listen, ip),
					       (uint16_t)settings->metrics.port);
	if (bound == NULL) {
		return error_set(error, -EADDRINUSE,
				 "Cannot serve metrics on TCP %s:%u: %s. Change metrics.port or "
				 "metrics.listen.",
				 ip, settings->metrics.port, strerror(errno));
	}
	server->listener = evhttp_bound_socket_get_listener(bound);
	evconnlistener_set_error_cb(server->listener, on_accept_error);
	return 0;
}

void
metrics_tick(struct control *control)
{
	struct metrics_server *server = control->metrics_server;

	if (server == NULL) {
		return;
	}
	for (uint32_t i = 0; i < MAX_CONNECTIONS; i++) {
		if (server->connections[i] != NULL && !is_open(server->connections[i])) {
			release(&server->connections[i]);
		}
	}
	evconnlistener_enable(server->listener);
}

void
metrics_close(struct control *control)
{
	struct metrics_server *server = control->metrics_server;

	if (server == NULL) {
		return;
	}
	evhttp_free(server->http);
	for (uint32_t i = 0; i < MAX_CONNECTIONS; i++) {
		release(&server->connections[i]);
	}
	evbuffer_free(server->page);
	free(server);
}
