/* SPDX-License-Identifier: Apache-2.0 */
/* One lcore's queue pair, with its completion queues and the buffers that the device holds. */
#pragma once

#include "flow/pool.h"
#include "flow/verbs/device.h"

/* A request's id is its slot, so completions may come in any order, and a reset finds the rest. */
struct work_queue {
	struct ibv_cq *completions;
	struct rte_mbuf **slots; /* NULL where free */
	uint32_t size;		 /* a power of two */
	uint32_t next;		 /* the slot to fill */
	uint32_t outstanding;
};

struct queue_pair {
	alignas(RTE_CACHE_LINE_SIZE) struct ibv_qp *qp;
	struct work_queue sends, receives;
	uint16_t pkey_index;		  /* that it was last started with */
	struct ibv_comp_channel *channel; /* signals receives; it never blocks */
};

/* Takes a zeroed pair whose sizes are set. */
int pair_create(struct queue_pair *pair, struct ibv_pd *domain, struct error *error);

/*
 * Makes it ready to send, from any state, and frees the buffers that it held. Its number stays.
 * `identity` has the port, the P_Key's index and the Q_Key. Returns 0 or an errno.
 */
int pair_restart(struct queue_pair *pair, struct ibv_qp_attr identity);

/* After an error it no longer is. */
bool pair_is_ready(const struct queue_pair *pair);

/* Also after pair_create() has failed, or has not been called. */
void pair_destroy(struct queue_pair *pair);

/* The slot of the request that lies `ahead` of the next one. */
static inline uint32_t
work_slot(const struct work_queue *work, uint32_t ahead)
{
	return (work->next + ahead) & (work->size - 1);
}

/* How many requests may be posted, up to `wanted`. */
static inline uint32_t
work_room(const struct work_queue *work, uint32_t wanted)
{
	uint32_t room = 0;

	wanted = RTE_MIN(wanted, work->size - work->outstanding);
	while (room < wanted && work->slots[work_slot(work, room)] == NULL)
		room++;
	return room;
}

static inline void
work_add(struct work_queue *work, struct rte_mbuf *const *frames, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		work->slots[work_slot(work, i)] = frames[i];
	work->next = work_slot(work, count);
	work->outstanding += count;
}

static inline struct rte_mbuf *
work_take(struct work_queue *work, uint64_t slot)
{
	struct rte_mbuf *frame = work->slots[slot];

	work->slots[slot] = NULL;
	work->outstanding--;
	return frame;
}
