/* SPDX-License-Identifier: Apache-2.0 */
#include "control/admin/metrics.h"

#include "control/admin/metrics_page.h"
#include "ipc/clock.h"
#include "util/alloc.h"
#include "util/text.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CONNECTIONS 32 /* one more closes the oldest */
#define MAX_HEADER_BYTES (8 * KIB)
#define TIMEOUT_SECONDS 30

struct metrics_server {
	struct admin *admin;
	struct evhttp *http;
	struct evconnlistener *listener;
	struct event *sweep;
	struct evbuffer *page; /* the last one made, served again when time is short */

	/* libevent neither limits connections nor says when one ends, so each is held here too. */
	struct bufferevent *connections[MAX_CONNECTIONS];
	uint32_t oldest;
};

/* Lets go of a connection that evhttp has finished with, or else ends it if told to. */
static void
release(struct bufferevent **connection, bool even_if_open)
{
	bufferevent_event_cb while_open = NULL;

	if (*connection == NULL) {
		return;
	}
	bufferevent_getcb(*connection, NULL, NULL, &while_open, NULL);
	if (while_open == NULL || even_if_open) {
		bufferevent_trigger_event(*connection, BEV_EVENT_READING | BEV_EVENT_TIMEOUT, 0);
		bufferevent_decref(*connection);
		*connection = NULL;
	}
}

static struct bufferevent *
on_connection(struct event_base *base, void *argument)
{
	struct metrics_server *server = argument;
	struct bufferevent *connection =
		must_have(bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE));

	release(&server->connections[server->oldest], true);
	server->connections[server->oldest] = connection;
	server->oldest = (server->oldest + 1) % MAX_CONNECTIONS;
	bufferevent_incref(connection);
	if (server->oldest == 0) {
		evconnlistener_disable(server->listener); /* until the next sweep */
	}
	return connection;
}

static void
on_request(struct evhttp_request *request, void *argument)
{
	uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
	struct metrics_server *server = argument;
	struct evbuffer *page = server->page;

	server->admin->self->now_ns = clock_now_ns();
	if (server->admin->rested_ns <= server->admin->self->now_ns ||
	    evbuffer_get_length(page) == 0) {
		evbuffer_drain(page, evbuffer_get_length(page));
		metrics_page_write(server->admin, page);
		stats_charge(server->admin, clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
	}
	if (evhttp_request_get_command(request) == EVHTTP_REQ_GET) {
		evbuffer_add(evhttp_request_get_output_buffer(request), evbuffer_pullup(page, -1),
			     evbuffer_get_length(page));
	}
	evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
	evhttp_add_header(headers, "Connection", "close");
	evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

static void
on_sweep(evutil_socket_t fd, short events, void *argument)
{
	struct metrics_server *server = argument;

	for (uint32_t i = 0; i < MAX_CONNECTIONS; i++) {
		release(&server->connections[i], false);
	}
	evconnlistener_enable(server->listener);
}

/* Out of descriptors, the socket stays readable; the next sweep tries again. */
static void
on_accept_error(struct evconnlistener *listener, void *argument)
{
	evconnlistener_disable(listener);
}

int
metrics_open(struct metrics_server **opened, struct event_base *base, struct admin *admin,
	     struct error *error)
{
	const struct settings *settings = admin->self->settings;
	struct metrics_server *server;
	struct evhttp_bound_socket *bound;
	char ip[IP_TEXT_BYTES];

	if (settings->metrics.port == 0) {
		return 0;
	}
	server = *opened = must_alloc(1, sizeof(*server));
	*server = (struct metrics_server){admin, must_have(evhttp_new(base)),
					  .page = must_have(evbuffer_new())};
	server->sweep = must_have(event_new(base, -1, EV_PERSIST, on_sweep, server));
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
	event_add(server->sweep, &(struct timeval){.tv_usec = TICK_MS * 1000L});
	return 0;
}

void
metrics_close(struct metrics_server *server)
{
	if (server == NULL) {
		return;
	}
	evhttp_free(server->http);
	for (uint32_t i = 0; i < MAX_CONNECTIONS; i++) {
		release(&server->connections[i], true);
	}
	event_free(server->sweep);
	evbuffer_free(server->page);
	free(server);
}
