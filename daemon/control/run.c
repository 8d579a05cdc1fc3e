/* SPDX-License-Identifier: Apache-2.0 */
#include "control/run.h"

#include "config/config.h"
#include "control/admin/metrics.h"
#include "control/admin/socket.h"
#include "control/client/memory.h"
#include "control/client/socket.h"
#include "control/control.h"
#include "control/peer/identity.h"
#include "control/peer/tcp.h"
#include "control/signals.h"
#include "ipc/clock.h"

#include <errno.h>
#include <event2/event.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define WATCHDOG_TICKS (1000 / TICK_MS)
#define LINGER_TICKS (1000 / TICK_MS) /* of an unused daemon, for a job that connects again */

enum { ON_TICK, ON_LCORES, ON_SIGNAL, EVENT_COUNT };

struct loop {
	struct control control;
	struct settings *settings;
	int signal_fd;
	struct cluster_key key;
	struct event_base *base;
	struct event *events[EVENT_COUNT];
	struct tcp_io tcp;
	struct client_server client_server;
	struct stats_server stats_server;
	struct metrics_server *metrics_server; /* NULL while metrics are off */
	struct listener *clients, *stats;
	uint64_t ticks, unused_ticks;
	uint64_t loops_seen[DAEMON_MAX_LCORES];
};

/* Only while every lcore makes progress, so that systemd restarts a daemon whose worker hangs. */
static void
feed_watchdog(struct loop *loop)
{
	const struct lcores *lcores = loop->control.self.lcores;
	bool alive = true;

	for (uint32_t i = 0; i < lcores->count; i++) {
		uint64_t loops = counter_get(&lcores->lcore[i].stats.loops);

		if (loops == loop->loops_seen[i]) {
			log_warning("Lcore %u has not run for a second. Is its CPU taken?", i);
			alive = false;
		}
		loop->loops_seen[i] = loops;
	}
	if (alive) {
		sd_notify(0, "WATCHDOG=1");
	}
}

static void
stop(struct loop *loop)
{
	if (!loop->control.self.stopping) {
		log_info("Stopping.");
		sd_notify(0, "STOPPING=1");
		if (loop->settings->is_private) {
			/* First: a successor may start once the clients' socket is free. */
			listener_close(loop->stats);
			loop->stats = NULL;
		}
		listener_close(loop->clients);
		loop->clients = NULL;
		control_stop(&loop->control, clock_now_ns());
	}
}

/* A private daemon exits. A service returns the memory that the allocator kept from its jobs. */
static void
rest_if_unused(struct loop *loop)
{
	bool is_used =
		!LIST_EMPTY(&loop->control.clients.all) || !LIST_EMPTY(&loop->control.groups.all);

	loop->unused_ticks = is_used ? 0 : loop->unused_ticks + 1;
	if (loop->unused_ticks != LINGER_TICKS + 1) {
		return;
	}
	if (loop->settings->is_private) {
		stop(loop);
	} else {
		malloc_trim(0);
	}
}

static void
on_tick(evutil_socket_t fd, short events, void *argument)
{
	struct loop *loop = argument;

	control_tick(&loop->control, clock_now_ns());
	rest_if_unused(loop);
	if (++loop->ticks % WATCHDOG_TICKS == 0) {
		feed_watchdog(loop);
	}
}

static void
on_lcores(evutil_socket_t fd, short events, void *argument)
{
	struct loop *loop = argument;
	eventfd_t count;

	eventfd_read(fd, &count);
	control_take_mail(&loop->control, clock_now_ns());
}

static void
on_signal(evutil_socket_t fd, short events, void *argument)
{
	struct loop *loop = argument;
	struct signalfd_siginfo signal;

	while (read(fd, &signal, sizeof(signal)) > 0) {
		if (signal.ssi_signo == SIGTERM || signal.ssi_signo == SIGINT) {
			stop(loop);
		} else if (signal.ssi_signo == SIGHUP) {
			settings_reload(loop->settings);
		} else {
			log_warning("Ignored SIG%s from process %u.",
				    sigabbrev_np((int)signal.ssi_signo), signal.ssi_pid);
		}
	}
}

static void
add_events(struct loop *loop)
{
	struct event_base *base = loop->base;
	struct timeval period = {.tv_usec = TICK_MS * 1000L};

	loop->events[ON_TICK] = event_new(base, -1, EV_PERSIST, on_tick, loop);
	loop->events[ON_LCORES] = event_new(base, loop->control.self.lcores->to_control.event_fd,
					    EV_READ | EV_PERSIST, on_lcores, loop);
	loop->events[ON_SIGNAL] =
		event_new(base, loop->signal_fd, EV_READ | EV_PERSIST, on_signal, loop);
	for (int i = 0; i < EVENT_COUNT; i++) {
		event_add(loop->events[i], i == ON_TICK ? &period : NULL);
	}
}

/* The clients' socket comes last: once it accepts, the daemon is ready. */
static int
open_sockets(struct loop *loop, struct error *error)
{
	static const char json_refusal[] = STATS_REFUSAL(LISTENER_REFUSAL);
	static const struct ipc_reply client_refusal = {.error = -ENOMEM,
							.error_text = LISTENER_REFUSAL};
	struct control *control = &loop->control;
	const struct settings *settings = control->self.settings;

	if (settings->control.key_file[0] != '\0') {
		if (auth_load_key(settings->control.key_file, &loop->key, error) != 0) {
			return error->code;
		}
		control->peers.key = &loop->key;
	}
	if (tcp_open(&loop->tcp, loop->base, &control->peers, error) != 0 ||
	    listener_check_unused(settings, error) != 0) {
		return error->code;
	}
	loop->stats = listener_open_unix(loop->base, settings, IPC_STATS_SUFFIX, SOCK_STREAM,
					 stats_server_accept, &loop->stats_server, error);
	if (loop->stats == NULL ||
	    metrics_open(&loop->metrics_server, loop->base, &control->admin, error) != 0) {
		return error->code;
	}
	loop->clients = listener_open_unix(loop->base, settings, "", SOCK_SEQPACKET,
					   client_server_accept, &loop->client_server, error);
	if (loop->clients == NULL) {
		return error->code;
	}
	listener_set_refusal(loop->stats, json_refusal, strlen(json_refusal));
	listener_set_refusal(loop->clients, &client_refusal, sizeof(client_refusal));
	return 0;
}

static void
serve(struct loop *loop)
{
	const struct self *self = &loop->control.self;

	log_info("Ready on %s and TCP %s, with %u lcore%s and %s kernels%s.",
		 self->settings->socket, self->info.address, self->lcores->count,
		 self->lcores->count > 1 ? "s" : "", self->lcores->kernels,
		 self->transport == NULL ? "; with no port, for one-host groups only" : "");
	if (heap_size(self->settings) < self->settings->limits.heap_mib_per_client * MIB) {
		log_warning("'ulimit -f' holds each client's heap to %" PRIu64 " MiB.",
			    heap_size(self->settings) / MIB);
	}
	sd_notify(0, "READY=1");
	while (!control_has_stopped(&loop->control)) {
		event_base_loop(loop->base, EVLOOP_ONCE);
		control_settle(&loop->control, clock_now_ns());
		if (LIST_EMPTY(&loop->control.clients.all)) {
			tcp_close_meetings(&loop->tcp);
		}
	}
}

int
control_run(struct settings *settings, struct lcores *lcores, struct error *error)
{
	struct loop loop = {
		.settings = settings, .signal_fd = signals_open(), .base = event_base_new()};
	struct control *control = &loop.control;
	int status;

	if (loop.signal_fd < 0 || loop.base == NULL || sodium_init() < 0) {
		return error_set(error, -ENOMEM, "Cannot start the control loop: %s.",
				 strerror(errno));
	}
	control_init(control, settings, lcores, clock_now_ns());
	control->groups.services.switch_ports.base = loop.base;
	identity_init(&control->self);
	client_server_init(&loop.client_server, loop.base, &control->clients);
	stats_server_init(&loop.stats_server, loop.base, &control->admin);
	add_events(&loop);
	status = open_sockets(&loop, error);
	if (status == 0) {
		serve(&loop);
	}
	listener_close(loop.clients);
	listener_close(loop.stats);
	tcp_close(&loop.tcp);
	metrics_close(loop.metrics_server);
	stats_server_destroy(&loop.stats_server);
	control_destroy(control);
	for (int i = 0; i < EVENT_COUNT; i++) {
		event_free(loop.events[i]);
	}
	event_base_free(loop.base);
	close(loop.signal_fd);
	sodium_memzero(&loop.key, sizeof(loop.key));
	return status;
}
