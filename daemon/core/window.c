/* SPDX-License-Identifier: Apache-2.0 */
#include "core/window.h"

#include "core/util.h"

#define MIN_DEPTH 2
#define GOOD_DEPTH 4 /* keeps a link busy, however many share the window */
#define MAX_DEPTH 1024
#define BYTES_PER_MBPS 250 /* 2 ms of a link, which is several round trips */
#define MIN_UNACKED 4
#define HOST_STREAMS 3

static bool
joins_hosts(const struct group_layout *layout, uint32_t node)
{
	return !group_is_aggregator(layout, node) && !group_is_aggregator(layout, layout->self);
}

struct link_window
window_of_link(const struct group_layout *layout, uint32_t node, uint32_t window)
{
	bool hosts = joins_hosts(layout, node);
	uint32_t share = window / (hosts ? layout->hosts - 1 : layout->nodes - layout->hosts);
	uint32_t depth = MIN_DEPTH;

	while (depth < CLAMP(share, MIN(window, GOOD_DEPTH), MAX_DEPTH)) {
		depth *= 2;
	}
	/* Between hosts, contributions and results flow the same way at once. */
	return (struct link_window){depth, MAX(hosts ? 2 * depth : depth, MIN_UNACKED)};
}

uint32_t
window_buffers(const struct group_layout *layout, uint32_t window)
{
	uint32_t buffers = 0;

	for (uint32_t node = 0; node < layout->nodes; node++) {
		if (group_has_link(layout, node)) {
			struct link_window link = window_of_link(layout, node, window);

			buffers += link.depth * (joins_hosts(layout, node) ? HOST_STREAMS : 1) +
				   link.unacked;
		}
	}
	return buffers;
}

uint32_t
window_wanted(const struct group_layout *layout, uint64_t most_bytes, uint32_t lanes)
{
	uint64_t link_bytes = 0;

	for (uint32_t host = 0; host < layout->hosts; host++) {
		uint64_t speed_mbps = layout->node[host].speed_mbps;

		link_bytes =
			MAX(link_bytes, speed_mbps == 0 ? UINT64_MAX : speed_mbps * BYTES_PER_MBPS);
	}
	return (uint32_t)(MIN(most_bytes / lanes, link_bytes / layout->lanes) /
			  layout->block_bytes);
}

uint32_t
window_choose(const struct group_layout *layout, uint32_t wanted, uint32_t lanes, uint32_t budget)
{
	/* An aggregator serves few groups, and each needs a whole window from every host. */
	uint32_t fair = budget / (group_is_aggregator(layout, layout->self) ? 3 : 8);
	uint32_t window = MAX(wanted, GOOD_DEPTH);

	while (window > 1 && lanes * window_buffers(layout, window) > fair) {
		window /= 2;
	}
	return lanes * window_buffers(layout, window) <= budget ? window : 0;
}
