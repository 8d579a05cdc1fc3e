/* SPDX-License-Identifier: Apache-2.0 */
/* Packed values from the network: any bytes unpack safely, and what they give packs and returns. */
#include "fuzz.h"
#include "reduce/pack.h"
#include "reduce/reduce.h"

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	static const char *const sets[] = {"portable", "avx2", "avx512"};
	static const enum dtype dtypes[] = {DTYPE_F32, DTYPE_BF16, DTYPE_F16};
	struct input input = {data, bytes};
	enum dtype dtype = dtypes[take_below(&input, ARRAY_SIZE(dtypes))];
	size_t count = 1 + take_below(&input, 256), value_bytes = count * dtype_bytes(dtype);
	uint8_t *values = calloc(1, value_bytes), *again = malloc(value_bytes), *packed;

	reduce_select(sets[take_below(&input, ARRAY_SIZE(sets))]);
	packed = memcpy(calloc(1, input.bytes + PACK_SLACK_BYTES), input.data, input.bytes);
	unpack_values(dtype, packed, input.bytes, values, count);
	free(packed);
	packed = calloc(1, 2 * value_bytes + 16 + PACK_SLACK_BYTES);
	bytes = pack_values(dtype, values, count, packed, 2 * value_bytes + 16);
	REQUIRE(unpack_values(dtype, packed, bytes, again, count));
	REQUIRE(memcmp(values, again, value_bytes) == 0);
	free(packed);
	free(again);
	free(values);
	return 0;
}
