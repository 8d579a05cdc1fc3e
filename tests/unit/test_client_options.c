/* SPDX-License-Identifier: Apache-2.0 */
#include "harness.h"
#include "libsmlclient/launcher.h"
#include "libsmlclient/options.h"

#include <errno.h>
#include <stdlib.h>

#define TOKEN_VARIABLE "SML_TOKEN=sml1/10.1.2.3:7730/0123456789abcdef0123456789abcdef"
#define READ(opts, ...) read_with(opts, (char *[]){__VA_ARGS__, NULL})

static struct options g_options;

/* The join is taken to fail, so the count of joins stays as it is. */
static int
read_with(const struct sml_group_opts *opts, char **variables)
{
	int rc;

	clearenv();
	for (; *variables != NULL; variables++) {
		putenv(*variables);
	}
	rc = options_read(&g_options, opts);
	options_return_number(&g_options);
	return rc;
}

static void
expect_place(uint32_t rank, uint32_t size, const char *name, const char *host)
{
	CU_ASSERT_EQUAL(g_options.join.rank, rank);
	CU_ASSERT_EQUAL(g_options.join.size, size);
	CU_ASSERT_STRING_EQUAL(g_options.join.name, name);
	CU_ASSERT_STRING_EQUAL(g_options.host, host);
}

static void
test_torchrun_inside_slurm_wins(void)
{
	CU_ASSERT_EQUAL(READ(NULL, "SLURM_PROCID=1", "SLURM_NTASKS=2", "SLURM_STEP_ID=4",
			     "SLURM_STEP_NODELIST=n[1-2]", "RANK=9", "WORLD_SIZE=16",
			     "MASTER_ADDR=head", "MASTER_PORT=29500", "TORCHELASTIC_RUN_ID=run",
			     "TORCHELASTIC_RESTART_COUNT=2"),
			0);
	expect_place(9, 16, "job-29500-run-2#0", "head");
	CU_ASSERT_EQUAL(g_options.port, 0);
	CU_ASSERT_EQUAL(g_options.join.timeout_ms, 1800000);
	CU_ASSERT_EQUAL(g_options.join.aggregators, IPC_OFFLOAD_TRY);
	CU_ASSERT_EQUAL(g_options.join.switchml, IPC_OFFLOAD_OFF);
	CU_ASSERT_EQUAL(g_options.wire, WIRE_NATIVE);
}

static void
test_other_launchers(void)
{
	CU_ASSERT_EQUAL(READ(NULL, "SLURM_PROCID=1", "SLURM_NTASKS=8", "SLURM_STEP_NUM_TASKS=2",
			     "SLURM_JOB_ID=77", "SLURM_STEP_ID=4", "SLURM_STEP_NODELIST=n[08-09]",
			     "SLURM_JOB_NODELIST=n[01-09]"),
			0);
	expect_place(1, 2, "job-77-4#0", "n08");
	CU_ASSERT_EQUAL(READ(NULL, "OMPI_COMM_WORLD_RANK=2", "OMPI_COMM_WORLD_SIZE=3",
			     "PMIX_NAMESPACE=55", "RANK=0"),
			0);
	expect_place(2, 3, "job-55#0", "");
	CU_ASSERT_EQUAL(READ(NULL, "PMI_RANK=0", "PMI_SIZE=4", "SML_RANK=3", "SML_GROUP=é \"x\"",
			     "SML_RENDEZVOUS=meet:99", "MASTER_ADDR=head"),
			0);
	expect_place(3, 4, "é \"x\"", "meet");
	CU_ASSERT_EQUAL(g_options.port, 99);
}

static void
test_options_override_the_environment(void)
{
	struct sml_group_opts opts = {.name = "mine",
				      .rank = 1,
				      .size = 2,
				      .rendezvous = "127.0.0.9:5",
				      .timeout_ms = -1,
				      .wire = SML_WIRE_EXACT};

	CU_ASSERT_EQUAL(READ(&opts, "SML_RANK=bad", "SML_GROUP=other", TOKEN_VARIABLE,
			     "SML_WIRE=bf16", "SML_TIMEOUT_MS=5", "SML_SWITCHML=require"),
			0);
	expect_place(1, 2, "mine", "127.0.0.9");
	CU_ASSERT_EQUAL(options_resolve(&g_options), 0);
	CU_ASSERT_STRING_EQUAL(g_options.join.rendezvous, "127.0.0.9:5");
	CU_ASSERT_STRING_EQUAL(g_options.join.secret, "");
	CU_ASSERT_EQUAL(g_options.join.timeout_ms, -1);
	CU_ASSERT_EQUAL(g_options.join.switchml, IPC_OFFLOAD_REQUIRE);
	CU_ASSERT_EQUAL(g_options.wire, WIRE_NATIVE);
}

static void
test_a_token_replaces_rendezvous_and_name(void)
{
	CU_ASSERT_EQUAL(READ(NULL, "RANK=0", "WORLD_SIZE=2", "MASTER_PORT=1", "SML_RENDEZVOUS=x",
			     TOKEN_VARIABLE, "SML_WIRE=bf16"),
			0);
	expect_place(0, 2, "token", "");
	CU_ASSERT_STRING_EQUAL(g_options.join.rendezvous, "10.1.2.3:7730");
	CU_ASSERT_STRING_EQUAL(g_options.join.secret, "0123456789abcdef0123456789abcdef");
	CU_ASSERT_EQUAL(g_options.wire, WIRE_BF16);
}

static void
test_only_successful_joins_are_counted(void)
{
	struct options first;

	CU_ASSERT_EQUAL(READ(NULL, "RANK=0", "WORLD_SIZE=1"), 0);
	CU_ASSERT_EQUAL(options_read(&first, NULL), 0);
	CU_ASSERT_STRING_EQUAL(first.join.name, "job#0");
	CU_ASSERT_EQUAL(READ(NULL, "RANK=0", "WORLD_SIZE=1"), 0);
	CU_ASSERT_STRING_EQUAL(g_options.join.name, "job#1");
	options_return_number(&first);
}

static void
test_long_job_ids_stay_distinct(void)
{
	char variable[400] = "TORCHELASTIC_RUN_ID=";
	struct options first;

	memset(variable + strlen(variable), 'x', 300);
	CU_ASSERT_EQUAL(READ(NULL, "RANK=0", "WORLD_SIZE=1", variable), 0);
	first = g_options;
	variable[strlen(variable) - 1] = 'y';
	CU_ASSERT_EQUAL(READ(NULL, "RANK=0", "WORLD_SIZE=1", variable), 0);
	CU_ASSERT_STRING_NOT_EQUAL(first.join.name, g_options.join.name);
}

static void
test_a_bad_variable_is_named(void)
{
	static char *const bad[] = {"RANK=2",
				    "RANK=-1",
				    "RANK=1x",
				    "RANK=18446744073709551617",
				    "WORLD_SIZE=0",
				    "WORLD_SIZE=8193",
				    "WORLD_SIZE=",
				    "SML_TIMEOUT_MS=0",
				    "SML_TIMEOUT_MS=5s",
				    "SML_TIMEOUT_MS=2147483648",
				    "SML_WIRE=fp8",
				    "SML_AGGREGATORS=1",
				    "SML_SWITCHML=on",
				    "SML_RENDEZVOUS=a:0",
				    "SML_RENDEZVOUS=a:65536",
				    "SML_RENDEZVOUS=:1",
				    "SML_RENDEZVOUS=tcp://a",
				    "MASTER_ADDR=fe80::1%eth0",
				    "SML_RENDEZVOUS=[::1",
				    "SML_RENDEZVOUS=[::1]x",
				    "SML_TOKEN=sml1/",
				    "SML_TOKEN=sml1/1/2",
				    "SLURM_STEP_NODELIST=n[1"};

	for (size_t i = 0; i < sizeof(bad) / sizeof(bad[0]); i++) {
		CU_ASSERT_EQUAL(READ(NULL, "RANK=0", "WORLD_SIZE=2", bad[i]), -EINVAL);
		CU_ASSERT_PTR_NOT_NULL(memmem(sml_last_error(), strlen(sml_last_error()), bad[i],
					      strcspn(bad[i], "=")));
	}
	CU_ASSERT_EQUAL(READ(NULL, "HOME=/"), -EINVAL);
	CU_ASSERT_PTR_NOT_NULL(strstr(sml_last_error(), "SML_RANK and SML_SIZE"));
}

static void
test_a_newer_struct_is_accepted_until_it_uses_a_new_field(void)
{
	struct {
		struct sml_group_opts opts;
		long added;
	} newer = {.opts = {.struct_size = sizeof(newer), .size = 1}};

	CU_ASSERT_EQUAL(READ(&newer.opts, "HOME=/"), 0);
	newer.added = 1;
	CU_ASSERT_EQUAL(READ(&newer.opts, "HOME=/"), -EINVAL);
	newer.opts.struct_size = 8;
	CU_ASSERT_EQUAL(READ(&newer.opts, "HOME=/"), -EINVAL);
}

static void
test_slurm_node_lists(void)
{
	static const char *const cases[][2] = {{"solo", "solo"},
					       {"a,b", "a"},
					       {"gpu[007-009,12],login", "gpu007"},
					       {"gpu[3,5]", "gpu3"},
					       {"r[1-2]n[04-08]-ib,x[1-2]", "r1n04-ib"},
					       {"a[", NULL},
					       {"a[]", NULL},
					       {"a]", NULL},
					       {"a[x]", NULL},
					       {",a", NULL},
					       {"much-too-long-for-it", NULL}};

	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		char host[16];
		int rc = slurm_first_host(cases[i][0], host, sizeof(host));

		CU_ASSERT(cases[i][1] != NULL ? rc == 0 && strcmp(host, cases[i][1]) == 0
					      : rc == -EINVAL);
	}
}

RUN_TESTS(TEST(test_torchrun_inside_slurm_wins), TEST(test_other_launchers),
	  TEST(test_options_override_the_environment),
	  TEST(test_a_token_replaces_rendezvous_and_name),
	  TEST(test_only_successful_joins_are_counted), TEST(test_long_job_ids_stay_distinct),
	  TEST(test_a_bad_variable_is_named),
	  TEST(test_a_newer_struct_is_accepted_until_it_uses_a_new_field),
	  TEST(test_slurm_node_lists))
