/* SPDX-License-Identifier: Apache-2.0 */
#include "lcore/lane_io.h"

#include "ipc/socket.h"
#include "proto/engine/switch.h"
#include "proto/link/seal.h"
#include "util/alloc.h"

/* Clouds cap a single flow, and switches hash flows onto paths. */
#define FLOWS_PER_LANE 8

static struct packet *
alloc_packet(void *context)
{
	struct transport_queue *queue = ((struct running_lane *)context)->rail->queue;

	return queue->ops->alloc(queue);
}

static void
free_packet(void *context, struct packet *packet)
{
	struct transport_queue *queue = ((struct running_lane *)context)->rail->queue;

	queue->ops->free(queue, packet);
}

/* Its path is NULL if this rail has no route to the node. */
static struct destination
destination_of(const struct running_lane *running, uint32_t node, uint32_t flow)
{
	const struct lane_setup *setup = &running->handle->setup;
	struct lane_route route =
		node == NODE_SWITCH
			? (struct lane_route){setup->with_switch->path, .slot = setup->index}
			: running->handle->routes[node];

	return (struct destination){route.path, route.slot,
				    (uint32_t)setup->layout->id + setup->index * FLOWS_PER_LANE +
					    flow % FLOWS_PER_LANE};
}

/* A packet that the lane keeps for a resend must stay plain. NULL without a buffer. */
static struct packet *
sealed_copy(struct running_lane *running, uint32_t node, const struct packet *plain)
{
	struct packet *sealed = alloc_packet(running);

	if (sealed != NULL) {
		seal_packet(running->seal, node, plain, sealed);
		sealed->ecn = plain->ecn;
	}
	return sealed;
}

/* Takes the copy, or NULL. Transports read `keep` as data, which they put in trains. */
static void
send_copy(struct transport_queue *queue, struct packet *copy, const struct destination *to,
	  bool is_data)
{
	if (copy != NULL) {
		queue->ops->send(queue, copy, to, is_data);
		if (is_data) {
			queue->ops->free(queue, copy);
		}
	}
}

static void
send_packet(void *context, uint32_t node, uint32_t flow, struct packet *packet, bool keep)
{
	struct running_lane *running = context;
	struct transport_queue *queue = running->rail->queue;
	struct destination to = destination_of(running, node, flow);

	if (to.path != NULL && running->seal == NULL) {
		queue->ops->send(queue, packet, &to, keep);
		return;
	}
	if (to.path != NULL) {
		send_copy(queue, sealed_copy(running, node, packet), &to, keep);
	}
	if (!keep) {
		queue->ops->free(queue, packet);
	}
}

static void
send_by_carrier(void *context, uint32_t carrier, uint32_t node, uint32_t flow,
		struct packet *packet, bool keep)
{
	struct relayed_packet what = {.lane = carrier, .node = node, .flow = flow, .is_data = keep};
	struct running_lane *running = context;
	struct packet *sealed;

	if (running->seal == NULL) {
		relay_add(running, &what, packet);
	} else if ((sealed = sealed_copy(running, node, packet)) != NULL) {
		relay_add(running, &what, sealed);
		free_packet(running, sealed);
	}
	if (!keep) {
		free_packet(running, packet);
	}
}

void
lane_io_carry(const struct running_lane *carrier, const struct relayed_packet *relayed)
{
	struct destination to = destination_of(carrier, relayed->node, relayed->flow);

	if (to.path != NULL) {
		send_copy(carrier->rail->queue, relay_copy(carrier, relayed), &to,
			  relayed->is_data);
	}
}

static void
wake_rank(void *context, struct ipc_rings *rings)
{
	ipc_wake(rings);
}

static void
post_to_lane(void *context, uint32_t lane, const struct lane_message *content)
{
	const struct running_lane *running = context;
	struct lcore *lcore = &running->worker->lcores->lcore[sibling_of(running, lane)->lcore];
	struct posted_message *posted = must_alloc(1, sizeof(*posted));

	*posted = (struct posted_message){{.type = LCORE_POSTED, .subject = lane},
					  running->handle->setup.layout->id,
					  *content};
	mailbox_post(&lcore->inbox, &posted->message.entry);
}

struct lane_io
lane_io_of(struct running_lane *running)
{
	return (struct lane_io){running,      alloc_packet,   free_packet,
				send_packet,  wake_rank,      &running->rail->commons,
				post_to_lane, send_by_carrier};
}
