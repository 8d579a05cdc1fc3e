/* SPDX-License-Identifier: Apache-2.0 */
#include "world.h"

#include "controller.h"
#include "ipc/clock.h"

#include <event2/event.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/un.h>
#include <unistd.h>

#define TURN_NS (20 * NS_PER_US)
#define SETTLING_TURNS 16
#define RESTING_TICKS 60

/* The linker sends the daemon's calls here; see mk/fuzz.mk. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __real_clock_gettime(clockid_t clock, struct timespec *time);
void __wrap_identity_refresh(struct self *self);

static struct world g_world;

int
__wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	if (clock != CLOCK_MONOTONIC || g_world.cluster == NULL) {
		return __real_clock_gettime(clock, time);
	}
	*time = clock_timespec(cluster_now_ns(g_world.cluster));
	return 0;
}

/* The simulator has said who each daemon is. */
void
__wrap_identity_refresh(struct self *self)
{
}

static int
connect_to(void *server, int type, listener_accept_fn *accept)
{
	struct sockaddr_un from = {.sun_family = AF_UNIX};
	int ends[2];

	REQUIRE(socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, ends) == 0);
	accept(server, ends[0], (struct sockaddr *)&from);
	return ends[1];
}

int
world_connect_client(struct world *world, uint32_t daemon)
{
	return connect_to(&world->client_servers[daemon], SOCK_SEQPACKET, client_server_accept);
}

int
world_connect_stats(struct world *world, uint32_t daemon)
{
	return connect_to(&world->stats_servers[daemon], SOCK_STREAM, stats_server_accept);
}

struct peer *
world_take_peer(struct world *world, struct input *input)
{
	struct peer *peer =
		LIST_FIRST(&world_control(world, take_below(input, WORLD_DAEMONS))->peers.all);

	for (uint32_t skipped = take_below(input, 8); skipped > 0 && peer != NULL; skipped--) {
		peer = LIST_NEXT(peer, entry);
	}
	return peer;
}

/* Waking every lcore stands in for the doorbells. */
void
world_turn(struct world *world)
{
	event_base_loop(world->base, EVLOOP_NONBLOCK | EVLOOP_ONCE);
	for (uint32_t index = 0; index < WORLD_DAEMONS; index++) {
		struct daemon *daemon = world->cluster->nodes[index].daemon;

		control_settle(&daemon->control, cluster_now_ns(world->cluster));
		for (uint32_t lcore = 0; lcore < daemon->lcores.count; lcore++) {
			core_wake(&daemon->cores[lcore]);
		}
	}
	cluster_run_for(world->cluster, TURN_NS);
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
	cluster_run_for(world->cluster, TICK_MS * NS_PER_MS);
	controller_refuse_one();
	world_turn(world);
}

static void
open_daemon(struct world *world, struct node *node, bool with_key)
{
	static const struct cluster_key key = {{1}};
	struct settings *settings = &node->settings;
	struct control *control;

	settings->limits.heap_mib_per_client = settings->limits.heap_mib_per_user = 1;
	settings->limits.connections_per_user = 3;
	settings->limits.groups_per_user = 6;
	settings->control.peer_timeout_ms = 2000;
	settings->lcores.count = node->index == 1 ? 2 : 1;
	settings->switchml.controller = "controller";
	node->buffers = 400;
	node->key = with_key ? &key : NULL;
	node_start(node);
	control = &node->daemon->control;
	for (uint32_t lcore = 0; lcore < settings->lcores.count; lcore++) {
		node->daemon->lcores.lcore[lcore].epoll_fd = epoll_create1(0);
	}
	client_server_init(&world->client_servers[node->index], world->base, &control->clients);
	stats_server_init(&world->stats_servers[node->index], world->base, &control->admin);
}

struct world *
world_open(bool with_key)
{
	signal(SIGPIPE, SIG_IGN);
	g_world = (struct world){cluster_open(WORLD_DAEMONS, 1), .base = event_base_new()};
	g_world.cluster->conditions.pause_ns = 0;
	cluster_use_aggregators(g_world.cluster, WORLD_DAEMONS - 1);
	for (uint32_t index = 0; index < WORLD_DAEMONS; index++) {
		open_daemon(&g_world, &g_world.cluster->nodes[index], with_key);
	}
	return &g_world;
}

static bool
is_at_rest(struct world *world)
{
	for (uint32_t index = 0; index < WORLD_DAEMONS; index++) {
		const struct control *control = world_control(world, index);

		if (!LIST_EMPTY(&control->clients.all) || !LIST_EMPTY(&control->groups.all) ||
		    !LIST_EMPTY(&control->admin.pings) || control->rendezvous.count > 0) {
			return false;
		}
	}
	return true;
}

static void
cut_every_connection(struct world *world)
{
	struct peer *peer;

	for (uint32_t index = 0; index < WORLD_DAEMONS; index++) {
		LIST_FOREACH (peer, &world_control(world, index)->peers.all, entry) {
			connection_reset(peer);
		}
	}
}

void
world_close(struct world *world, bool cut_connections)
{
	world->cluster->cut_count = 0;
	world_settle(world);
	for (uint32_t tick = 0; !is_at_rest(world); tick++) {
		REQUIRE(tick < RESTING_TICKS);
		if (cut_connections) {
			cut_every_connection(world);
		}
		world_tick(world);
	}
	for (uint32_t index = 0; index < WORLD_DAEMONS; index++) {
		const struct lcores *lcores = world_control(world, index)->self.lcores;

		stats_server_destroy(&world->stats_servers[index]);
		for (uint32_t lcore = 0; lcore < lcores->count; lcore++) {
			close(lcores->lcore[lcore].epoll_fd);
		}
	}
	event_base_loop(world->base, EVLOOP_NONBLOCK); /* frees the closed connections */
	cluster_close(world->cluster);
	world->cluster = NULL;
	event_base_free(world->base);
}
