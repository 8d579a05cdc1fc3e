/* SPDX-License-Identifier: Apache-2.0 */
/* Connects an lcore's lanes to the port and to the control thread. */
#include "lcore/worker.h"

#include "core/switchml_setup.h"
#include "core/util.h"
#include "ipc/socket.h"
#include "proto/wire.h"

#include <errno.h>
#include <stdlib.h>

/* Clouds cap a single flow, and switches hash flows onto paths. */
#define FLOWS_PER_LANE 8
#define FIRST_SOURCE_PORT 49152
#define SOURCE_PORTS 16384

static struct packet *
alloc_packet(void *context)
{
	const struct running_lane *running = context;

	return port_packet_alloc(running->worker->port);
}

static void
free_packet(void *context, struct packet *packet)
{
	port_packet_free(packet);
}

uint16_t
worker_source_port(uint64_t group, uint32_t lane, uint32_t flow)
{
	uint32_t offset = lane * FLOWS_PER_LANE + flow % FLOWS_PER_LANE;

	return (uint16_t)(FIRST_SOURCE_PORT + (group + offset) % SOURCE_PORTS);
}

static struct port_path
path_to_node(const struct running_lane *running, uint32_t node, uint32_t flow)
{
	const struct lane_setup *setup = &running->handle->setup;

	return (struct port_path){
		.neighbour = running->handle->neighbours[node],
		.source_port = worker_source_port(setup->layout->id, setup->index, flow),
		.destination_port = (uint16_t)(setup->layout->node[node].udp_port + setup->index),
	};
}

static struct port_path
path_to_switch(const struct running_lane *running)
{
	const struct settings *settings = running->worker->settings;
	const struct lane_setup *setup = &running->handle->setup;

	return (struct port_path){
		.neighbour = setup->switchml->neighbour,
		.source_port = (uint16_t)(settings->switchml.worker_port + setup->index),
		.destination_port = (uint16_t)settings->switchml.switch_port,
	};
}

static void
send_packet(void *context, uint32_t node, uint32_t flow, struct packet *packet, bool keep)
{
	const struct running_lane *running = context;
	struct port_path path =
		node == NODE_SWITCH ? path_to_switch(running) : path_to_node(running, node, flow);

	/* Only data, which is what is kept: a probe must pass or fail by its own size. */
	path.joins_frames = keep && node != NODE_SWITCH &&
			    !running->handle->setup.layout->node[node].single_frames;
	port_send(running->worker->port, packet, &path, keep);
}

static void
wake_rank(void *context, struct ipc_rings *rings)
{
	ipc_wake(rings);
}

static struct lane_list *
bucket_of(struct worker *worker, uint64_t group, uint32_t lane)
{
	return &worker->buckets[(group + lane) % LANE_BUCKETS];
}

static void
deliver_from_switch(struct worker *worker, uint32_t thread, struct packet *packet)
{
	struct running_lane *running = worker->switchml_threads[thread];

	if (running != NULL && packet->source_ip == running->handle->setup.switchml->ip) {
		lane_receive_from_switch(running->lane, packet, worker->now_ns);
		return;
	}
	counter_add(&worker->shared->stats.rx_stale, 1);
	port_packet_free(packet);
}

static void
deliver_from_node(struct worker *worker, struct packet *packet)
{
	const struct wire_header *header = wire_header_of(packet);
	struct running_lane *running;

	if (header == NULL) {
		counter_add(&worker->shared->stats.rx_invalid, 1);
		port_packet_free(packet);
		return;
	}
	LIST_FOREACH (running, bucket_of(worker, header->group, header->lane), bucket) {
		const struct lane_setup *setup = &running->handle->setup;

		if (setup->layout->id == header->group && setup->index == header->lane) {
			lane_receive(running->lane, packet, worker->now_ns);
			return;
		}
	}
	if (!echoes_receive(worker, header, packet->bytes)) {
		counter_add(&worker->shared->stats.rx_stale, 1);
	}
	port_packet_free(packet);
}

void
worker_deliver(struct worker *worker, struct packet *packet)
{
	const struct settings *settings = worker->settings;
	uint32_t thread = packet->destination_port - settings->switchml.worker_port;

	if (thread < settings->switchml.threads && settings->switchml.controller[0] != '\0') {
		deliver_from_switch(worker, thread, packet);
	} else {
		deliver_from_node(worker, packet);
	}
}

static void
notify(struct worker *worker, struct lane_handle *handle, struct lcore_message *message,
       enum lcore_message_type type)
{
	message->type = type;
	message->lane = handle;
	mailbox_post(&worker->lcores->to_control, &message->letter);
}

void
worker_report(struct running_lane *running)
{
	struct lane_handle *handle = running->handle;

	if (running->proving && lane_proved(running->lane)) {
		running->proving = false;
		notify(running->worker, handle, &handle->proved, LANE_PROVED);
	}
	if (running->draining && lane_drained(running->lane)) {
		running->draining = false;
		notify(running->worker, handle, &handle->drained, LANE_DRAINED);
	}
	if (!running->faulted && lane_fault(running->lane) != NULL) {
		running->faulted = true;
		handle->fault = *lane_fault(running->lane);
		notify(running->worker, handle, &handle->faulted, LANE_FAULT);
	}
}

static void
start_lane(struct worker *worker, struct lane_handle *handle)
{
	const struct group_layout *layout = handle->setup.layout;
	struct running_lane *running = calloc(1, sizeof(*running));
	struct lane_io io = {running, alloc_packet, free_packet, send_packet, wake_rank};
	struct lane *lane =
		running == NULL ? NULL : lane_create(&handle->setup, &io, worker->now_ns);

	if (lane == NULL) {
		free(running);
		error_set(&handle->fault.error, -ENOMEM, "The daemon on %s is out of memory.",
			  layout->node[layout->self].name);
		notify(worker, handle, &handle->faulted, LANE_FAULT);
		return;
	}
	*running = (struct running_lane){
		.worker = worker, .handle = handle, .lane = lane, .proving = true};
	handle->running = running;
	if (handle->setup.switchml != NULL) {
		worker->switchml_threads[handle->setup.index] = running;
	}
	LIST_INSERT_HEAD(&worker->lanes, running, all);
	LIST_INSERT_HEAD(bucket_of(worker, layout->id, handle->setup.index), running, bucket);
}

static void
stop_lane(struct running_lane *running)
{
	struct running_lane **thread =
		&running->worker->switchml_threads[running->handle->setup.index];

	if (*thread == running) {
		*thread = NULL;
	}
	running->handle->running = NULL;
	LIST_REMOVE(running, all);
	LIST_REMOVE(running, bucket);
	lane_destroy(running->lane);
	free(running);
}

static void
apply(struct running_lane *running, struct lcore_message *message)
{
	switch (message->type) {
	case LANE_DETACH:
		message->departure = lane_detach(running->lane, message->subject);
		break;
	case LANE_DEPARTED:
		lane_note_departure(running->lane, message->subject,
				    message->departure.finished_ops, running->worker->now_ns);
		break;
	case LANE_CLOSE_LINK:
		lane_close_link(running->lane, message->subject);
		break;
	case LANE_DRAIN:
		running->draining = true;
		break;
	default:
		stop_lane(running);
	}
}

bool
worker_take_messages(struct worker *worker)
{
	struct letter *letter = mailbox_take(&worker->shared->inbox);
	bool any = letter != NULL;

	while (letter != NULL) {
		struct lcore_message *message = CONTAINER_OF(letter, struct lcore_message, letter);

		letter = letter->next;
		if (message->type == LCORE_ECHO) {
			echo_start(worker, CONTAINER_OF(message, struct echo, message));
			continue;
		}
		if (message->type == LANE_START) {
			start_lane(worker, message->lane);
		} else if (message->lane->running != NULL) {
			apply(message->lane->running, message);
		}
		mailbox_post(&worker->lcores->to_control, &message->letter);
	}
	return any;
}
