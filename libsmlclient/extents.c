/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/extents.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define FIRST_CAPACITY 16

int
extents_init(struct extents *extents, struct extent range)
{
	*extents = (struct extents){.free = calloc(FIRST_CAPACITY, sizeof(struct extent))};
	if (extents->free == NULL) {
		return -ENOMEM;
	}
	extents->free[0] = range;
	extents->count = 1;
	extents->capacity = FIRST_CAPACITY;
	return 0;
}

void
extents_destroy(struct extents *extents)
{
	free(extents->free);
	*extents = (struct extents){0};
}

static uint64_t
end_of(struct extent extent)
{
	return extent.offset + extent.bytes;
}

static void
insert_at(struct extents *extents, size_t index, struct extent extent)
{
	if (extent.bytes > 0) {
		memmove(&extents->free[index + 1], &extents->free[index],
			(extents->count++ - index) * sizeof(extent));
		extents->free[index] = extent;
	}
}

static struct extent
remove_at(struct extents *extents, size_t index)
{
	struct extent extent = extents->free[index];

	memmove(&extents->free[index], &extents->free[index + 1],
		(--extents->count - index) * sizeof(extent));
	return extent;
}

int
extents_take(struct extents *extents, uint64_t bytes, uint64_t alignment, struct extent *taken)
{
	if (extents->capacity < extents->taken + 2) {
		struct extent *larger =
			realloc(extents->free, 2 * extents->capacity * sizeof(*larger));

		if (larger == NULL) {
			return -ENOMEM;
		}
		extents->free = larger;
		extents->capacity *= 2;
	}
	for (size_t i = 0; i < extents->count; i++) {
		struct extent gap = extents->free[i];
		uint64_t start = roundup(gap.offset, alignment);

		if (start <= end_of(gap) && bytes <= end_of(gap) - start) {
			*taken = (struct extent){start, bytes};
			remove_at(extents, i);
			insert_at(extents, i,
				  (struct extent){end_of(*taken), end_of(gap) - end_of(*taken)});
			insert_at(extents, i, (struct extent){gap.offset, start - gap.offset});
			extents->taken++;
			return 0;
		}
	}
	return -ENOSPC;
}

void
extents_give(struct extents *extents, struct extent extent)
{
	size_t next = 0;

	for (size_t end = extents->count; next < end;) {
		size_t middle = next + (end - next) / 2;

		if (extents->free[middle].offset < extent.offset) {
			next = middle + 1;
		} else {
			end = middle;
		}
	}
	if (next < extents->count && extents->free[next].offset == end_of(extent)) {
		extent.bytes += remove_at(extents, next).bytes;
	}
	if (next > 0 && end_of(extents->free[next - 1]) == extent.offset) {
		extents->free[next - 1].bytes += extent.bytes;
	} else {
		insert_at(extents, next, extent);
	}
	extents->taken--;
}
