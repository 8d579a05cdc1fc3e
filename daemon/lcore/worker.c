/* SPDX-License-Identifier: Apache-2.0 */
#include "lcore/worker.h"

#include "lcore/lane_io.h"
#include "proto/engine/lane.h"
#include "proto/engine/switch.h"
#include "proto/engine/transfer_data.h"
#include "proto/link/seal.h"
#include "util/alloc.h"
#include "util/util.h"

#include <stdlib.h>

/* Before the lanes run. An owner needs whole trains from its peers to answer with whole ones. */
#define MAX_RECEIVED 512
/* Of several rails, one without lanes only gets ARP and the like. */
#define UNUSED_RAIL_TURNS 64

static struct lane_list *
bucket_of(struct worker *worker, uint64_t group, uint32_t lane)
{
	return &worker->buckets[(group + lane) % LANE_BUCKETS];
}

static struct running_lane *
find_lane(struct worker *worker, uint64_t group, uint32_t lane)
{
	struct running_lane *running = LIST_FIRST(bucket_of(worker, group, lane));

	while (running != NULL && (running->handle->setup.layout->id != group ||
				   running->handle->setup.index != lane)) {
		running = LIST_NEXT(running, bucket);
	}
	return running;
}

/* Any of a group's lanes. */
static struct running_lane *
find_group(struct worker *worker, uint64_t group)
{
	struct running_lane *running = LIST_FIRST(&worker->group_buckets[group % LANE_BUCKETS]);

	while (running != NULL && running->handle->setup.layout->id != group) {
		running = LIST_NEXT(running, group_bucket);
	}
	return running;
}

static void
add_rail(struct worker *worker, uint32_t index, uint32_t queue)
{
	struct transport *transport = worker->lcores->rails[index].transport;
	struct worker_rail *rail = &worker->rails[worker->rail_count++];
	struct transport_info nic = {0};

	rail->index = index;
	if (transport != NULL) {
		rail->queue = transport->ops->get_queue(transport, queue);
		transport->ops->get_info(transport, &nic);
	}
	commons_init(&rail->commons, nic.buffers_reservable);
}

void
worker_init(struct worker *worker, struct lcores *lcores, uint32_t index)
{
	*worker = (struct worker){
		.parked_deadline_ns = NEVER,
		.lcores = lcores,
		.shared = &lcores->lcore[index],
		.rails = must_alloc(MAX(lcores->rail_count, 1), sizeof(*worker->rails)),
		.to_control = &lcores->to_control,
	};
	for (uint32_t rail = 0; rail < lcores->rail_count; rail++) {
		struct lcore_range range = lcores->rails[rail].lcores;

		if (index - range.first < range.count) {
			add_rail(worker, rail, index - range.first);
		}
	}
	if (worker->rail_count == 0) {
		add_rail(worker, 0, 0);
	}
	worker->echoes = (struct echo_table){.to_control = worker->to_control};
	TAILQ_INIT(&worker->awake);
	TAILQ_INIT(&worker->parked);
}

static void
start_lane(struct worker *worker, struct lane_handle *handle, uint64_t now_ns)
{
	struct running_lane *running = handle->running = must_alloc(1, sizeof(*running));
	const struct lane_setup *setup = &handle->setup;
	struct worker_rail *rail = worker->rails;
	struct lane_io io;

	while (handle->routes != NULL && rail->index != handle->rail) {
		rail++;
	}
	rail->lanes += handle->routes != NULL;
	*running = (struct running_lane){.worker = worker,
					 .rail = rail,
					 .handle = handle,
					 .active_ns = now_ns,
					 .seal = seal_create(setup->layout, setup->index),
					 .proving = true};
	io = lane_io_of(running);
	running->lane = lane_create(setup, &io, now_ns);
	if (setup->with_switch != NULL) {
		worker->with_switch[setup->index] = running;
	}
	TAILQ_INSERT_TAIL(&worker->awake, running, entry);
	worker->awake_count++;
	LIST_INSERT_HEAD(bucket_of(worker, setup->layout->id, setup->index), running, bucket);
	LIST_INSERT_HEAD(&worker->group_buckets[setup->layout->id % LANE_BUCKETS], running,
			 group_bucket);
}

static void
stop_lane(struct worker *worker, struct running_lane *running)
{
	const struct lane_setup *setup = &running->handle->setup;

	if (setup->with_switch != NULL && worker->with_switch[setup->index] == running) {
		worker->with_switch[setup->index] = NULL;
	}
	TAILQ_REMOVE(&worker->awake, running, entry);
	worker->awake_count--;
	running->rail->lanes -= running->handle->routes != NULL;
	LIST_REMOVE(running, bucket);
	LIST_REMOVE(running, group_bucket);
	lane_destroy(running->lane);
	seal_destroy(running->seal);
	free(running);
}

static void
apply(struct worker *worker, struct lcore_message *message, uint64_t now_ns)
{
	struct lane_handle *handle = message->lane;
	struct running_lane *running = handle->running;

	if (message->type != LANE_START) {
		wake_lane(running, now_ns);
	}
	switch (message->type) {
	case LANE_START:
		start_lane(worker, handle, now_ns);
		break;
	case LANE_DETACH:
		message->departure = lane_detach(running->lane, message->subject);
		break;
	case LANE_DEPARTED:
		lane_note_departure(running->lane, message->subject,
				    message->departure.finished_ops, now_ns);
		break;
	case LANE_CLOSE_LINK:
		lane_close_link(running->lane, message->subject);
		break;
	case LANE_ADD_LINK:
		lane_add_aggregator(running->lane, message->subject, now_ns);
		break;
	case LANE_DRAIN:
		running->draining = true;
		break;
	default:
		stop_lane(worker, running);
	}
	mailbox_post(worker->to_control, &message->entry);
}

static void
take_posted(struct worker *worker, struct posted_message *posted, uint64_t now_ns)
{
	struct running_lane *running = find_lane(worker, posted->group, posted->message.subject);

	if (running != NULL) {
		wake_lane(running, now_ns);
		transfers_take_message(running->lane, &posted->content, now_ns);
	}
	free(posted);
}

/* Takes the packet, which is from the lane's own rail. */
static void
give_to_lane(struct running_lane *running, struct packet *packet, uint64_t now_ns)
{
	struct lcore_stats *stats = &running->worker->shared->stats;
	enum seal_verdict verdict =
		running->seal != NULL ? seal_open(running->seal, packet) : SEAL_VALID;

	if (verdict == SEAL_VALID) {
		wake_lane(running, now_ns);
		lane_receive(running->lane, packet, now_ns);
		return;
	}
	counter_add(verdict == SEAL_FORGED ? &stats->rx_forged : &stats->rx_replayed, 1);
	running->rail->queue->ops->free(running->rail->queue, packet);
}

static void
take_relayed(struct worker *worker, struct relay_batch *batch, uint64_t now_ns)
{
	const struct relayed_packet *relayed;

	STAILQ_FOREACH(relayed, &batch->packets, entry)
	{
		struct running_lane *running = find_lane(worker, relayed->group, relayed->lane);
		struct packet *packet;

		if (running == NULL) {
			counter_add(&worker->shared->stats.rx_stale, relayed->node == NO_NODE);
		} else if (relayed->node != NO_NODE) {
			lane_io_carry(running, relayed);
		} else if ((packet = relay_copy(running, relayed)) != NULL) {
			give_to_lane(running, packet, now_ns);
		}
	}
	relay_free(worker, batch);
}

/* Carries out the control thread's messages, and sends each back. */
static bool
take_messages(struct worker *worker, uint64_t now_ns)
{
	struct mailbox_entry *entry = mailbox_take(&worker->shared->inbox);
	bool any = entry != NULL;

	while (entry != NULL) {
		struct lcore_message *message = CONTAINER_OF(entry, struct lcore_message, entry);

		entry = entry->next;
		if (message->type == LCORE_POSTED) {
			take_posted(worker, CONTAINER_OF(message, struct posted_message, message),
				    now_ns);
		} else if (message->type == LCORE_RELAYED) {
			take_relayed(worker, CONTAINER_OF(message, struct relay_batch, message),
				     now_ns);
		} else if (message->type == LCORE_ECHO) {
			struct echo *echo = CONTAINER_OF(message, struct echo, message);

			echo->started_ns = now_ns;
			LIST_INSERT_HEAD(&worker->echoes.all, echo, running);
		} else {
			apply(worker, message, now_ns);
		}
	}
	return any;
}

void
worker_destroy(struct worker *worker)
{
	take_messages(worker, 0); /* frees what other lcores' lanes have left */
	for (uint32_t i = 0; i < worker->rail_count; i++) {
		commons_destroy(&worker->rails[i].commons);
	}
	free(worker->rails);
}

/* Returns whether a packet has come on another lane's path, and is on its way to its own. */
static bool
pass_to_sibling(struct worker *worker, const struct wire_header *header,
		const struct packet *packet)
{
	const struct running_lane *running = find_group(worker, header->group);

	if (running == NULL || running->handle->setup.layout->rails == NULL ||
	    header->lane >= running->handle->setup.layout->lanes) {
		return false;
	}
	relay_add(running, &(struct relayed_packet){.lane = header->lane, .node = NO_NODE}, packet);
	return true;
}

static void
deliver(struct worker *worker, struct worker_rail *rail, struct packet *packet, uint64_t now_ns)
{
	struct lcore_stats *stats = &worker->shared->stats;
	const struct wire_header *header;
	struct running_lane *running;

	if (packet->from_switch) {
		running = worker->with_switch[packet->lane];
		if (running != NULL) {
			wake_lane(running, now_ns);
		}
		counter_add(&stats->rx_stale,
			    running == NULL ||
				    !lane_receive_from_switch(running->lane, packet, now_ns));
	} else if ((header = wire_header_of(packet)) == NULL) {
		counter_add(&stats->rx_invalid, 1);
	} else if ((running = find_lane(worker, header->group, header->lane)) != NULL &&
		   running->rail == rail) {
		give_to_lane(running, packet, now_ns);
		return;
	} else if (!pass_to_sibling(worker, header, packet)) {
		counter_add(&stats->rx_stale,
			    !echoes_receive(&worker->echoes, header, packet->bytes, now_ns));
	}
	rail->queue->ops->free(rail->queue, packet);
}

static bool
is_due(const struct worker *worker, const struct worker_rail *rail)
{
	return rail->queue != NULL &&
	       (rail->lanes > 0 || worker->rail_count == 1 || worker->asleep ||
		worker->turns % UNUSED_RAIL_TURNS == 0 || !LIST_EMPTY(&worker->echoes.all));
}

bool
worker_receive(struct worker *worker, uint64_t *now_ns, bool *saw_frames)
{
	struct packet *packets[TRANSPORT_BURST];
	bool any = take_messages(worker, *now_ns);

	worker->turns++;
	for (struct worker_rail *rail = worker->rails; rail < worker->rails + worker->rail_count;
	     rail++) {
		uint32_t count = is_due(worker, rail) ? TRANSPORT_BURST : 0, total = 0;

		while (count == TRANSPORT_BURST && total < MAX_RECEIVED) {
			bool saw_more;

			count = rail->queue->ops->receive(rail->queue, packets, *now_ns, &saw_more);
			/* After a preemption, the older time would shorten the round trip. */
			*now_ns = MAX(*now_ns, rail->queue->received_ns);
			for (uint32_t i = 0; i < count; i++) {
				deliver(worker, rail, packets[i], *now_ns);
			}
			*saw_frames |= saw_more;
			total += count;
		}
		any |= total > 0;
	}
	if (worker->batched != 0) {
		relay_flush(worker);
	}
	return any;
}
