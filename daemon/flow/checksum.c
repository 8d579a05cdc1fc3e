/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/checksum.h"

#include <string.h>

#ifdef __x86_64__
#define FOR_EACH_CPU __attribute__((target_clones("avx2", "default")))
#else
#define FOR_EACH_CPU
#endif

typedef uint32_t word_pairs __attribute__((vector_size(32)));

/*
 * A 32-bit element holds two words. Its total may wrap: with the upper words' exact total beside
 * it, the lower words' follows by subtraction, which saves masking them in the loop.
 */
FOR_EACH_CPU static uint64_t
add_vectors(const uint8_t *data, uint32_t steps)
{
	word_pairs both = {0};
	word_pairs upper = {0};
	uint64_t sum = 0;

	for (uint32_t step = 0; step < steps; step++, data += 2 * sizeof(word_pairs)) {
		word_pairs first;
		word_pairs second;

		memcpy(&first, data, sizeof(first));
		memcpy(&second, data + sizeof(first), sizeof(second));
		both += first + second;
		upper += (first >> 16) + (second >> 16);
	}
	both += upper - (upper << 16);
	for (size_t i = 0; i < sizeof(word_pairs) / sizeof(uint32_t); i++)
		sum += both[i];
	return sum;
}

uint64_t
checksum_add(const uint8_t *data, uint32_t bytes)
{
	uint32_t steps = bytes / (2 * sizeof(word_pairs));
	uint32_t done = steps * (uint32_t)(2 * sizeof(word_pairs));
	uint64_t sum = steps > 0 ? add_vectors(data, steps) : 0;
	uint8_t rest[sizeof(uint32_t)] = {0};
	uint32_t pair;

	for (; done + sizeof(pair) <= bytes; done += sizeof(pair)) {
		memcpy(&pair, data + done, sizeof(pair));
		sum += pair;
	}
	for (uint32_t i = 0; done + i < bytes; i++)
		rest[i] = data[done + i];
	memcpy(&pair, rest, sizeof(pair));
	return sum + pair;
}
