/* SPDX-License-Identifier: Apache-2.0 */
/* Runs a file's CUnit tests: end the file with RUN_TESTS(TEST(first), TEST(second)). */
#pragma once

#include <CUnit/Basic.h>
#include <stdio.h>
#include <stdlib.h>

/* clang-format off */
#define TEST(function) {#function, function}
/* clang-format on */

/* For set-up that the tests cannot do without. Prints the caller's `struct error error`. */
#define require(condition) exit_unless(condition, #condition, error.text)

#define RUN_TESTS(...)                                                                             \
	int main(void)                                                                             \
	{                                                                                          \
		CU_TestInfo tests[] = {__VA_ARGS__, CU_TEST_INFO_NULL};                            \
		return run_tests(__FILE__, tests);                                                 \
	}

static inline void
exit_unless(int holds, const char *condition, const char *reason)
{
	if (!holds) {
		fprintf(stderr, "%s failed: %s\n", condition, reason);
		exit(1);
	}
}

static inline int
run_tests(const char *name, CU_TestInfo *tests)
{
	CU_SuiteInfo suites[] = {{.pName = name, .pTests = tests}, CU_SUITE_INFO_NULL};
	unsigned failed;

	if (CU_initialize_registry() != CUE_SUCCESS || CU_register_suites(suites) != CUE_SUCCESS) {
		fprintf(stderr, "%s: %s\n", name, CU_get_error_msg());
		return 1;
	}
	CU_basic_set_mode(CU_BRM_SILENT);
	CU_basic_run_tests();
	CU_basic_show_failures(CU_get_failure_list());
	failed = CU_get_number_of_tests_failed();
	printf("%s%s\n%u passed, %u failed\n", failed > 0 ? "\n" : "", name,
	       CU_get_number_of_tests_run() - failed, failed);
	CU_cleanup_registry();
	return failed > 0;
}
