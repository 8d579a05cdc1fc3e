/* SPDX-License-Identifier: Apache-2.0 */
/* First-fit allocation from a range of offsets. Not thread-safe. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct extent {
	uint64_t offset;
	uint64_t bytes;
};

struct extents {
	struct extent *free; /* sorted, and never adjacent */
	size_t count;
	size_t capacity; /* above `taken`, so that giving back cannot fail */
	size_t taken;
};

/* Returns 0 or -ENOMEM. */
int extents_init(struct extents *extents, struct extent range);
void extents_destroy(struct extents *extents);

/* Takes the lowest place that fits; bytes is above 0. Returns 0, -ENOSPC or -ENOMEM. */
int extents_take(struct extents *extents, uint64_t bytes, uint64_t alignment, struct extent *taken);
void extents_give(struct extents *extents, struct extent extent);
