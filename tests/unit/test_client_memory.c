/* SPDX-License-Identifier: Apache-2.0 */
#include "harness.h"
#include "libsmlclient/extents.h"
#include "libsmlclient/failure.h"
#include "libsmlclient/headroom.h"
#include "random.h"

#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#define RANGE_BYTES 4096
#define RANGE_START 64
#define HOLDERS 200

static char g_root[PATH_MAX];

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
put(const char *name, const char *text)
{
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", g_root, name);
	for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdir(path, 0700);
		*slash = '/';
	}
	file = fopen(path, "w");
	CU_ASSERT(file != NULL && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int
remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return remove(path);
}

static void
test_headroom_is_the_least_of_machine_and_cgroups(void)
{
	snprintf(g_root, sizeof(g_root), "/tmp/sml-headroom-XXXXXX");
	CU_ASSERT_PTR_NOT_NULL_FATAL(mkdtemp(g_root));
	CU_ASSERT_EQUAL(memory_headroom(g_root), UINT64_MAX);
	put("proc/meminfo", "MemTotal:  900 kB\nMemAvailable:     100 kB\n");
	put("proc/self/cgroup", "4:memory:/old\n0::/pod/task\n");
	put("sys/fs/cgroup/pod/task/memory.max", "max\n");
	CU_ASSERT_EQUAL(memory_headroom(g_root), 102400);

	put("sys/fs/cgroup/pod/memory.max", "9000\n");
	put("sys/fs/cgroup/pod/memory.current", "8000\n");
	put("sys/fs/cgroup/pod/memory.stat", "anon 7000\ninactive_file 300\nactive_file 20\n");
	CU_ASSERT_EQUAL(memory_headroom(g_root), 1320);

	put("sys/fs/cgroup/memory/memory.limit_in_bytes", "500\n");
	put("sys/fs/cgroup/memory/memory.usage_in_bytes", "600\n");
	CU_ASSERT_EQUAL(memory_headroom(g_root), 0);
	nftw(g_root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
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
