/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

#include "ipc/units.h"

#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN, MAX, howmany, roundup */

#define HASH_MULTIPLIER UINT64_C(0x9e3779b97f4a7c15)

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)
#define CONTAINER_OF(pointer, type, field) ((type *)((char *)(pointer)-offsetof(type, field)))

/* Numbers that lie close together give results that lie far apart. */
static inline uint64_t
hash_below(uint64_t number, uint64_t limit)
{
	return (uint64_t)((__uint128_t)(number * HASH_MULTIPLIER) * limit >> 64);
}

/* Unlike a multiplication alone, this breaks up a series of evenly spaced numbers. */
static inline uint64_t
hash_mix(uint64_t number)
{
	number *= HASH_MULTIPLIER;
	return number ^ number >> 32;
}

/* Into the second-level cache. The address need not be valid. */
static inline void
prefetch_bytes(const uint8_t *start, size_t bytes)
{
	for (size_t at = 0; at < bytes; at += 64) {
		__builtin_prefetch(start + at, 0, 2);
	}
}

/* The body may remove the item, and only that. */
#define LIST_FOREACH_SAFE(item, head, field, next)                                                 \
	for ((item) = LIST_FIRST(head); (item) != NULL && ((next) = LIST_NEXT(item, field), true); \
	     (item) = (next))
