/* SPDX-License-Identifier: Apache-2.0 */
/* An lcore that sleeps the moment it may, and accounts for its lanes' packets. */
#include "cluster.h"

#include "tests/unit/random.h"
#include "util/util.h"

#include <stdlib.h>

static struct cluster *
cluster_of(const struct core *core)
{
	return core->daemon->node->cluster;
}

static void
on_timer(void *subject, uint64_t due_ns)
{
	struct core *core = subject;

	if (core->timer_ns == due_ns) {
		core_wake(core);
	}
}

static void
arm_timer(struct core *core, uint64_t due_ns)
{
	struct events *events = &cluster_of(core)->events;

	if (due_ns < core->timer_ns) {
		core->timer_ns = due_ns;
		events_add(events, MAX(due_ns, events->now_ns) - events->now_ns, on_timer, core,
			   due_ns);
	}
}

/* Real groups count from 0, and would never wrap in a test. */
static void
set_first_op(struct core *core)
{
	for (struct mailbox_entry *entry = core->worker.shared->inbox.newest; entry != NULL;
	     entry = entry->next) {
		struct lcore_message *message = CONTAINER_OF(entry, struct lcore_message, entry);

		if (message->type == LANE_START) {
			message->lane->setup.first_op = cluster_of(core)->conditions.first_op;
		}
	}
}

/* As the real loop's step. */
static bool
step(struct core *core)
{
	struct cluster *cluster = cluster_of(core);
	uint64_t now_ns = cluster_now_ns(cluster), deadline_ns;
	bool saw_frames = false;
	bool busy = worker_receive(&core->worker, &now_ns, &saw_frames);

	if (now_ns >= core->timer_ns) {
		core->timer_ns = NEVER;
		worker_expire(&core->worker, now_ns);
	}
	if (worker_poll(&core->worker, now_ns, &deadline_ns)) {
		cluster->last_work_ns = now_ns;
		busy = true;
	}
	arm_timer(core, deadline_ns);
	worker_set_asleep(&core->worker, !busy);
	return busy;
}

static void
take_turn(void *subject, uint64_t unused)
{
	struct core *core = subject;
	struct cluster *cluster = cluster_of(core);
	uint32_t reserved = core->daemon->node->buffers;
	bool busy;

	core->scheduled = false;
	if (core->daemon->state != DAEMON_RUNNING) {
		return;
	}
	core->pool_left = random_chance(&cluster->random, cluster->conditions.empty_pool_percent)
				  ? random_below(&cluster->random, 4)
				  : UINT32_MAX;
	set_first_op(core);
	busy = step(core);
	if (busy || step(core)) {
		core_wake(core);
	}
	for (uint32_t i = 0; i < core->worker.rail_count; i++) {
		const struct worker_rail *rail = &core->worker.rails[i];
		uint32_t held = core->queues[rail->index].held;

		if (held > reserved || rail->commons.lent > reserved / 2) {
			cluster_broken(cluster, "%s holds %u packets, but may hold %u",
				       core->daemon->node->name, held, reserved);
		}
	}
}

void
core_wake(struct core *core)
{
	struct cluster *cluster = cluster_of(core);

	if (!core->scheduled) {
		core->scheduled = true;
		events_add(&cluster->events, cluster_pause_ns(cluster), take_turn, core, 0);
	}
}

void
core_start(struct daemon *daemon, uint32_t index)
{
	struct core *core = &daemon->cores[index];

	*core = (struct core){.daemon = daemon, .timer_ns = NEVER};
	for (uint32_t rail = 0; rail < MAX_RAILS; rail++) {
		core->queues[rail] = (struct nic_queue){
			{.ops = &network_ops}, core, .nic = &daemon->node->nics[rail]};
		STAILQ_INIT(&core->queues[rail].inbox);
	}
	worker_init(&core->worker, &daemon->lcores, index);
}

void
core_take_mail(struct core *core)
{
	struct frame *frame;
	bool saw_frames = false;

	for (struct nic_queue *queue = core->queues; queue < core->queues + MAX_RAILS; queue++) {
		while ((frame = STAILQ_FIRST(&queue->inbox)) != NULL) {
			STAILQ_REMOVE_HEAD(&queue->inbox, entry);
			free(frame);
		}
	}
	worker_receive(&core->worker, &(uint64_t){cluster_now_ns(cluster_of(core))}, &saw_frames);
}

void
core_stop(struct core *core)
{
	core_take_mail(core);
	for (uint32_t i = 0; i < core->worker.rail_count; i++) {
		const struct worker_rail *rail = &core->worker.rails[i];

		if (core->queues[rail->index].held != 0 || rail->commons.lent != 0) {
			cluster_broken(cluster_of(core), "%s leaked credit, or %d packets",
				       core->daemon->node->name,
				       (int)core->queues[rail->index].held);
		}
	}
	worker_destroy(&core->worker);
}
