/* SPDX-License-Identifier: Apache-2.0 */
#include "lcore/relay.h"

#include "util/alloc.h"

#include <stdlib.h>

#define MAX_WAITING 4096 /* packets for one lcore */

void
relay_add(const struct running_lane *from, const struct relayed_packet *what,
	  const struct packet *packet)
{
	const struct group_layout *layout = from->handle->setup.layout;
	uint32_t lcore = sibling_of(from, what->lane)->lcore;
	struct worker *worker = from->worker;
	struct relay_batch *batch = worker->batches[lcore];
	struct relayed_packet *copy;

	if (packet->bytes > layout->mtu - IP_UDP_HEADER_BYTES ||
	    atomic_load_explicit(&worker->lcores->lcore[lcore].relayed, memory_order_relaxed) >=
		    MAX_WAITING) {
		return;
	}
	if (batch == NULL) {
		batch = worker->batches[lcore] = must_alloc(1, sizeof(*batch));
		batch->message.type = LCORE_RELAYED;
		STAILQ_INIT(&batch->packets);
		worker->batched |= UINT64_C(1) << lcore;
	}
	copy = must_have(malloc(sizeof(*copy) + packet->bytes));
	*copy = *what;
	copy->group = layout->id;
	copy->packet = (struct packet){copy->data, packet->bytes, .ecn = packet->ecn};
	if (what->node == NO_NODE) {
		memcpy(copy->data, packet->data, packet->bytes);
	} else {
		packet_gather(copy->data, packet);
	}
	STAILQ_INSERT_TAIL(&batch->packets, copy, entry);
	batch->count++;
}

void
relay_flush(struct worker *worker)
{
	for (; worker->batched != 0; worker->batched &= worker->batched - 1) {
		uint32_t index = (uint32_t)__builtin_ctzll(worker->batched);
		struct lcore *lcore = &worker->lcores->lcore[index];

		lcore->relayed += worker->batches[index]->count;
		mailbox_post(&lcore->inbox, &worker->batches[index]->message.entry);
		worker->batches[index] = NULL;
	}
}

struct packet *
relay_copy(const struct running_lane *running, const struct relayed_packet *relayed)
{
	struct transport_queue *queue = running->rail->queue;
	struct packet *packet = queue->ops->alloc(queue);

	if (packet != NULL) {
		packet->bytes = relayed->packet.bytes;
		packet->ecn = relayed->packet.ecn;
		memcpy(packet->data, relayed->data, packet->bytes);
	}
	return packet;
}

void
relay_free(struct worker *worker, struct relay_batch *batch)
{
	struct relayed_packet *relayed;

	while ((relayed = STAILQ_FIRST(&batch->packets)) != NULL) {
		STAILQ_REMOVE_HEAD(&batch->packets, entry);
		free(relayed);
	}
	worker->shared->relayed -= batch->count;
	free(batch);
}
