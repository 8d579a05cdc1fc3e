/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A memfd mapped at one address for life, aligned for huge pages. Normally all of it is mapped at
 * once. Under `ulimit -v` addresses are scarce, so only a prefix is, which grows in place.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct mapping {
	uint8_t *base; /* NULL until it is open */
	uint64_t bytes;
	_Atomic uint64_t mapped_bytes;
	bool grows;
};

/* These return false with errno set. fd is not needed afterwards. */
bool mapping_open(struct mapping *mapping, int fd, uint64_t bytes, bool may_grow);

/* Makes sure that so many bytes are mapped. One that grows gives up the addresses beyond. */
bool mapping_resize(struct mapping *mapping, uint64_t bytes);
void mapping_close(struct mapping *mapping);
