/* SPDX-License-Identifier: Apache-2.0 */
/* How a lane's window of packets divides among its links, and the buffers that this can tie up. */
#pragma once

#include "core/group.h"

/* Powers of two. */
struct link_window {
	uint32_t depth;	  /* packets that each incoming stream may hold */
	uint32_t unacked; /* packets kept for resending */
};

struct link_window window_of_link(const struct group_layout *layout, uint32_t node,
				  uint32_t window);

/* The most packet buffers that one lane holds at a time. */
uint32_t window_buffers(const struct group_layout *layout, uint32_t window);

/*
 * A lane's window when `lanes` of them share most_bytes. On slow links it is less, since anything
 * beyond what keeps them busy only fills queues and spoils caches.
 */
uint32_t window_wanted(const struct group_layout *layout, uint64_t most_bytes, uint32_t lanes);

/*
 * The largest window up to wanted whose lanes leave most of a budget of buffers to later groups,
 * else the smallest; 0 if even that does not fit.
 */
uint32_t window_choose(const struct group_layout *layout, uint32_t wanted, uint32_t lanes,
		       uint32_t budget);
