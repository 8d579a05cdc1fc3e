/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Copies of frames on their way from the lcores to the control thread. rte_pcapng cannot do this:
 * it writes to a descriptor with blocking calls, and takes only the frames of DPDK's own ports.
 */
#pragma once

#include "flow/compat.h"
#include "flow/transport.h"

struct capture {
	struct rte_ring *frames; /* each a struct captured_frame from malloc(), then its bytes */
	uint32_t snap_bytes;
	_Atomic uint64_t dropped;
};

/* Control thread. NULL if there is no memory. */
struct capture *capture_create(uint32_t snap_bytes);
void capture_destroy(struct capture *capture);
uint32_t capture_drain(struct capture *capture, uint32_t max_frames, captured_frame_fn *take,
		       void *context);

/* Any lcore. A frame that finds no room is counted. */
void capture_add(struct capture *capture, uint32_t lcore, const struct rte_mbuf *frame, bool sent);
