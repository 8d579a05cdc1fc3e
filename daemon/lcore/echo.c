/* SPDX-License-Identifier: Apache-2.0 */
/* Sends and answers the probes of `smlctl ping`. A probe carries its sending time in ack_bits. */
#include "lcore/worker.h"

#include "core/util.h"
#include "ipc/units.h"
#include "proto/wire.h"

#include <string.h>

/* Greetings go out until one is answered, so that ARP and waking up do not count as loss. */
#define GREETING UINT32_MAX
#define GREETING_INTERVAL_NS (5 * NS_PER_MS)
#define GREETING_NS (2 * NS_PER_S)
#define PROBES_PER_FLOWLET 32

static void
send_probe(struct worker *worker, const struct echo *echo, const struct wire_header *header,
	   uint32_t bytes)
{
	struct packet *packet = port_packet_alloc(worker->port);
	struct port_path path = {
		.neighbour = echo->neighbour,
		.source_port = worker_source_port(echo->id, 0, header->number / PROBES_PER_FLOWLET),
		.destination_port = echo->udp_port,
	};

	if (packet != NULL) {
		packet->bytes = bytes;
		memset(packet->data, 0, bytes);
		memcpy(packet->data, header, sizeof(*header));
		port_send(worker->port, packet, &path, false);
	}
}

static void
ask(struct worker *worker, struct echo *echo, uint32_t number, uint32_t bytes)
{
	struct wire_header header = {
		.version = PROTOCOL_VERSION,
		.kind = PACKET_PROBE,
		.group = echo->id,
		.number = number,
		.ack_bits = worker->now_ns,
	};

	send_probe(worker, echo, &header, bytes);
	echo->last_probe_ns = worker->now_ns;
}

static void
take_answer(struct echo *echo, const struct wire_header *header, uint64_t now_ns)
{
	struct echo_result *result = &echo->result;
	uint64_t rtt_ns = now_ns - header->ack_bits;

	if (!result->reached) {
		result->reached = true;
		echo->started_ns = echo->next_probe_ns = now_ns;
	} else if (header->number < result->sent && result->received < result->sent &&
		   rtt_ns <= now_ns - echo->started_ns) {
		result->rtt_min_ns =
			result->received++ == 0 ? rtt_ns : MIN(result->rtt_min_ns, rtt_ns);
		result->rtt_max_ns = MAX(result->rtt_max_ns, rtt_ns);
		result->rtt_sum_ns += rtt_ns;
		result->elapsed_ns = now_ns - echo->started_ns;
		echo->settled = MAX(echo->settled, header->number + 1);
	}
}

bool
echoes_receive(struct worker *worker, const struct wire_header *header, uint32_t bytes)
{
	struct echo *echo;

	LIST_FOREACH (echo, &worker->echoes, running) {
		if (echo->id != header->group) {
			continue;
		}
		if (header->kind == PACKET_PROBE_REPLY && echo->plan.count > 0) {
			take_answer(echo, header, worker->now_ns);
		} else if (header->kind == PACKET_PROBE && bytes <= echo->max_bytes) {
			struct wire_header answer = *header;

			answer.kind = PACKET_PROBE_REPLY;
			send_probe(worker, echo, &answer, bytes);
		}
		return true;
	}
	return false;
}

/* These two return when there is next something to do, or 0 at the end. */
static uint64_t
greet(struct worker *worker, struct echo *echo)
{
	if (worker->now_ns >= echo->next_probe_ns) {
		ask(worker, echo, GREETING, sizeof(struct wire_header));
		echo->next_probe_ns = worker->now_ns + GREETING_INTERVAL_NS;
	}
	return worker->now_ns - echo->started_ns < GREETING_NS ? echo->next_probe_ns : 0;
}

static uint64_t
probe(struct worker *worker, struct echo *echo)
{
	const struct echo_plan *plan = &echo->plan;
	struct echo_result *result = &echo->result;
	uint64_t now_ns = worker->now_ns, give_up_ns = echo->last_probe_ns + plan->wait_ns;

	if (result->sent == plan->count || now_ns - echo->started_ns > plan->duration_ns) {
		return result->received == result->sent || now_ns >= give_up_ns ? 0 : give_up_ns;
	}
	if (now_ns >= give_up_ns) {
		echo->settled = result->sent;
	}
	for (uint32_t burst = 0; burst < PORT_BURST && result->sent < plan->count; burst++) {
		if (result->sent - echo->settled >= plan->window) {
			return echo->last_probe_ns + plan->wait_ns;
		}
		if (now_ns < echo->next_probe_ns) {
			break;
		}
		ask(worker, echo, result->sent++, plan->bytes);
		echo->next_probe_ns = now_ns + plan->interval_ns;
	}
	return echo->next_probe_ns;
}

uint64_t
echoes_poll(struct worker *worker)
{
	uint64_t deadline_ns = NEVER;
	struct echo *echo, *next;

	for (echo = LIST_FIRST(&worker->echoes); echo != NULL; echo = next) {
		uint64_t next_ns = NEVER;

		next = LIST_NEXT(echo, running);
		if (echo->plan.count > 0) {
			next_ns = (echo->result.reached ? probe : greet)(worker, echo);
		}
		if (next_ns == 0 || echo->cancelled) {
			LIST_REMOVE(echo, running);
			mailbox_post(&worker->lcores->to_control, &echo->message.letter);
		} else {
			deadline_ns = MIN(deadline_ns, next_ns);
			/* Awake, as during a job, so that round trips measure the path. */
			worker->active_ns = worker->now_ns;
		}
	}
	return deadline_ns;
}

void
echo_start(struct worker *worker, struct echo *echo)
{
	echo->started_ns = worker->now_ns;
	LIST_INSERT_HEAD(&worker->echoes, echo, running);
}
