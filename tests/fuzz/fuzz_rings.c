/* SPDX-License-Identifier: Apache-2.0 */
/* A rank that scribbles on its shared memory, before and while the lanes use it. */
#include "lanes.h"

#define ENTRIES 4 /* the first ones, which are in use */

static void
damage_rank(struct input *input, struct ipc_rings *rings, uint8_t *heap)
{
	struct ipc_lane *lane = &rings->lanes[0];
	uint32_t entry = take_below(input, ENTRIES);
	const struct {
		void *start;
		size_t bytes;
	} regions[] = {
		{&rings->ops[entry], offsetof(struct ipc_op, ready) + sizeof(uint32_t)},
		{&rings->transfers[entry], sizeof(struct ipc_transfer)},
		{(void *)&rings->ops_posted, sizeof(rings->ops_posted)},
		{(void *)&lane->transfers_queued, sizeof(uint32_t) + ENTRIES * sizeof(uint16_t)},
		{heap, ENTRIES * sizeof(struct ipc_split)},
		{rings, sizeof(*rings)},
	};
	uint32_t region = take_below(input, ARRAY_SIZE(regions));

	take_scribble(input, regions[region].start, regions[region].bytes);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	lanes_run(&(struct input){data, bytes}, &(struct damage){.rank = damage_rank});
	return 0;
}
