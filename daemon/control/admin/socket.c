/* SPDX-License-Identifier: Apache-2.0 */
#include "control/admin/socket.h"

#include "control/admin/capture.h"
#include "control/admin/commands.h"
#include "control/admin/ping.h"
#include "ipc/clock.h"
#include "ipc/socket.h"
#include "util/alloc.h"
#include "util/util.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_REQUEST_BYTES 4096
#define MAX_CONNECTIONS_PER_USER 32
#define MAX_UNPRIVILEGED_CONNECTIONS 256
#define UNREAD_SECONDS 30

static void
schedule_turn(struct stats_server *server)
{
	uint64_t now_ns = clock_now_ns();
	uint64_t rest_us = (MAX(server->admin->rested_ns, now_ns) - now_ns) / NS_PER_US;

	if (!evtimer_pending(server->turn, NULL)) {
		event_add(server->turn, &(struct timeval){rest_us / 1000000, rest_us % 1000000});
	}
}

static void
close_connection(struct stats_connection *connection)
{
	json_decref(connection->survey.nodes);
	if (connection->ping != NULL) {
		ping_end(connection->ping);
	}
	if (connection->captures) {
		capture_stop(connection);
	}
	TAILQ_REMOVE(&connection->admin->connections, connection, entry);
	bufferevent_free(connection->socket);
	free(connection);
}

static void
run_line(struct stats_connection *connection, struct evbuffer *input, size_t bytes)
{
	json_t *request =
		json_loadb((char *)evbuffer_pullup(input, (ssize_t)bytes), bytes, 0, NULL);
	json_t *reply = commands_run(connection, request);

	if (reply != NULL) {
		stats_answer(connection, reply);
	}
	json_decref(request);
	evbuffer_drain(input, bytes);
	TAILQ_REMOVE(&connection->admin->connections, connection, entry);
	TAILQ_INSERT_TAIL(&connection->admin->connections, connection, entry);
}

/* Returns false if the connection has nothing to do now. */
static bool
serve(struct stats_connection *connection)
{
	struct evbuffer *input = bufferevent_get_input(connection->socket);
	size_t bytes = evbuffer_get_length(input);
	ssize_t end = evbuffer_search_eol(input, NULL, NULL, EVBUFFER_EOL_LF).pos;

	if (connection->survey.nodes != NULL || connection->ping != NULL ||
	    evbuffer_get_length(bufferevent_get_output(connection->socket)) > 0 ||
	    (end < 0 && bytes < MAX_REQUEST_BYTES && !connection->hung_up)) {
		return false;
	}
	if (bytes == 0) {
		close_connection(connection);
	} else if (end < 0 && bytes >= MAX_REQUEST_BYTES) {
		stats_answer(connection,
			     stats_refusal("A request must be one line of at most %d bytes.",
					   MAX_REQUEST_BYTES));
		evbuffer_drain(input, bytes);
		bufferevent_disable(connection->socket, EV_READ);
		connection->hung_up = true;
	} else {
		run_line(connection, input, end < 0 ? bytes : (size_t)end + 1);
	}
	return true;
}

static bool
serve_next(struct stats_server *server, bool privileged)
{
	struct stats_connection *connection;

	TAILQ_FOREACH (connection, &server->admin->connections, entry) {
		if (connection->viewer.privileged == privileged && serve(connection)) {
			server->served_privileged = privileged;
			return true;
		}
	}
	return false;
}

/*
 * One request, so that clients and peers are served between any two. Privileged connections get
 * every other turn, however many others wait.
 */
static void
on_turn(evutil_socket_t fd, short events, void *argument)
{
	uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	struct stats_server *server = argument;

	server->admin->self->now_ns = clock_now_ns();
	if (serve_next(server, !server->served_privileged) ||
	    serve_next(server, server->served_privileged)) {
		stats_charge(server->admin, clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
		schedule_turn(server);
	}
}

static void
on_progress(struct bufferevent *socket, void *argument)
{
	const struct stats_connection *connection = argument;

	/* libevent would call this in a loop for as long as a full buffer is left enabled. */
	if (!connection->hung_up &&
	    evbuffer_get_length(bufferevent_get_input(socket)) < MAX_REQUEST_BYTES) {
		bufferevent_enable(socket, EV_READ);
	} else {
		bufferevent_disable(socket, EV_READ);
	}
	schedule_turn(connection->server);
}

static void
on_socket_event(struct bufferevent *socket, short events, void *argument)
{
	struct stats_connection *connection = argument;

	if (events == (BEV_EVENT_READING | BEV_EVENT_EOF)) {
		connection->hung_up = true;
		schedule_turn(connection->server);
	} else {
		close_connection(connection);
	}
}

static bool
has_room(const struct stats_server *server, struct viewer viewer)
{
	uint32_t own = 0, unprivileged = 0;
	const struct stats_connection *connection;

	TAILQ_FOREACH (connection, &server->admin->connections, entry) {
		own += connection->viewer.user == viewer.user;
		unprivileged += !connection->viewer.privileged;
	}
	return own < MAX_CONNECTIONS_PER_USER &&
	       (viewer.privileged || unprivileged < MAX_UNPRIVILEGED_CONNECTIONS);
}

void
stats_server_accept(void *context, int fd, const struct sockaddr *address)
{
	struct stats_server *server = context;
	uid_t user = ipc_credentials(fd).uid;
	struct viewer viewer = {user, user == 0 || user == geteuid()};
	struct stats_connection *connection;

	if (!has_room(server, viewer)) {
		dprintf(fd, STATS_REFUSAL("The stats socket has too many connections. Close some "
					  "of yours, or try again."));
		close(fd);
		return;
	}
	connection = must_alloc(1, sizeof(*connection));
	*connection = (struct stats_connection){
		.server = server, .admin = server->admin, .viewer = viewer};
	connection->socket = must_have(
		bufferevent_socket_new(event_get_base(server->turn), fd, BEV_OPT_CLOSE_ON_FREE));
	TAILQ_INSERT_TAIL(&server->admin->connections, connection, entry);
	bufferevent_setcb(connection->socket, on_progress, on_progress, on_socket_event,
			  connection);
	bufferevent_setwatermark(connection->socket, EV_READ, 0, MAX_REQUEST_BYTES);
	bufferevent_set_max_single_write(connection->socket, 256 * KIB);
	bufferevent_set_timeouts(connection->socket, NULL, &(struct timeval){UNREAD_SECONDS, 0});
	bufferevent_enable(connection->socket, EV_READ);
}

void
stats_server_init(struct stats_server *server, struct event_base *base, struct admin *admin)
{
	*server =
		(struct stats_server){admin, must_have(evtimer_new(base, on_turn, server)), false};
}

void
stats_server_destroy(struct stats_server *server)
{
	for (struct stats_connection *connection = TAILQ_FIRST(&server->admin->connections), *next;
	     connection != NULL; connection = next) {
		next = TAILQ_NEXT(connection, entry);
		close_connection(connection);
	}
	event_free(server->turn);
}
