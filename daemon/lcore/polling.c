/* SPDX-License-Identifier: Apache-2.0 */
#include "lcore/polling.h"

#include "lcore/relay.h"
#include "util/alloc.h"
#include "util/util.h"

/* Polling a few idle lanes costs less than their doorbells would. */
#define UNPARKED_LANES 4
#define PARK_AFTER_NS (10 * NS_PER_MS)
#define PARKED_TIMER_NS (4 * NS_PER_MS) /* their deadlines are rounded up, and so come together */
#define SEARCH_LANES 64
/*
 * For each parked lane. Searches that find nothing then take under 0.5% of the lcore. A lane seldom
 * waits for one, since a packet from any other host wakes it too.
 */
#define SEARCH_INTERVAL_NS (16 * NS_PER_US)
#define FULL_SEARCH_INTERVAL_NS (100 * NS_PER_US)

static void
notify(struct running_lane *running, struct lcore_message *message, enum lcore_message_type type)
{
	*message = (struct lcore_message){.type = type, .lane = running->handle};
	mailbox_post(running->worker->to_control, &message->entry);
}

/* Tells the control thread of any change in the lane's state. */
static void
report(struct running_lane *running)
{
	struct lane_handle *handle = running->handle;
	struct fault fault;

	/* Before LANE_PROVED, for which a closed link counts as proved. */
	while (lane_take_dead_path(running->lane, &fault)) {
		struct dead_path *path = must_alloc(1, sizeof(*path));

		path->fault = fault;
		notify(running, &path->message, LANE_DEAD_PATH);
	}
	if (running->proving && lane_proved(running->lane)) {
		running->proving = false;
		notify(running, &handle->proved, LANE_PROVED);
	}
	if (running->draining && lane_drained(running->lane)) {
		running->draining = false;
		notify(running, &handle->drained, LANE_DRAINED);
	}
	if (!running->faulted && lane_fault(running->lane) != NULL) {
		running->faulted = true;
		handle->fault = *lane_fault(running->lane);
		notify(running, &handle->faulted, LANE_FAULT);
	}
}

/* Returns whether the lane worked. */
static bool
poll_lane(struct running_lane *running, uint64_t now_ns)
{
	bool worked = lane_poll(running->lane, now_ns);

	report(running);
	if (worked) {
		wake_lane(running, now_ns);
	}
	return worked;
}

/* Returns whether the lane turned out to have work. */
static bool
park(struct running_lane *running, uint64_t now_ns)
{
	struct worker *worker = running->worker;

	running->parked = true;
	TAILQ_REMOVE(&worker->awake, running, entry);
	TAILQ_INSERT_TAIL(&worker->parked, running, entry);
	worker->awake_count--;
	worker->parked_count++;
	lane_set_asleep(running->lane, true);
	if (poll_lane(running, now_ns)) {
		return true;
	}
	running->parked_deadline_ns = lane_deadline(running->lane);
	if (running->parked_deadline_ns < worker->parked_deadline_ns) {
		worker->parked_deadline_ns = roundup(running->parked_deadline_ns, PARKED_TIMER_NS);
	}
	return false;
}

void
worker_ring(struct worker *worker)
{
	worker->unsearched = worker->parked_count;
	worker->rung = worker->parked_count > 0;
}

/*
 * Polls parked lanes, longest parked first, since groups are mostly used in turn. Once a doorbell
 * is explained, the rest are polled a few at a time. Returns whether it woke any.
 */
static bool
search_parked(struct worker *worker, bool explained, uint64_t now_ns)
{
	bool full = worker->rung && !explained && now_ns >= worker->full_search_ns;
	uint32_t left = full ? UINT32_MAX : SEARCH_LANES;
	bool found = false;

	worker->rung = false;
	if (!full && now_ns < worker->search_ns) {
		return false;
	}
	worker->search_ns = now_ns + worker->parked_count * SEARCH_INTERVAL_NS;
	for (; worker->unsearched > 0 && left > 0 && worker->parked_count > 0;
	     worker->unsearched--, left--) {
		struct running_lane *running = TAILQ_FIRST(&worker->parked);

		TAILQ_REMOVE(&worker->parked, running, entry);
		TAILQ_INSERT_TAIL(&worker->parked, running, entry);
		/* A rank that waits for its host's others brings a deadline, not work. */
		if (poll_lane(running, now_ns) ||
		    lane_deadline(running->lane) != running->parked_deadline_ns) {
			wake_lane(running, now_ns);
			left = SEARCH_LANES;
			found = true;
		}
	}
	worker->unsearched = MIN(worker->unsearched, worker->parked_count);
	if (found) {
		worker->full_search_ns = now_ns;
	} else if (full) {
		worker->full_search_ns = now_ns + worker->parked_count * FULL_SEARCH_INTERVAL_NS;
	}
	return found;
}

bool
worker_poll(struct worker *worker, uint64_t now_ns, uint64_t *deadline_ns)
{
	bool worked = false;

	for (uint32_t i = 0; i < worker->rail_count; i++) {
		worker->rails[i].commons.packing.busy_ns =
			counter_get(&worker->shared->stats.busy_ns);
	}
	*deadline_ns = echoes_poll(&worker->echoes, now_ns);
	worker->collectives = COLLECTIVES_IDLE;
	for (struct running_lane *running = TAILQ_FIRST(&worker->awake), *next; running != NULL;
	     running = next) {
		next = TAILQ_NEXT(running, entry);
		worked |= poll_lane(running, now_ns);
		worker->collectives = MAX(worker->collectives, lane_collectives(running->lane));
		if (worker->awake_count > UNPARKED_LANES) {
			if (now_ns < running->active_ns + PARK_AFTER_NS) {
				*deadline_ns =
					MIN(*deadline_ns, running->active_ns + PARK_AFTER_NS);
			} else if (lane_deadline(running->lane) >= now_ns + PARK_AFTER_NS &&
				   lane_drained(running->lane)) {
				worked |= park(running, now_ns);
			}
		}
		*deadline_ns =
			MIN(*deadline_ns, running->parked ? NEVER : lane_deadline(running->lane));
	}
	/* While the lcore is awake, only ranks of parked lanes ring. */
	if (worker->unsearched > 0) {
		worked |= search_parked(worker, worked && worker->asleep, now_ns);
	}
	*deadline_ns = MIN(*deadline_ns, worker->parked_deadline_ns);
	*deadline_ns = MIN(*deadline_ns, worker->unsearched > 0 ? worker->search_ns : NEVER);
	for (uint32_t i = 0; i < worker->rail_count && worker->rails[i].queue != NULL; i++) {
		worker->rails[i].queue->ops->flush(worker->rails[i].queue);
	}
	if (worker->batched != 0) {
		relay_flush(worker);
	}
	return worked;
}

static void
wake_due_lanes(struct worker *worker, uint64_t now_ns)
{
	uint64_t earliest_ns = NEVER;

	for (struct running_lane *running = TAILQ_FIRST(&worker->parked), *next; running != NULL;
	     running = next) {
		next = TAILQ_NEXT(running, entry);
		if (running->parked_deadline_ns <= now_ns) {
			/* It goes straight back, unless it finds work. */
			wake_lane(running, running->active_ns);
		} else {
			earliest_ns = MIN(earliest_ns, running->parked_deadline_ns);
		}
	}
	worker->parked_deadline_ns =
		earliest_ns == NEVER ? NEVER : roundup(earliest_ns, PARKED_TIMER_NS);
}

void
worker_expire(struct worker *worker, uint64_t now_ns)
{
	struct running_lane *running;

	if (now_ns >= worker->parked_deadline_ns) {
		wake_due_lanes(worker, now_ns);
	}
	TAILQ_FOREACH (running, &worker->awake, entry) {
		if (lane_deadline(running->lane) <= now_ns) {
			lane_expire(running->lane, now_ns);
		}
	}
}

void
worker_set_asleep(struct worker *worker, bool asleep)
{
	struct running_lane *running;

	if (worker->asleep != asleep) {
		worker->asleep = asleep;
		TAILQ_FOREACH (running, &worker->awake, entry) {
			lane_set_asleep(running->lane, asleep);
		}
	}
}
