/* SPDX-License-Identifier: Apache-2.0 */
/* A daemon's life, and the event loop of its control thread. */
#include "cluster.h"

#include "control/peer/identity.h"
#include "tests/unit/random.h"
#include "util/alloc.h"
#include "util/util.h"

#include <stdlib.h>

#define LAST_TURNS 100

struct errand {
	STAILQ_ENTRY(errand) entry;
	event_handler *handler;
	void *subject;
	uint64_t argument;
};

/* A mailbox's descriptor is an index into this. */
static struct {
	struct daemon *daemon;
	struct core *core; /* NULL for the control thread's */
} g_readers[1 << 16];
static uint32_t g_reader_count;

/* The linker sends mailbox_post()'s call here. */
int __wrap_eventfd_write(int fd, uint64_t value);

static struct cluster *
cluster_of(const struct daemon *daemon)
{
	return daemon->node->cluster;
}

static void
run_errands(struct daemon *daemon)
{
	struct errand *errand;

	while ((errand = STAILQ_FIRST(&daemon->errands)) != NULL) {
		STAILQ_REMOVE_HEAD(&daemon->errands, entry);
		errand->handler(errand->subject, errand->argument);
		free(errand);
	}
}

/* A killed daemon also winds down, unheard and in no time, which frees its memory. */
static void
end(struct daemon *daemon)
{
	struct control *control = &daemon->control;
	uint64_t now_ns = cluster_now_ns(cluster_of(daemon));

	cluster_trace(cluster_of(daemon), "%s ends", daemon->node->name);
	daemon->state = DAEMON_DEAD;
	daemon->node->daemon = NULL;
	run_errands(daemon);
	control_stop(control, 0);
	for (uint32_t turn = 0; !control_has_stopped(control); turn++) {
		if (turn == LAST_TURNS) {
			cluster_broken(cluster_of(daemon), "%s cannot wind down",
				       daemon->node->name);
		}
		control_settle(control, now_ns);
		for (uint32_t index = 0; index < daemon->lcores.count; index++) {
			core_take_mail(&daemon->cores[index]);
		}
		control_take_mail(control, now_ns);
	}
	control_destroy(control);
	for (uint32_t index = 0; index < daemon->lcores.count; index++) {
		core_stop(&daemon->cores[index]);
	}
	if (daemon->paths != 0 || !LIST_EMPTY(&control->groups.services.budget.accounts)) {
		cluster_broken(cluster_of(daemon), "%s leaked %u paths, or an account of buffers",
			       daemon->node->name, daemon->paths);
	}
}

/* A rank reuses its buffers as soon as it hears of a failure. */
static void
check_failed_groups(const struct daemon *daemon)
{
	const struct group *group;

	LIST_FOREACH (group, &daemon->control.groups.all, entry) {
		for (uint32_t i = 0; group->lanes.running > 0 && group->state == GROUP_FAILED &&
				     i < group->ranks.local_count;
		     i++) {
			const struct ipc_rings *rings = group->ranks.local[i].rings;

			if (rings != NULL && rings->error != 0) {
				cluster_broken(cluster_of(daemon),
					       "%s told a rank of a failure while lanes ran",
					       daemon->node->name);
			}
		}
	}
}

static void
take_turn(void *subject, uint64_t unused)
{
	struct daemon *daemon = subject;
	uint64_t now_ns = cluster_now_ns(cluster_of(daemon));

	daemon->scheduled = false;
	if (daemon->state != DAEMON_RUNNING) {
		return;
	}
	run_errands(daemon);
	check_failed_groups(daemon);
	control_take_mail(&daemon->control, now_ns);
	control_settle(&daemon->control, now_ns);
	if (control_has_stopped(&daemon->control)) {
		end(daemon);
	}
}

static void
wake(struct daemon *daemon)
{
	struct cluster *cluster = cluster_of(daemon);

	if (!daemon->scheduled) {
		daemon->scheduled = true;
		events_add(&cluster->events, cluster_pause_ns(cluster), take_turn, daemon, 0);
	}
}

int
__wrap_eventfd_write(int fd, uint64_t value)
{
	if (g_readers[fd].core != NULL) {
		core_wake(g_readers[fd].core);
	} else {
		wake(g_readers[fd].daemon);
	}
	return 0;
}

void
daemon_send(struct daemon *daemon, event_handler *handler, void *subject, uint64_t argument)
{
	struct errand *errand;

	if (daemon->state == DAEMON_DEAD) {
		handler(subject, argument);
		return;
	}
	errand = must_alloc(1, sizeof(*errand));
	*errand = (struct errand){.handler = handler, subject, argument};
	STAILQ_INSERT_TAIL(&daemon->errands, errand, entry);
	wake(daemon);
}

static void
tick(void *subject, uint64_t unused)
{
	struct daemon *daemon = subject;

	if (daemon->state == DAEMON_RUNNING) {
		control_tick(&daemon->control, cluster_now_ns(cluster_of(daemon)));
	}
}

static void
on_timer(void *subject, uint64_t unused)
{
	struct daemon *daemon = subject;

	if (daemon->state == DAEMON_RUNNING) {
		daemon_send(daemon, tick, daemon, 0);
	}
	if (daemon->state != DAEMON_DEAD) {
		events_add(&cluster_of(daemon)->events, TICK_MS * NS_PER_MS, on_timer, daemon, 0);
	}
}

static void
open_mailbox(struct mailbox *mailbox, struct daemon *daemon, struct core *core)
{
	mailbox->event_fd = (int)(g_reader_count++ % ARRAY_SIZE(g_readers));
	g_readers[mailbox->event_fd].daemon = daemon;
	g_readers[mailbox->event_fd].core = core;
}

static void
identify(struct daemon *daemon)
{
	const struct node *node = daemon->node;
	struct daemon_info *info = &daemon->control.self.info;

	*info = node->info;
	info->id = random_next(&node->cluster->random);
	info->aggregates = node->settings.aggregator.serve;
	identity_describe_ports(&daemon->control.self);
}

static void
open_ports(struct daemon *daemon)
{
	struct node *node = daemon->node;
	struct lcores *lcores = &daemon->lcores;

	lcores->rail_count = node->has_port ? MAX(settings_port_count(&node->settings), 1) : 0;
	for (uint32_t rail = 0; rail < lcores->rail_count; rail++) {
		daemon->transports[rail] =
			(struct nic_transport){{&network_ops}, daemon, &node->nics[rail]};
		lcores->rails[rail] = (struct rail){&daemon->transports[rail].base,
						    settings_port_lcores(&node->settings, rail)};
	}
}

void
node_start(struct node *node)
{
	struct daemon *daemon = must_have(aligned_alloc(IPC_CACHE_LINE, sizeof(*daemon)));
	struct cluster *cluster = node->cluster;
	uint32_t count = node->settings.lcores.count;

	*daemon = (struct daemon){
		.lcores = {.count = count, .kernels = "simulated"},
		.node = node,
		.peer_io = connection_io,
		.cores = must_alloc(count, sizeof(*daemon->cores)),
	};
	STAILQ_INIT(&daemon->errands);
	SLIST_INSERT_HEAD(&cluster->daemons, daemon, entry);
	node->daemon = daemon;
	node->is_off = false;
	open_ports(daemon);
	open_mailbox(&daemon->lcores.to_control, daemon, NULL);
	for (uint32_t index = 0; index < count; index++) {
		open_mailbox(&daemon->lcores.lcore[index].inbox, daemon, &daemon->cores[index]);
		core_start(daemon, index);
	}
	control_init(&daemon->control, &node->settings, &daemon->lcores, cluster_now_ns(cluster));
	daemon->control.peers.io = &daemon->peer_io;
	daemon->control.peers.key = node->key;
	identify(daemon);
	events_add(&cluster->events, random_below(&cluster->random, TICK_MS * NS_PER_MS), on_timer,
		   daemon, 0);
}

static void
on_signal(void *subject, uint64_t unused)
{
	struct daemon *daemon = subject;

	if (!daemon->control.self.stopping) {
		control_stop(&daemon->control, cluster_now_ns(cluster_of(daemon)));
	}
}

void
node_strike(struct node *node, enum death death)
{
	if (death == DEATH_STOPPED) {
		daemon_send(node->daemon, on_signal, node->daemon, 0);
	} else if (death == DEATH_FROZEN) {
		node->daemon->state = DAEMON_FROZEN;
	} else {
		node->is_off = death == DEATH_POWER;
		end(node->daemon);
	}
}

void
daemon_thaw(struct daemon *daemon)
{
	if (daemon->state == DAEMON_FROZEN) {
		daemon->state = DAEMON_RUNNING;
		wake(daemon);
		for (uint32_t index = 0; index < daemon->lcores.count; index++) {
			core_wake(&daemon->cores[index]);
		}
	}
}

void
daemon_free(struct daemon *daemon)
{
	free(daemon->cores);
	free(daemon);
}
