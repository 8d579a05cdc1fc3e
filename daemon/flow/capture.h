/* SPDX-License-Identifier: Apache-2.0 */
/* Copies of frames on their way from the workers to the control thread. */
#pragma once

#include "flow/compat.h"
#include "flow/port.h"

struct capture;

/* NULL if there is no memory. */
struct capture *capture_create(uint32_t workers, uint32_t snap_bytes, size_t total_bytes);
void capture_free(struct capture *capture);

/* The worker's own lcore. Frames that find its ring full are counted and not copied. */
void capture_add(struct capture *capture, uint32_t worker, struct rte_mbuf *const *frames,
		 uint32_t count, bool sent);

/* Control thread. */
uint32_t capture_drain(struct capture *capture, uint32_t max_frames, port_frame_fn *take,
		       void *context);
uint64_t capture_dropped(const struct capture *capture);
