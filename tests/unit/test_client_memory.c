/* SPDX-License-Identifier: Apache-2.0 */
#include "harness.h"
#include "libsmlclient/extents.h"
#include "libsmlclient/failure.h"
#include "libsmlclient/headroom.h"
#include "random.h"
#include "scratch.h"

#define RANGE_BYTES 4096
#define RANGE_START 64
#define HOLDERS 200

/* The reference: a scan of one flag per byte. Returns -1 if nothing fits. */
static int64_t
lowest_fit(const bool *used, uint64_t bytes, uint64_t alignment)
{
	for (uint64_t at = 0; at + bytes <= RANGE_BYTES; at += alignment) {
		if (memchr(used + at, true, bytes) == NULL) {
			return (int64_t)(RANGE_START + at);
		}
	}
	return -1;
}

static void
test_extents_take_the_lowest_fit_and_merge_again(void)
{
	struct extent held[HOLDERS] = {0};
	bool used[RANGE_BYTES] = {0};
	struct extents extents;
	uint64_t seed = 1;
	unsigned refusals = 0;

	CU_ASSERT_EQUAL(extents_init(&extents, (struct extent){RANGE_START, RANGE_BYTES}), 0);
	for (int turn = 0; turn < 20000; turn++) {
		struct extent *extent = &held[random_below(&seed, HOLDERS)];
		uint64_t bytes = random_between(&seed, 1, 90),
			 alignment = RANDOM_PICK(&seed, 1, 8, 64);

		if (extent->bytes > 0) {
			memset(used + extent->offset - RANGE_START, false, extent->bytes);
			extents_give(&extents, *extent);
			extent->bytes = 0;
		} else if (extents_take(&extents, bytes, alignment, extent) == 0) {
			CU_ASSERT_EQUAL(extent->offset, lowest_fit(used, bytes, alignment));
			memset(used + extent->offset - RANGE_START, true, bytes);
		} else {
			CU_ASSERT_EQUAL(lowest_fit(used, bytes, alignment), -1);
			refusals++;
		}
		CU_ASSERT(extents.count <= extents.capacity);
	}
	for (int i = 0; i < HOLDERS; i++) {
		if (held[i].bytes > 0) {
			extents_give(&extents, held[i]);
		}
	}
	CU_ASSERT(refusals > 0);
	CU_ASSERT(extents.count == 1 && extents.free[0].bytes == RANGE_BYTES);
	extents_destroy(&extents);
}

static void
test_headroom_is_the_least_of_machine_and_cgroups(void)
{
	const char *root = scratch_enter();

	CU_ASSERT_EQUAL(memory_headroom(root), UINT64_MAX);
	scratch_write("proc/meminfo", "MemTotal:  900 kB\nMemAvailable:     100 kB\n");
	scratch_write("proc/self/cgroup", "4:memory:/old\n0::/pod/task\n");
	scratch_write("sys/fs/cgroup/pod/task/memory.max", "max\n");
	CU_ASSERT_EQUAL(memory_headroom(root), 102400);

	scratch_write("sys/fs/cgroup/pod/memory.max", "9000\n");
	scratch_write("sys/fs/cgroup/pod/memory.current", "8000\n");
	scratch_write("sys/fs/cgroup/pod/memory.stat",
		      "anon 7000\ninactive_file 300\nactive_file 20\n");
	CU_ASSERT_EQUAL(memory_headroom(root), 1320);

	scratch_write("sys/fs/cgroup/memory/memory.limit_in_bytes", "500\n");
	scratch_write("sys/fs/cgroup/memory/memory.usage_in_bytes", "600\n");
	CU_ASSERT_EQUAL(memory_headroom(root), 0);
	scratch_leave();
}

static void
test_text_is_cut_between_characters(void)
{
	char text[5];

	copy_text(text, sizeof(text), "ab€");
	CU_ASSERT_STRING_EQUAL(text, "ab");
	copy_text(text, sizeof(text), "a€b");
	CU_ASSERT_STRING_EQUAL(text, "a€");
}

RUN_TESTS(TEST(test_extents_take_the_lowest_fit_and_merge_again),
	  TEST(test_headroom_is_the_least_of_machine_and_cgroups),
	  TEST(test_text_is_cut_between_characters))
