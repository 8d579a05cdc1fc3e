/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The stats socket's connections. They take turns, and together get a bounded share of the control
 * thread. One that does not read its answer is not asked for its next request.
 */
#include "control/stats.h"

#include "control/listener.h"
#include "core/text.h"
#include "core/util.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_REQUEST_BYTES 4096
#define MAX_ASKERS_PER_USER 32
#define MAX_UNPRIVILEGED_ASKERS 256
#define UNREAD_SECONDS 30
#define TIME_SHARE_DIVISOR 4
#define BURST_NS (100 * NS_PER_MS)

struct stats_socket {
	struct listener *listener;
	TAILQ_HEAD(, asker) askers; /* the next in turn first */
	struct event *turn;
	bool served_privileged; /* in the last turn */
	uint64_t rested_ns;	/* when the work done so far has been paid for */
};

static void
schedule_turn(struct stats_socket *stats)
{
	uint64_t now_ns = clock_now_ns();
	struct timespec rest = clock_timespec(MAX(stats->rested_ns, now_ns) - now_ns);
	struct timeval delay;

	TIMESPEC_TO_TIMEVAL(&delay, &rest);
	if (!evtimer_pending(stats->turn, NULL)) {
		evtimer_add(stats->turn, &delay);
	}
}

static void
asker_free(struct asker *asker)
{
	surveys_forget(asker);
	pings_forget(asker);
	capture_forget(asker);
	TAILQ_REMOVE(&asker->control->stats_socket->askers, asker, entry);
	bufferevent_free(asker->socket);
	free(asker);
}

static int
write_text(const char *text, size_t bytes, void *output)
{
	return evbuffer_add(output, text, bytes);
}

void
stats_answer(struct asker *asker, json_t *reply)
{
	struct evbuffer *output = bufferevent_get_output(asker->socket);

	put_count(reply, "schema", STATS_SCHEMA);
	json_dump_callback(reply, write_text, output, JSON_COMPACT | JSON_ENSURE_ASCII);
	evbuffer_add(output, "\n", 1);
	json_decref(reply);
	asker->awaits_answer = false;
}

void
stats_refuse(struct asker *asker, const char *format, ...)
{
	char raw[IPC_ERROR_BYTES], text[IPC_ERROR_BYTES];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(raw, sizeof(raw), format, arguments);
	va_end(arguments);
	text_escape(text, sizeof(text), raw);
	stats_answer(asker, json_pack("{ss}", "error", text));
}

static void
stop_reading(struct asker *asker)
{
	struct evbuffer *input = bufferevent_get_input(asker->socket);

	evbuffer_drain(input, evbuffer_get_length(input));
	bufferevent_disable(asker->socket, EV_READ);
	asker->hung_up = true;
}

/* Returns false if the connection has nothing to do now. */
static bool
serve(struct asker *asker)
{
	struct evbuffer *input = bufferevent_get_input(asker->socket);
	size_t bytes = evbuffer_get_length(input), newline_bytes = 0;
	ssize_t end = evbuffer_search_eol(input, NULL, &newline_bytes, EVBUFFER_EOL_LF).pos;

	if (asker->awaits_answer ||
	    evbuffer_get_length(bufferevent_get_output(asker->socket)) > 0 ||
	    (end < 0 && bytes < MAX_REQUEST_BYTES && !asker->hung_up)) {
		return false;
	}
	if (bytes == 0) {
		asker_free(asker);
	} else if (end < 0 && bytes >= MAX_REQUEST_BYTES) {
		stats_refuse(asker, "A request must be one line of at most %d bytes.",
			     MAX_REQUEST_BYTES);
		stop_reading(asker);
	} else {
		struct stats_socket *stats = asker->control->stats_socket;

		TAILQ_REMOVE(&stats->askers, asker, entry);
		TAILQ_INSERT_TAIL(&stats->askers, asker, entry);
		bytes = end < 0 ? bytes : (size_t)end + newline_bytes;
		asker->awaits_answer = true;
		stats_run_command(asker, (const char *)evbuffer_pullup(input, (ssize_t)bytes),
				  bytes);
		evbuffer_drain(input, bytes);
	}
	return true;
}

void
stats_charge(struct control *control, uint64_t cpu_ns)
{
	struct stats_socket *stats = control->stats_socket;

	stats->rested_ns = MAX(stats->rested_ns + BURST_NS, clock_now_ns()) - BURST_NS +
			   cpu_ns * TIME_SHARE_DIVISOR;
}

bool
stats_may_work(const struct control *control)
{
	return control->stats_socket->rested_ns <= clock_now_ns();
}

static bool
serve_next(struct stats_socket *stats, bool privileged)
{
	struct asker *asker;

	TAILQ_FOREACH (asker, &stats->askers, entry) {
		if (asker->viewer.privileged == privileged && serve(asker)) {
			stats->served_privileged = privileged;
			return true;
		}
	}
	return false;
}

/*
 * One request, so that clients and peers are served between any two. Privileged askers get every
 * other turn, however many others wait.
 */
static void
on_turn(evutil_socket_t fd, short events, void *argument)
{
	uint64_t cpu_ns = stats_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	struct control *control = argument;
	struct stats_socket *stats = control->stats_socket;

	if (serve_next(stats, !stats->served_privileged) ||
	    serve_next(stats, stats->served_privileged)) {
		stats_charge(control, stats_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
		schedule_turn(stats);
	}
}

static void
on_progress(struct bufferevent *socket, void *argument)
{
	const struct asker *asker = argument;

	/* libevent would call this in a loop for as long as a full buffer is left enabled. */
	if (!asker->hung_up &&
	    evbuffer_get_length(bufferevent_get_input(socket)) < MAX_REQUEST_BYTES) {
		bufferevent_enable(socket, EV_READ);
	} else {
		bufferevent_disable(socket, EV_READ);
	}
	schedule_turn(asker->control->stats_socket);
}

static void
on_socket_event(struct bufferevent *socket, short events, void *argument)
{
	struct asker *asker = argument;

	if (events == (BEV_EVENT_READING | BEV_EVENT_EOF)) {
		asker->hung_up = true;
		schedule_turn(asker->control->stats_socket);
	} else {
		asker_free(asker);
	}
}

static bool
has_room(const struct stats_socket *stats, const struct viewer *viewer)
{
	uint32_t own = 0, unprivileged = 0;
	const struct asker *asker;

	TAILQ_FOREACH (asker, &stats->askers, entry) {
		own += asker->viewer.user == viewer->user;
		unprivileged += !asker->viewer.privileged;
	}
	return own < MAX_ASKERS_PER_USER &&
	       (viewer->privileged || unprivileged < MAX_UNPRIVILEGED_ASKERS);
}

static void
accept_asker(struct control *control, int fd, const struct sockaddr *address)
{
	struct timeval patience = {.tv_sec = UNREAD_SECONDS};
	struct ucred credentials = {.uid = (uid_t)-1};
	socklen_t length = sizeof(credentials);
	struct viewer viewer;
	struct asker *asker;

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &length);
	viewer.user = credentials.uid;
	viewer.privileged = viewer.user == 0 || viewer.user == geteuid();
	if (!has_room(control->stats_socket, &viewer)) {
		dprintf(fd, "{\"error\":\"%s\",\"schema\":%d}\n",
			"The stats socket has too many connections. Close some of yours, or try "
			"again.",
			STATS_SCHEMA);
		close(fd);
		return;
	}
	asker = control_alloc(1, sizeof(*asker));
	asker->control = control;
	asker->viewer = viewer;
	asker->socket = bufferevent_socket_new(control->base, fd, BEV_OPT_CLOSE_ON_FREE);
	if (asker->socket == NULL) {
		abort();
	}
	TAILQ_INSERT_TAIL(&control->stats_socket->askers, asker, entry);
	bufferevent_setcb(asker->socket, on_progress, on_progress, on_socket_event, asker);
	bufferevent_setwatermark(asker->socket, EV_READ, 0, MAX_REQUEST_BYTES);
	bufferevent_set_max_single_write(asker->socket, 256 * KIB);
	bufferevent_set_timeouts(asker->socket, NULL, &patience);
	bufferevent_enable(asker->socket, EV_READ);
}

int
stats_open(struct control *control, struct error *error)
{
	struct stats_socket *stats = control_alloc(1, sizeof(*stats));

	control->stats_socket = stats;
	TAILQ_INIT(&stats->askers);
	stats->turn = evtimer_new(control->base, on_turn, control);
	stats->listener =
		listener_open_unix(control, IPC_STATS_SUFFIX, SOCK_STREAM, accept_asker, error);
	return stats->listener == NULL ? error->code : 0;
}

void
stats_close(struct control *control)
{
	struct stats_socket *stats = control->stats_socket;
	struct asker *asker, *next;

	if (stats == NULL) {
		return;
	}
	for (asker = TAILQ_FIRST(&stats->askers); asker != NULL; asker = next) {
		next = TAILQ_NEXT(asker, entry);
		asker_free(asker);
	}
	stats_free_history(control);
	listener_close(stats->listener);
	event_free(stats->turn);
	free(stats);
}
