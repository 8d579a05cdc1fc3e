/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/progress.h"

#include "libsmlclient/device/stream.h"
#include "libsmlclient/device/watchdog.h"
#include "libsmlclient/staging.h"

#include <sys/eventfd.h>

/* Leaves slots for the other direction, or two ranks that both send first would deadlock. */
#define MAX_TRANSFERS_ONE_WAY 1000

static bool
is_long(const struct sml_request *request)
{
	return request->staging.marks > request->staging.step;
}

static bool
uses_arena(const struct sml_request *request)
{
	return request->staging.bytes > 0 && request->channel == NULL;
}

static struct queue_state *
queue_of(struct sml_group *group, const struct sml_request *request)
{
	if (!call_is_transfer(&request->call)) {
		return &group->queues[QUEUE_COLLECTIVES];
	}
	return &group->queues[request->call.collective == COLLECTIVE_SEND ? QUEUE_SENDS
									  : QUEUE_RECEIVES];
}

void
progress_add(struct sml_group *group, struct sml_request *request)
{
	TAILQ_INSERT_TAIL(&queue_of(group, request)->waiting, request, entry);
	group->unfinished++;
	group->unfinished_async += request->is_async;
	group->unfinished_long += is_long(request);
	if (request->channel != NULL) {
		stream_claim_steps(request);
		group->unfinished_on_device++;
		group->device = request->device;
		group->device_checked_ns = clock_now_ns();
		progress_announce(group); /* sleepers must start to poll the device */
	}
}

void
progress_finish(struct sml_group *group, struct sml_request *request, int result)
{
	request_drop_buffers(request);
	request->result = result;
	request->finished = true;
	TAILQ_INSERT_TAIL(&group->finished, request, entry);
	group->event_due |= request->is_async;
}

void
progress_announce(struct sml_group *group)
{
	if (group->sleepers > 0) {
		ipc_wake(group->rings);
	}
	if (group->event_due && group->event_fd >= 0) {
		eventfd_write(group->event_fd, 1);
	}
	group->event_due = false;
}

static void
dequeue(struct sml_group *group, struct sml_request *request)
{
	struct queue_state *queue = queue_of(group, request);

	if (request->op == NULL) {
		TAILQ_REMOVE(&queue->waiting, request, entry);
		return;
	}
	TAILQ_REMOVE(&queue->active, request, entry);
	queue->active_count--;
	request->op = NULL;
	if (call_is_transfer(&request->call)) {
		group->free_slots[group->free_slot_count++] = (uint16_t)request->number;
	} else if (uses_arena(request)) {
		extents_give(&group->arena_space, request->staging.space);
	}
}

static void
retire(struct sml_group *group, struct sml_request *request, int result)
{
	if (result == 0 && request->received != NULL) {
		*request->received = request->message_bytes / dtype_bytes(request->call.dtype);
	}
	if (result == 0 && request->source != NULL) {
		*request->source = request->sender;
	}
	group->unfinished--;
	group->unfinished_async -= request->is_async;
	group->unfinished_long -= is_long(request);
	group->unfinished_on_device -= request->channel != NULL;
	progress_finish(group, request, result);
}

/* Finishes the requests whose streams have ended. With an error, also fails the others. */
static bool
settle(struct sml_group *group, int error)
{
	struct sml_request *request, *next;
	bool moved = false;

	for (request = TAILQ_FIRST(&group->settling); request != NULL; request = next) {
		bool ended = stream_has_ended(request);

		next = TAILQ_NEXT(request, entry);
		if (ended || error != 0) {
			TAILQ_REMOVE(&group->settling, request, entry);
			retire(group, request, ended ? 0 : error);
			moved = true;
		}
	}
	return moved;
}

void
progress_abandon_streams(struct sml_group *group)
{
	settle(group, group->failure.code);
	progress_announce(group);
}

static void
ring_doorbell(struct sml_group *group)
{
	/* Pairs with a lane that sets `asleep` and then looks for work once more. */
	atomic_thread_fence(memory_order_seq_cst);
	for (uint32_t lane = 0; lane < group->lanes; lane++) {
		if (atomic_load_explicit(&IPC_LANE(group->rings, lane)->asleep,
					 memory_order_relaxed)) {
			eventfd_write(group->client->doorbell_fd, 1);
			return;
		}
	}
}

static bool
is_filled(const struct sml_request *request)
{
	return request->staging.filled == request->staging.marks;
}

static void
publish_ready(struct sml_request *request)
{
	atomic_store_explicit(&request->op->ready,
			      is_filled(request) ? IPC_ALL_MARKS : request->staging.filled,
			      memory_order_release);
}

static bool
take_input(struct sml_request *request)
{
	return request->channel != NULL ? stream_fill(request) : staging_fill(request);
}

static bool
fill(struct sml_group *group, struct sml_request *request)
{
	if (!take_input(request)) {
		return false;
	}
	publish_ready(request);
	ring_doorbell(group);
	return true;
}

/* finished_marks is IPC_ALL_MARKS once the daemon is done with the request. */
static bool
drain(struct sml_group *group, struct sml_request *request, uint32_t finished_marks)
{
	bool moved = request->channel != NULL ? stream_drain(request, finished_marks)
					      : staging_drain(request, finished_marks);

	if (finished_marks != IPC_ALL_MARKS || request->staging.drained < request->staging.marks) {
		return moved;
	}
	dequeue(group, request);
	if (request->channel != NULL) {
		TAILQ_INSERT_TAIL(&group->settling, request, entry);
	} else {
		retire(group, request, 0);
	}
	return true;
}

static void
activate(struct sml_group *group, struct sml_request *request, struct ipc_op *op)
{
	struct queue_state *queue = queue_of(group, request);

	TAILQ_REMOVE(&queue->waiting, request, entry);
	TAILQ_INSERT_TAIL(&queue->active, request, entry);
	queue->active_count++;
	request->op = op;
	atomic_store_explicit(&op->timeout_ms, request->timeout_ms, memory_order_relaxed);
	take_input(request);
	staging_describe(request, &op->descriptor);
	publish_ready(request);
}

/* The old arena goes to the request, which frees it outside the lock. */
static bool
replace_arena(struct sml_group *group, struct sml_request *request)
{
	struct extents space;

	if (group->arena_space.taken > 0 || extents_init(&space, request->arena->extent) != 0) {
		return false;
	}
	extents_destroy(&group->arena_space);
	group->arena_space = space;
	request->block = group->arena;
	group->arena = request->arena;
	request->arena = NULL;
	return true;
}

/* Whether the request has its space. On a channel, it does once its stream has reached it. */
static bool
find_space(struct sml_group *group, struct sml_request *request)
{
	struct extent space;

	if (!uses_arena(request)) {
		return request->channel == NULL || stream_has_started(request);
	}
	if ((request->arena != NULL && !replace_arena(group, request)) ||
	    extents_take(&group->arena_space, request->staging.bytes, IPC_CACHE_LINE, &space) !=
		    0) {
		return false;
	}
	staging_place(request, space);
	return true;
}

/* The daemon works in order, so only the newest active collective is ever being filled. */
static bool
submit_collectives(struct sml_group *group)
{
	struct queue_state *queue = &group->queues[QUEUE_COLLECTIVES];
	struct sml_request *request = TAILQ_LAST(&queue->active, request_list);
	bool moved = false;

	if (request != NULL && !is_filled(request)) {
		return fill(group, request);
	}
	while ((request = TAILQ_FIRST(&queue->waiting)) != NULL &&
	       queue->active_count < IPC_RING_OPS && find_space(group, request)) {
		request->number = group->collectives_posted++;
		activate(group, request, &group->rings->ops[request->number % IPC_RING_OPS]);
		atomic_store_explicit(&group->rings->ops_posted, group->collectives_posted,
				      memory_order_release);
		ring_doorbell(group);
		moved = true;
		if (!is_filled(request)) {
			break;
		}
	}
	return moved;
}

static uint64_t
slowest_position(const struct sml_group *group)
{
	uint64_t slowest = 0;

	for (uint32_t lane = 0; lane < group->lanes; lane++) {
		uint64_t position = atomic_load_explicit(&IPC_LANE(group->rings, lane)->position,
							 memory_order_acquire);

		if (lane == 0 || !ipc_position_reached(position, slowest)) {
			slowest = position;
		}
	}
	return slowest;
}

static bool
drain_collectives(struct sml_group *group)
{
	struct request_list *active = &group->queues[QUEUE_COLLECTIVES].active;
	struct sml_request *request = TAILQ_FIRST(active);
	uint64_t position = request != NULL ? slowest_position(group) : 0;
	bool moved = false;

	while (request != NULL &&
	       ipc_position_reached(position, ipc_position(request->number, 0))) {
		struct sml_request *next = TAILQ_NEXT(request, entry);
		bool passed = ipc_position_reached(position, ipc_position(request->number + 1, 0));

		moved |= drain(group, request, passed ? IPC_ALL_MARKS : (uint32_t)position);
		request = TAILQ_FIRST(active) == next ? next : NULL;
	}
	return moved;
}

static void
post_transfer(struct sml_group *group, struct sml_request *request)
{
	uint32_t rank = group->options.join.rank, peer = (uint32_t)request->call.root;
	bool sends = request->call.collective == COLLECTIVE_SEND;
	uint32_t index = ipc_transfer_lane(sends ? rank : peer, sends ? peer : rank, request->tag,
					   group->lanes, group->features, group->first_lane);
	struct ipc_lane *lane = IPC_LANE(group->rings, index);
	uint32_t queued = atomic_load_explicit(&lane->transfers_queued, memory_order_relaxed);
	uint16_t slot = group->free_slots[--group->free_slot_count];
	struct ipc_transfer *transfer = &group->rings->transfers[slot];

	request->number = slot;
	atomic_store_explicit(&transfer->finished, 0, memory_order_relaxed);
	activate(group, request, &transfer->op);
	lane->transfer_queue[queued % IPC_TRANSFERS] = slot;
	atomic_store_explicit(&lane->transfers_queued, queued + 1, memory_order_release);
	ring_doorbell(group);
}

static bool
submit_transfers(struct sml_group *group, struct queue_state *queue)
{
	struct sml_request *request;
	bool moved = false;

	TAILQ_FOREACH (request, &queue->active, entry) {
		moved |= fill(group, request);
	}
	while ((request = TAILQ_FIRST(&queue->waiting)) != NULL && group->free_slot_count > 0 &&
	       queue->active_count < MAX_TRANSFERS_ONE_WAY) {
		post_transfer(group, request);
		moved = true;
	}
	return moved;
}

static bool
drain_transfers(struct sml_group *group, struct queue_state *queue)
{
	struct sml_request *request, *next;
	bool moved = false;

	for (request = TAILQ_FIRST(&queue->active); request != NULL; request = next) {
		struct ipc_transfer *transfer = &group->rings->transfers[request->number];
		uint32_t finished = atomic_load_explicit(&transfer->finished, memory_order_acquire);

		next = TAILQ_NEXT(request, entry);
		if (finished > 0 && request->received != NULL) {
			uint64_t message_bytes = transfer->message_bytes;

			request->message_bytes = MIN(request->message_bytes, message_bytes);
		}
		if (finished > 0 && call_has_any_source(&request->call)) {
			request->sender = (int)transfer->source;
		}
		moved |= drain(group, request, finished);
	}
	return moved;
}

static bool
drain_all(struct sml_group *group)
{
	bool moved = drain_collectives(group);

	moved |= drain_transfers(group, &group->queues[QUEUE_SENDS]);
	moved |= drain_transfers(group, &group->queues[QUEUE_RECEIVES]);
	return moved;
}

/* Returns whether the group has ended, and if so records why. */
static bool
notice_failure(struct sml_group *group)
{
	const struct connection *connection = &group->client->connection;
	bool lost = connection->lost;
	int error = atomic_load_explicit(&group->rings->error, memory_order_acquire);

	if (error != 0) {
		group->failure.code = error;
		copy_text(group->failure.text, sizeof(group->failure.text),
			  group->rings->error_text);
	} else if (lost) {
		group->failure = connection->failure;
	}
	return group->failure.code != 0;
}

static void
fail_list(struct sml_group *group, struct request_list *list, bool holds_streams)
{
	struct sml_request *request;

	while ((request = TAILQ_FIRST(list)) != NULL) {
		if (request->channel != NULL && !holds_streams) {
			stream_drain(request, IPC_ALL_MARKS);
		}
		dequeue(group, request);
		retire(group, request, group->failure.code);
	}
}

static void
fail_unfinished(struct sml_group *group)
{
	const struct connection *connection = &group->client->connection;
	bool holds_streams;

	/* What the daemon finished before the failure has still succeeded. */
	while (drain_all(group)) {
	}
	if (connection->lost && connection->hung && group->unfinished > 0) {
		heap_detach(&group->client->heap);
	}
	holds_streams = watchdog_hold(group);
	for (struct queue_state *queue = group->queues; queue < group->queues + QUEUE_COUNT;
	     queue++) {
		fail_list(group, &queue->active, holds_streams);
		fail_list(group, &queue->waiting, holds_streams);
	}
}

bool
progress_run(struct sml_group *group)
{
	bool moved = settle(group, 0);

	if (group->failure.code == 0 && notice_failure(group)) {
		fail_unfinished(group);
		moved = true;
	} else if (group->failure.code == 0) {
		moved |= drain_all(group);
		moved |= submit_collectives(group);
		moved |= submit_transfers(group, &group->queues[QUEUE_SENDS]);
		moved |= submit_transfers(group, &group->queues[QUEUE_RECEIVES]);
	}
	if (moved) {
		progress_announce(group);
	}
	return moved;
}
