/* SPDX-License-Identifier: Apache-2.0 */
/* Times the packing kernels on one core, on a file of values, a block at a time as a lane does. */
#include "reduce/pack.h"
#include "ipc/clock.h"
#include "reduce/reduce.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_BYTES (512 * KIB) /* stays in the cache, as a block does between two kernels */
#define ROUNDS 200
#define MAX_BLOCKS (MOST_BYTES / 256)

static uint8_t g_values[MOST_BYTES], g_unpacked[MOST_BYTES];
static uint8_t g_packed[2 * MOST_BYTES + PACK_SLACK_BYTES];
static size_t g_starts[MAX_BLOCKS + 1];

/* Blocks from all over the file. Returns how many. */
static size_t
sample(FILE *file, size_t block_bytes)
{
	size_t blocks = MOST_BYTES / block_bytes, in_file;

	fseek(file, 0, SEEK_END);
	in_file = (size_t)ftell(file) / block_bytes;
	for (size_t i = 0; i < blocks; i++) {
		fseek(file, (long)(i * in_file / blocks * block_bytes), SEEK_SET);
		if (fread(g_values + i * block_bytes, block_bytes, 1, file) != 1) {
			return 0;
		}
	}
	return blocks;
}

int
main(int argc, char **argv)
{
	FILE *file = argc == 4 ? fopen(argv[1], "rb") : NULL;
	size_t block_bytes = file != NULL ? strtoul(argv[3], NULL, 10) / 64 * 64 : 0;
	size_t blocks = block_bytes >= 256 ? sample(file, block_bytes) : 0, count;
	uint64_t pack_ns = NEVER, unpack_ns = NEVER;
	const char *kernels = reduce_init();
	enum dtype dtype;

	if (file == NULL || fclose(file) != 0 || blocks == 0) {
		fputs("Usage: pack FILE f32|bf16 BLOCK_BYTES\n", stderr);
		return 2;
	}
	dtype = strcmp(argv[2], "f32") == 0 ? DTYPE_F32 : DTYPE_BF16;
	count = block_bytes / dtype_bytes(dtype);
	for (uint32_t round = 0; round < ROUNDS; round++) {
		uint64_t start_ns = clock_now_ns(), middle_ns, end_ns;

		for (size_t i = 0; i < blocks; i++) {
			g_starts[i + 1] =
				g_starts[i] + pack_values(dtype, g_values + i * block_bytes, count,
							  g_packed + g_starts[i], 2 * block_bytes);
		}
		middle_ns = clock_now_ns();
		for (size_t i = 0; i < blocks; i++) {
			unpack_values(dtype, g_packed + g_starts[i], g_starts[i + 1] - g_starts[i],
				      g_unpacked + i * block_bytes, count);
		}
		end_ns = clock_now_ns();
		pack_ns = middle_ns - start_ns < pack_ns ? middle_ns - start_ns : pack_ns;
		unpack_ns = end_ns - middle_ns < unpack_ns ? end_ns - middle_ns : unpack_ns;
	}
	if (memcmp(g_values, g_unpacked, blocks * block_bytes) != 0) {
		fputs("pack: the values came back changed\n", stderr);
		return 1;
	}
	printf("{\"kernels\": \"%s\", \"ratio\": %.4f, \"pack_gb_per_s\": %.2f, "
	       "\"unpack_gb_per_s\": %.2f}\n",
	       kernels, (double)g_starts[blocks] / (double)(blocks * block_bytes),
	       (double)(blocks * block_bytes) / (double)pack_ns,
	       (double)(blocks * block_bytes) / (double)unpack_ns);
	return 0;
}
