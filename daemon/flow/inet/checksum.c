/* SPDX-License-Identifier: Apache-2.0 */
#include "flow/inet/checksum.h"

#include <endian.h>
#include <string.h>

typedef uint64_t word_quads __attribute__((vector_size(32)));

/* rte_raw_cksum() adds one word at a time. Pairs of words add up to the same once folded. */
#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static uint64_t
add_vectors(const uint8_t *data, uint32_t steps)
{
	word_quads sums = {0}, words;

	for (; steps > 0; steps--, data += sizeof(words)) {
		memcpy(&words, data, sizeof(words));
		sums += (words >> 32) + (words & UINT32_MAX);
	}
	return sums[0] + sums[1] + sums[2] + sums[3];
}

uint64_t
checksum_add(const uint8_t *data, uint32_t bytes)
{
	uint32_t done = bytes - bytes % sizeof(word_quads);
	uint64_t sum = done > 0 ? add_vectors(data, done / sizeof(word_quads)) : 0;
	uint16_t word;

	for (; done + 1 < bytes; done += sizeof(word), sum += word)
		memcpy(&word, data + done, sizeof(word));
	return sum + (done < bytes ? htole16(data[done]) : 0);
}
