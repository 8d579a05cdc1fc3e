/* SPDX-License-Identifier: Apache-2.0 */
/* Seeded numbers (SplitMix64), the same on every machine. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline uint64_t
random_next(uint64_t *state)
{
	uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);

	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}

static inline uint32_t
random_below(uint64_t *state, uint64_t limit)
{
	return limit == 0 ? 0 : (uint32_t)(random_next(state) % limit);
}

/* Both ends included. */
static inline uint32_t
random_between(uint64_t *state, uint64_t low, uint64_t high)
{
	return (uint32_t)low + random_below(state, high - low + 1);
}

static inline bool
random_chance(uint64_t *state, double percent)
{
	return random_below(state, 1000000) < percent * 10000;
}

#define RANDOM_PICK(state, ...)                                                                    \
	((const uint32_t[]){__VA_ARGS__}[random_below(state, sizeof((uint32_t[]){__VA_ARGS__}) /   \
								     sizeof(uint32_t))])
