/* SPDX-License-Identifier: Apache-2.0 */
#include "ipc/mapping.h"

#include "ipc/rings.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#define RESERVE (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

/* The kernel places mappings downward from the stack, so nothing lies at a quarter of that. */
static void *
remote_address(uint64_t bytes)
{
	static _Atomic uint64_t handed_out;
	uintptr_t quarter = (uintptr_t)__builtin_frame_address(0) / 4;

	return (void *)roundup(
		quarter + atomic_fetch_add(&handed_out, bytes + 2 * IPC_HEAP_GRANULE) % quarter,
		IPC_HEAP_GRANULE);
}

bool
mapping_open(struct mapping *mapping, int fd, uint64_t bytes, bool may_grow)
{
	struct rlimit addresses;
	bool grows = may_grow && getrlimit(RLIMIT_AS, &addresses) == 0 &&
		     addresses.rlim_cur != RLIM_INFINITY;
	uint64_t length =
		roundup(grows ? MIN(bytes, IPC_HEAP_GRANULE) : bytes, (uint64_t)getpagesize());
	uint8_t *space = mmap(grows ? remote_address(bytes) : NULL, length + IPC_HEAP_GRANULE,
			      PROT_NONE, RESERVE, -1, 0);
	uint64_t lead = -(uintptr_t)space % IPC_HEAP_GRANULE;

	if (space == MAP_FAILED) {
		return false;
	}
	if (mmap(space + lead, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) ==
	    MAP_FAILED) {
		munmap(space, length + IPC_HEAP_GRANULE);
		return false;
	}
	munmap(space, lead);
	munmap(space + lead + length, IPC_HEAP_GRANULE - lead);
	*mapping = (struct mapping){space + lead, bytes, length, grows};
	madvise(mapping->base, length, MADV_HUGEPAGE);
	madvise(mapping->base, length, MADV_DONTDUMP); /* a core dump would fill every hole */
	return true;
}

bool
mapping_resize(struct mapping *mapping, uint64_t bytes)
{
	uint64_t old = mapping->mapped_bytes, page = (uint64_t)getpagesize();

	bytes = MIN(roundup(MAX(bytes, 1), IPC_HEAP_GRANULE), mapping->bytes);
	if (!mapping->grows || bytes == old) {
		return true;
	}
	/* Extending the last page works even if something has split the kernel's record of it. */
	if (bytes > old &&
	    mremap(mapping->base + old - page, page, page + bytes - old, 0) == MAP_FAILED) {
		return false;
	}
	mapping->mapped_bytes = bytes;
	if (bytes < old) {
		munmap(mapping->base + bytes, old - bytes);
	}
	return true;
}

void
mapping_close(struct mapping *mapping)
{
	if (mapping->base != NULL) {
		munmap(mapping->base, mapping->mapped_bytes);
	}
}
