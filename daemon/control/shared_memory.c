/* SPDX-License-Identifier: Apache-2.0 */
#include "control/shared_memory.h"

#include "core/util.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE_BYTES (2 * MIB)

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

/* Aligned, so that where the client got huge pages this mapping can use them too. */
static void *
map_aligned(int fd, uint64_t bytes)
{
	uint64_t length = roundup(bytes, (uint64_t)getpagesize());
	uint8_t *space = mmap(NULL, length + HUGE_PAGE_BYTES, PROT_NONE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	uint64_t lead = -(uintptr_t)space % HUGE_PAGE_BYTES;

	if (space == MAP_FAILED) {
		return NULL;
	}
	if (mmap(space + lead, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) ==
	    MAP_FAILED) {
		munmap(space, length + HUGE_PAGE_BYTES);
		return NULL;
	}
	if (lead > 0) {
		munmap(space, lead);
	}
	munmap(space + lead + length, HUGE_PAGE_BYTES - lead);
	madvise(space + lead, length, MADV_HUGEPAGE);
	madvise(space + lead, length, MADV_DONTDUMP);
	return space + lead;
}

void *
shared_memory_create(const char *name, uint64_t bytes, int *fd)
{
	void *memory = NULL;

	*fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (*fd < 0) {
		return NULL;
	}
	if (ftruncate(*fd, (off_t)bytes) == 0 &&
	    fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
		memory = map_aligned(*fd, bytes);
	}
	if (memory == NULL) {
		int cause = errno;

		close(*fd);
		*fd = -1;
		errno = cause;
	}
	return memory;
}

void
shared_memory_prefault(uint8_t *start, uint64_t bytes)
{
	uint64_t lead = (uintptr_t)start % (uint64_t)getpagesize();

	if (bytes > 0) {
		madvise(start - lead, bytes + lead, MADV_POPULATE_READ);
	}
}
