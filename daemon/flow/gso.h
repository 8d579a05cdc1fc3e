/* SPDX-License-Identifier: Apache-2.0 */
/*
 * af_packet, unless gso=0. The kernel's cost is mostly per frame, and the driver's rings carry
 * single frames only. These sockets take their place: a run of datagrams to one port crosses the
 * kernel as one large frame, which is cut up by the NIC or, if it never meets one, by the receiving
 * socket here.
 */
#pragma once

#include "core/counter.h"
#include "flow/device.h"

#include <stdalign.h>

#define GSO_MAX_SEGMENTS 64

/* Its worker's, but for the counter. */
struct gso_queue {
	alignas(RTE_CACHE_LINE_SIZE) int socket;
	const struct station *station;
	struct rte_mempool *pool;
	uint32_t max_payload;
	bool kernel_refuses;
	counter tx_errors;

	/* Frames before `next` are gone, those before `filled` are received, the rest are empty. */
	struct rte_mbuf *frames[GSO_MAX_SEGMENTS];
	uint32_t next;
	uint32_t filled;
	uint32_t stride; /* the size of the last large frame's datagrams */
	uint8_t overflow[2 * (UINT16_MAX + 64)];
};

/* Whether this process may have socket buffers as large as the driver's rings. */
bool gso_is_allowed(void);

/* Replaces each of the driver's sockets, which then get nothing more. NULL on failure. */
struct gso_queue *gso_open(int *sockets, const struct device *device, const struct station *station,
			   struct error *error);
void gso_close(struct gso_queue *queues, uint32_t count);

/*
 * For a datagram, which may then borrow its last bytes, and leaves its checksum to the kernel.
 * Other frames go as they are. The field is zero in a new mbuf, and no driver sees it.
 */
static inline void
gso_allow_joining(struct rte_mbuf *frame)
{
	frame->tso_segsz = 1;
}

static inline bool
gso_may_join(const struct rte_mbuf *frame)
{
	return frame->tso_segsz != 0;
}

/* As rte_eth_tx_burst() and rte_eth_rx_burst(). */
uint16_t gso_send(struct gso_queue *queue, struct rte_mbuf **frames, uint16_t count);
uint16_t gso_receive(struct gso_queue *queue, struct rte_mbuf **frames, uint16_t room);
