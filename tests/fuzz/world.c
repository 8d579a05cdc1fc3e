/* SPDX-License-Identifier: Apache-2.0 */
#include "world.h"

#include "config_reader.h"
#include "control/group.h"
#include "control/identity.h"
#include "control/listener.h"
#include "control/resolve.h"
#include "control/stats.h"
#include "tests/unit/random.h"

#include <errno.h>
#include <event2/bufferevent.h>
#include <signal.h>
#include <sys/epoll.h>
#include <unistd.h>

#define SETTLING_TURNS 16
#define RESTING_TICKS 60

/* The linker sends the daemon's calls here; see mk/fuzz.mk. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __real_clock_gettime(clockid_t clock, struct timespec *time);
void __wrap_randombytes_buf(void *out, size_t bytes);
int __wrap_bufferevent_socket_connect(struct bufferevent *socket, const struct sockaddr *to,
				      int length);
struct listener *__wrap_listener_open_unix(struct control *control, const char *suffix, int type,
					   listener_accept_fn *accept, struct error *error);
void __wrap_listener_close(struct listener *listener);

struct resolution {
	struct event *event;
	struct daemon *daemon; /* NULL: unknown name */
	resolve_done *done;
	void *context;
};

static struct world g_world;
static listener_accept_fn *g_accept_asker;

int
__wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	if (clock != CLOCK_MONOTONIC || g_world.base == NULL) {
		return __real_clock_gettime(clock, time);
	}
	*time = clock_timespec(g_world.now_ns);
	return 0;
}

void
__wrap_randombytes_buf(void *out, size_t bytes)
{
	for (size_t i = 0; i < bytes; i++) {
		((uint8_t *)out)[i] = (uint8_t)random_next(&g_world.random);
	}
}

static void
on_resolved(evutil_socket_t fd, short events, void *argument)
{
	struct resolution resolution = *(struct resolution *)argument;
	struct sockaddr_in address = {.sin_family = AF_INET};
	struct error error = {-ENOENT, "unknown"};

	resolve_cancel(argument);
	if (resolution.daemon == NULL) {
		resolution.done(resolution.context, NULL, &error);
	} else {
		address.sin_port = (uint16_t)(resolution.daemon - g_world.daemons);
		resolution.done(resolution.context, &address, NULL);
	}
}

struct resolution *
resolve_start(struct event_base *base, const char *name, uint16_t default_port, resolve_done *done,
	      void *context)
{
	struct resolution *resolution = malloc(sizeof(*resolution));

	*resolution = (struct resolution){event_new(base, -1, 0, on_resolved, resolution), NULL,
					  done, context};
	for (uint32_t i = 0; i < WORLD_DAEMONS; i++) {
		if (strcmp(name, g_world.daemons[i].control.self.address) == 0) {
			resolution->daemon = &g_world.daemons[i];
		}
	}
	event_active(resolution->event, 0, 0);
	return resolution;
}

void
resolve_cancel(struct resolution *resolution)
{
	event_free(resolution->event);
	free(resolution);
}

int
__wrap_bufferevent_socket_connect(struct bufferevent *socket, const struct sockaddr *to, int length)
{
	int unconnected = bufferevent_getfd(socket);

	bufferevent_setfd(
		socket,
		world_connect_peer(&g_world.daemons[((const struct sockaddr_in *)to)->sin_port]));
	return close(unconnected);
}

struct listener *
__wrap_listener_open_unix(struct control *control, const char *suffix, int type,
			  listener_accept_fn *accept, struct error *error)
{
	g_accept_asker = accept;
	return (struct listener *)control;
}

void
__wrap_listener_close(struct listener *listener)
{
}

static int
connect_to(struct daemon *daemon, int type, listener_accept_fn *accept)
{
	struct sockaddr_in from = {.sin_family = AF_INET};
	int ends[2];

	REQUIRE(socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, ends) == 0);
	accept(&daemon->control, ends[0], (struct sockaddr *)&from);
	return ends[1];
}

int
world_connect_peer(struct daemon *daemon)
{
	return connect_to(daemon, SOCK_STREAM, peer_accept);
}

int
world_connect_client(struct daemon *daemon)
{
	return connect_to(daemon, SOCK_SEQPACKET, client_accept);
}

int
world_connect_asker(struct daemon *daemon)
{
	return connect_to(daemon, SOCK_STREAM, g_accept_asker);
}

static void
notify(struct daemon *daemon, struct lane_handle *lane, struct lcore_message *message,
       enum lcore_message_type type)
{
	if (message->lane == NULL) {
		*message = (struct lcore_message){.type = type, .lane = lane};
		mailbox_post(&daemon->lcores.to_control, &message->letter);
	}
}

/* Only such faults as a lane can have. */
void
world_report_fault(struct daemon *daemon, struct input *input)
{
	struct lane_handle *lane = daemon->lane_count > 0
					   ? daemon->lanes[take_below(input, daemon->lane_count)]
					   : NULL;
	struct fault fault = {take_below(input, FAULT_GONE + 1), .error = {-EPROTO, "A fault."}};
	const struct group *group;

	if (lane == NULL || lane->faulted.lane != NULL) {
		return;
	}
	group = lane->group;
	fault.node = take_below(input, group->layout->nodes);
	fault.rank = take_below(input, group->layout->size);
	if (fault.kind == FAULT_PATH ? group_has_link(group->layout, fault.node)
				     : group->started && group->local_count > 0 &&
					       (fault.kind != FAULT_GONE ||
						group->ranks[fault.rank].departure != NULL)) {
		lane->fault = fault;
		notify(daemon, lane, &lane->faulted, LANE_FAULT);
	}
}

static void
forget_lane(struct daemon *daemon, const struct lane_handle *lane)
{
	for (uint32_t i = 0; i < daemon->lane_count; i++) {
		if (daemon->lanes[i] == lane) {
			daemon->lanes[i] = daemon->lanes[--daemon->lane_count];
		}
	}
}

/* Checks what a real lane relies on. */
static void
obey(struct daemon *daemon, struct lcore_message *message)
{
	struct lane_handle *lane = message->lane;
	const struct group_layout *layout = lane->setup.layout;

	if (message->type == LANE_START) {
		if (daemon->lane_count < ARRAY_SIZE(daemon->lanes)) {
			daemon->lanes[daemon->lane_count++] = lane;
		}
		if (!g_world.paths_are_down || layout->nodes == 1) {
			notify(daemon, lane, &lane->proved, LANE_PROVED);
		}
	} else if (message->type == LANE_DETACH) {
		REQUIRE(message->subject < group_local_ranks(layout));
		REQUIRE(lane->setup.ranks[message->subject].rings->ops_posted == 0);
		message->departure.interrupted = g_world.detach_interrupts;
	} else if (message->type == LANE_DRAIN) {
		notify(daemon, lane, &lane->drained, LANE_DRAINED);
	} else if (message->type == LANE_STOP) {
		forget_lane(daemon, lane);
	} else {
		REQUIRE(message->subject <
			(message->type == LANE_DEPARTED ? layout->size : layout->nodes));
	}
}

void
world_turn(struct world *world)
{
	event_base_loop(world->base, EVLOOP_NONBLOCK | EVLOOP_ONCE);
	for (struct daemon *daemon = world->daemons; daemon < world->daemons + WORLD_DAEMONS;
	     daemon++) {
		groups_take_lcore_messages(&daemon->control);
		for (uint32_t lcore = 0; lcore < daemon->lcores.count; lcore++) {
			struct letter *letter = mailbox_take(&daemon->lcores.lcore[lcore].inbox);

			while (letter != NULL) {
				struct lcore_message *message =
					CONTAINER_OF(letter, struct lcore_message, letter);

				letter = letter->next;
				if (message->type != LCORE_ECHO) {
					obey(daemon, message);
				}
				mailbox_post(&daemon->lcores.to_control, &message->letter);
			}
		}
	}
}

void
world_settle(struct world *world)
{
	for (uint32_t turn = 0; turn < SETTLING_TURNS; turn++) {
		world_turn(world);
	}
}

void
world_tick(struct world *world)
{
	world->now_ns += TICK_MS * NS_PER_MS;
	for (uint32_t i = 0; i < WORLD_DAEMONS; i++) {
		control_tick(&world->daemons[i].control);
	}
	world_turn(world);
	world_turn(world);
}

static void
open_daemon(struct daemon *daemon, uint32_t index, bool with_key)
{
	static const struct cluster_key key = {{1}};
	struct settings *settings = &daemon->settings;

	*settings = config_defaults;
	settings->control.advertise = INADDR_LOOPBACK + index;
	settings->limits.heap_mib_per_client = settings->limits.heap_mib_per_user = 1;
	settings->limits.connections_per_user = 3;
	settings->limits.groups_per_user = 6;
	settings->aggregator.serve = index == WORLD_DAEMONS - 1;
	settings->aggregator.use[0] = "127.0.0.4:7730";
	settings->aggregator.use_count = 1;
	daemon->port.ip = 0x0a000001 + index;
	daemon->lcores.kernels = "none";
	daemon->lcores.count = index == 1 ? 2 : 1;
	daemon->lcores.to_control.event_fd = -1;
	for (uint32_t lcore = 0; lcore < daemon->lcores.count; lcore++) {
		daemon->lcores.lcore[lcore].inbox.event_fd = -1;
		daemon->lcores.lcore[lcore].epoll_fd = epoll_create1(0);
	}
	daemon->control = (struct control){.settings = settings,
					   .port = &daemon->port,
					   .lcores = &daemon->lcores,
					   .base = g_world.base,
					   .key = with_key ? &key : NULL};
	identity_init(&daemon->control);
	REQUIRE(stats_open(&daemon->control, &(struct error){0}) == 0);
}

struct world *
world_open(bool with_key)
{
	REQUIRE(sodium_init() >= 0);
	signal(SIGPIPE, SIG_IGN);
	log_set_level(LEVEL_ERROR);
	g_world = (struct world){event_base_new(), .now_ns = NS_PER_S};
	for (uint32_t i = 0; i < WORLD_DAEMONS; i++) {
		open_daemon(&g_world.daemons[i], i, with_key);
	}
	return &g_world;
}

static bool
is_at_rest(const struct world *world)
{
	for (uint32_t i = 0; i < WORLD_DAEMONS; i++) {
		const struct control *control = &world->daemons[i].control;

		if (!LIST_EMPTY(&control->clients) || !LIST_EMPTY(&control->groups) ||
		    !LIST_EMPTY(&control->pings) || !LIST_EMPTY(&control->formations) ||
		    !LIST_EMPTY(&control->held_enrolments)) {
			return false;
		}
	}
	return true;
}

static void
cut_every_connection(struct world *world)
{
	struct peer *peer;

	for (uint32_t i = 0; i < WORLD_DAEMONS; i++) {
		LIST_FOREACH (peer, &world->daemons[i].control.peers, entry) {
			world_cut(peer);
		}
	}
}

void
world_cut(struct peer *peer)
{
	if (peer->socket != NULL) {
		shutdown(bufferevent_getfd(peer->socket), SHUT_RDWR);
	}
}

void
world_close(struct world *world, bool cut_connections)
{
	world_settle(world);
	for (uint32_t tick = 0; !is_at_rest(world); tick++) {
		REQUIRE(tick < RESTING_TICKS);
		if (cut_connections) {
			cut_every_connection(world);
		}
		world_tick(world);
	}
	for (struct daemon *daemon = world->daemons; daemon < world->daemons + WORLD_DAEMONS;
	     daemon++) {
		REQUIRE(daemon->control.buffers_lent == 0 &&
			daemon->control.buffers_aggregating == 0);
		REQUIRE(daemon->port.neighbours == 0 && daemon->lane_count == 0);
		stats_close(&daemon->control);
		peers_free(&daemon->control);
		for (uint32_t lcore = 0; lcore < daemon->lcores.count; lcore++) {
			close(daemon->lcores.lcore[lcore].epoll_fd);
		}
	}
	event_base_loop(world->base, EVLOOP_NONBLOCK); /* frees the closed connections */
	event_base_free(world->base);
	world->base = NULL;
}
