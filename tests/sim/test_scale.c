/* SPDX-License-Identifier: Apache-2.0 */
/* What a join and an all-reduce cost each daemon of a large group. An argument gives the hosts. */
#include "cost.h"
#include "script.h"

#include <stdlib.h>

static uint32_t g_hosts = 96;

static void
the_cost_grows_only_with_the_number_of_hosts(void)
{
	struct cluster *cluster = script_cluster(g_hosts, 0, 1);
	struct job *job = script_job(cluster, "job", g_hosts);
	struct cost cost;

	workload_repeat(&job->workload, job->layout, ALLREDUCE, 0, 2, &cluster->random);
	job->workload.lingers = true;
	cost = cost_of_join(job);
	cost_add_first_op(&cost, job);
	cost_print(&cost, job);
	job_complete(job);
	CU_ASSERT(cost.connections <= 2 * g_hosts);
	CU_ASSERT(cost.kib <= 1280 + 10 * g_hosts);
	CU_ASSERT(cost.join_packets <= 6 * (uint64_t)g_hosts);
	CU_ASSERT(cost.op_packets <= 300 + 2 * (uint64_t)g_hosts);
	script_close(cluster);
}

int
main(int argc, char **argv)
{
	CU_TestInfo tests[] = {TEST(the_cost_grows_only_with_the_number_of_hosts),
			       CU_TEST_INFO_NULL};

	if (argc > 1) {
		g_hosts = (uint32_t)CLAMP(strtoul(argv[1], NULL, 10), 2, GROUP_MAX_HOSTS);
	}
	return run_tests(__FILE__, tests);
}
