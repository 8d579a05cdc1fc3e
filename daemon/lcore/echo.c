/* SPDX-License-Identifier: Apache-2.0 */
/* Sends and answers the probes of `smlctl ping`. A probe carries its sending time in ack_bits. */
#include "lcore/echo.h"

#include "util/util.h"

/* Greetings go out until one is answered, so that ARP and waking up do not count as loss. */
#define GREETING UINT32_MAX
#define GREETING_INTERVAL_NS (5 * NS_PER_MS)
#define GREETING_NS (2 * NS_PER_S)
#define PROBES_PER_FLOWLET 32
#define FLOWS 8

static void
send_probe(const struct echo *echo, const struct wire_header *header, const void *payload,
	   uint32_t bytes)
{
	struct packet *packet = echo->queue->ops->alloc(echo->queue);
	struct destination to = {
		.path = echo->path,
		.lane = echo->lane,
		.flow = (uint32_t)echo->id + header->number / PROBES_PER_FLOWLET % FLOWS,
	};

	if (packet != NULL) {
		packet->bytes = bytes;
		memcpy(packet->data, header, sizeof(*header));
		memcpy(packet->data + sizeof(*header), payload, bytes - sizeof(*header));
		echo->queue->ops->send(echo->queue, packet, &to, false);
	}
}

static const uint8_t *
payload_of(const struct echo *echo, uint32_t number)
{
	return echo->pattern + number % ECHO_PATTERN_OFFSETS;
}

static void
send_question(struct echo *echo, uint32_t number, uint32_t bytes, uint64_t now_ns)
{
	struct wire_header header = {
		.version = PROTOCOL_VERSION_MIN,
		.kind = PACKET_PROBE,
		.group = echo->id,
		.number = number,
		.ack_bits = now_ns,
	};

	send_probe(echo, &header, payload_of(echo, number), bytes);
	echo->last_probe_ns = now_ns;
}

static bool
is_intact(const struct echo *echo, const struct wire_header *header, uint32_t bytes)
{
	return bytes == echo->plan.bytes &&
	       memcmp(header + 1, payload_of(echo, header->number), bytes - sizeof(*header)) == 0;
}

static void
take_answer(struct echo *echo, const struct wire_header *header, uint32_t bytes, uint64_t now_ns)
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
		result->damaged += echo->compares && !is_intact(echo, header, bytes);
		result->elapsed_ns = now_ns - echo->started_ns;
		echo->settled = MAX(echo->settled, header->number + 1);
	}
}

/* Only one answer can be held, and it has no payload. */
static void
take_question(struct echo *echo, const struct wire_header *header, uint32_t bytes, uint64_t now_ns)
{
	struct wire_header answer = *header;

	answer.kind = PACKET_PROBE_REPLY;
	if (echo->hold_ns > 0 && header->number != GREETING) {
		echo->held = answer;
		echo->held_ns = now_ns;
	} else {
		send_probe(echo, &answer, header + 1, bytes);
	}
}

/* Returns when it is next due, or NEVER. The time held is no part of the round trip. */
static uint64_t
release_answer(struct echo *echo, uint64_t now_ns)
{
	if (echo->held_ns != 0 && now_ns >= echo->held_ns + echo->hold_ns) {
		echo->held.ack_bits += now_ns - echo->held_ns;
		echo->held_ns = 0;
		send_probe(echo, &echo->held, echo->pattern, sizeof(echo->held));
	}
	return echo->held_ns != 0 ? echo->held_ns + echo->hold_ns : NEVER;
}

bool
echoes_receive(struct echo_table *table, const struct wire_header *header, uint32_t bytes,
	       uint64_t now_ns)
{
	struct echo *echo;

	LIST_FOREACH (echo, &table->all, running) {
		if (echo->id != header->group) {
			continue;
		}
		if (header->kind == PACKET_PROBE_REPLY && echo->plan.count > 0) {
			take_answer(echo, header, bytes, now_ns);
		} else if (header->kind == PACKET_PROBE && bytes <= echo->max_bytes) {
			take_question(echo, header, bytes, now_ns);
		}
		return true;
	}
	return false;
}

/* Returns when there is next something to do, or 0 at the end. */
static uint64_t
probe(struct echo *echo, uint64_t now_ns)
{
	const struct echo_plan *plan = &echo->plan;
	struct echo_result *result = &echo->result;
	uint64_t give_up_ns = echo->last_probe_ns + plan->wait_ns;

	if (!result->reached) {
		if (now_ns >= echo->next_probe_ns) {
			send_question(echo, GREETING, sizeof(struct wire_header), now_ns);
			echo->next_probe_ns = now_ns + GREETING_INTERVAL_NS;
		}
		return now_ns - echo->started_ns < GREETING_NS ? echo->next_probe_ns : 0;
	}
	if (result->sent == plan->count || now_ns - echo->started_ns > plan->duration_ns) {
		return result->received == result->sent || now_ns >= give_up_ns ? 0 : give_up_ns;
	}
	if (now_ns >= give_up_ns) {
		echo->settled = result->sent;
	}
	for (uint32_t burst = 0; burst < TRANSPORT_BURST && result->sent < plan->count; burst++) {
		if (result->sent - echo->settled >= plan->window) {
			return echo->last_probe_ns + plan->wait_ns;
		}
		if (now_ns < echo->next_probe_ns) {
			break;
		}
		send_question(echo, result->sent++, plan->bytes, now_ns);
		echo->next_probe_ns = now_ns + plan->interval_ns;
	}
	return echo->next_probe_ns;
}

uint64_t
echoes_poll(struct echo_table *table, uint64_t now_ns)
{
	uint64_t deadline_ns = NEVER;
	struct echo *echo, *next;

	LIST_FOREACH_SAFE (echo, &table->all, running, next) {
		uint64_t next_ns =
			echo->plan.count > 0 ? probe(echo, now_ns) : release_answer(echo, now_ns);

		if (next_ns == 0 || echo->cancelled) {
			LIST_REMOVE(echo, running);
			mailbox_post(table->to_control, &echo->message.entry);
		} else {
			deadline_ns = MIN(deadline_ns, next_ns);
		}
	}
	return deadline_ns;
}

bool
echoes_keep_awake(const struct echo_table *table)
{
	const struct echo *echo;

	LIST_FOREACH (echo, &table->all, running) {
		if (echo->plan.count == 0 || echo->hold_ns == 0) {
			return true;
		}
	}
	return false;
}
