/* SPDX-License-Identifier: Apache-2.0 */
/* The control thread's loop: start-up, the tick, and an orderly end. */
#include "control/run.h"

#include "control/formation.h"
#include "control/group.h"
#include "control/identity.h"
#include "control/listener.h"
#include "control/stats.h"

#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <systemd/sd-daemon.h>

#define WATCHDOG_TICKS (1000 / TICK_MS)
#define LAST_RESENDS_TICKS (1000 / TICK_MS) /* at exit, for peers that are still finishing */

enum { ON_TICK, ON_LCORES, ON_SIGTERM, ON_SIGINT, EVENT_COUNT };

struct loop {
	struct control control;
	struct cluster_key key;
	struct event *events[EVENT_COUNT];
	struct listener *peers, *clients;
	uint64_t ticks;
	uint64_t stop_tick;
	uint64_t loops_seen[SETTINGS_MAX_LCORES];
};

/* Only while every lcore makes progress, so that systemd restarts a daemon whose worker hangs. */
static void
feed_watchdog(struct loop *loop)
{
	const struct lcores *lcores = loop->control.lcores;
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

static bool
lanes_remain(const struct control *control)
{
	const struct group *group;

	LIST_FOREACH (group, &control->groups, entry) {
		if (group->lanes_state != LANES_STOPPED) {
			return true;
		}
	}
	return false;
}

/* Fails all work, but for last resends while there is time. Ends the loop once nothing is left. */
static void
wind_down(struct loop *loop)
{
	struct control *control = &loop->control;
	struct client *client, *next;
	struct group *group;
	struct error error;
	char node[NODE_TEXT_BYTES];

	error_set(&error, -ECONNRESET, "The daemon on host %s was stopped.", control->self.name);
	members_cancel_joins(control, &error);
	LIST_FOREACH (group, &control->groups, entry) {
		if (!group->started) {
			group_abandon(group);
		} else if (group->lanes_state == LANES_RUNNING ||
			   (group->lanes_state == LANES_DRAINING &&
			    loop->ticks >= loop->stop_tick + LAST_RESENDS_TICKS)) {
			error_set(&error, -ECONNRESET, "The daemon on %s was stopped.",
				  group_describe_node(group->layout, group->layout->self, node));
			group_fail(group, &error, NO_NODE);
		}
	}
	if (lanes_remain(control)) {
		return;
	}
	LIST_FOREACH_SAFE (client, &control->clients, entry, next) {
		client_close(client, "lost its daemon");
	}
	if (LIST_EMPTY(&control->groups) && LIST_EMPTY(&control->pings)) {
		event_base_loopexit(control->base, NULL);
	}
}

static void
on_tick(evutil_socket_t fd, short events, void *argument)
{
	struct loop *loop = argument;
	struct control *control = &loop->control;

	control_tick(control);
	if (++loop->ticks % WATCHDOG_TICKS == 0) {
		feed_watchdog(loop);
	}
	if (control->stopping) {
		wind_down(loop);
	}
}

static void
on_lcores(evutil_socket_t fd, short events, void *argument)
{
	struct loop *loop = argument;
	eventfd_t count;

	eventfd_read(fd, &count);
	groups_take_lcore_messages(&loop->control);
}

static void
on_signal(evutil_socket_t signal, short events, void *argument)
{
	struct loop *loop = argument;

	if (!loop->control.stopping) {
		log_info("Stopping.");
		sd_notify(0, "STOPPING=1");
		loop->control.stopping = true;
		loop->stop_tick = loop->ticks;
		listener_close(loop->clients);
		loop->clients = NULL;
		wind_down(loop);
	}
}

static void
add_events(struct loop *loop)
{
	struct event_base *base = loop->control.base;
	struct timeval period = {.tv_usec = TICK_MS * 1000L};
	sigset_t none;

	loop->events[ON_TICK] = event_new(base, -1, EV_PERSIST, on_tick, loop);
	loop->events[ON_LCORES] = event_new(base, loop->control.lcores->to_control.event_fd,
					    EV_READ | EV_PERSIST, on_lcores, loop);
	loop->events[ON_SIGTERM] = evsignal_new(base, SIGTERM, on_signal, loop);
	loop->events[ON_SIGINT] = evsignal_new(base, SIGINT, on_signal, loop);
	for (int i = 0; i < EVENT_COUNT; i++) {
		event_add(loop->events[i], i == ON_TICK ? &period : NULL);
	}
	sigemptyset(&none);
	pthread_sigmask(SIG_SETMASK, &none, NULL);
}

/* The clients' socket comes last: once it accepts, the daemon is ready. */
static int
open_sockets(struct loop *loop, struct error *error)
{
	struct control *control = &loop->control;
	const struct settings *settings = control->settings;

	if (settings->control.key_file[0] != '\0') {
		if (auth_load_key(settings->control.key_file, &loop->key, error) != 0) {
			return error->code;
		}
		control->key = &loop->key;
	}
	loop->peers = listener_open_tcp(control, settings->control.listen, settings->control.port,
					"control", peer_accept, error);
	if (loop->peers == NULL || control_check_socket(settings, error) != 0 ||
	    stats_open(control, error) != 0 || metrics_open(control, error) != 0) {
		return error->code;
	}
	loop->clients = listener_open_unix(control, "", SOCK_SEQPACKET, client_accept, error);
	return loop->clients == NULL ? error->code : 0;
}

int
control_run(const struct settings *settings, struct port *port, struct lcores *lcores,
	    struct error *error)
{
	struct loop loop = {.control = {.settings = settings, .port = port, .lcores = lcores}};
	struct control *control = &loop.control;
	int status;

	if (sodium_init() < 0 || (control->base = event_base_new()) == NULL) {
		return error_set(error, -ENOMEM, "Cannot start libsodium and libevent.");
	}
	control->started_ns = clock_now_ns();
	identity_init(control);
	add_events(&loop);
	status = open_sockets(&loop, error);
	if (status == 0) {
		log_info("Ready on %s and TCP %s, with %u lcore%s and %s kernels%s.",
			 settings->socket, control->self.address, lcores->count,
			 lcores->count > 1 ? "s" : "", lcores->kernels,
			 port == NULL ? "; with no port, for one-host groups only" : "");
		sd_notify(0, "READY=1");
		event_base_dispatch(control->base);
	}
	listener_close(loop.clients);
	listener_close(loop.peers);
	metrics_close(control);
	stats_close(control);
	rendezvous_free(control);
	peers_free(control);
	for (int i = 0; i < EVENT_COUNT; i++) {
		event_free(loop.events[i]);
	}
	event_base_free(control->base);
	sodium_memzero(&loop.key, sizeof(loop.key));
	return status;
}
