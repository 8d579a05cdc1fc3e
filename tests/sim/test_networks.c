/* SPDX-License-Identifier: Apache-2.0 */
/* Short queues, many groups and failing paths. With arguments, measures one incast instead. */
#include "speed.h"

#include <stdlib.h>

#define INCAST_QUEUE_BYTES 30000
#define FAR_NS (20 * NS_PER_MS)

static uint32_t g_timed_ops = 2;

static struct job *
job_on_every_node(struct cluster *cluster, const char *name, uint32_t ops)
{
	struct job *job = script_job(cluster, name, cluster->node_count);

	workload_repeat(&job->workload, job->layout, ALLREDUCE, 0, ops, &cluster->random);
	return job;
}

static double
percent_of_ideal(struct cluster *cluster, uint64_t bytes)
{
	return speed_percent_of_ideal(
		cluster, (struct timed_call){COLLECTIVE_ALLREDUCE, 1, bytes, g_timed_ops});
}

static struct cluster *
open_undisturbed(uint32_t hosts, uint32_t mbps, uint32_t mtu)
{
	struct cluster *cluster = speed_open_cluster(hosts, mbps, mtu);

	cluster_start(cluster);
	return cluster;
}

static double
incast(uint32_t hosts, uint32_t mbps, uint32_t mtu, uint32_t mib)
{
	struct cluster *cluster = open_undisturbed(hosts, mbps, mtu);
	double percent;

	cluster->conditions.queue_packets = INCAST_QUEUE_BYTES / mtu;
	percent = percent_of_ideal(cluster, mib * MIB);
	printf("{\"hosts\": %u, \"mbps\": %u, \"mtu\": %u, \"mib\": %u, \"percent_of_ideal\": "
	       "%.1f, "
	       "\"dropped_percent\": %.1f}\n",
	       hosts, mbps, mtu, mib, percent,
	       100 * (double)cluster->dropped / (double)cluster->packets);
	script_close(cluster);
	return percent;
}

static void
sixteen_hosts_get_through_short_queues(void)
{
	CU_ASSERT(incast(16, 1000, 1500, 4) >= 96);
}

/* Hosts that go round their peers in step reach about 50%. */
static void
eighty_hosts_do_not_send_to_the_same_few(void)
{
	CU_ASSERT(incast(80, 10000, 1500, 1) >= 70);
}

/* Paths that each keep their own pace reach 82 to 92%. */
static void
every_collective_fills_slow_links_with_long_queues(void)
{
	static const struct {
		uint32_t hosts, stated_mbps, latency_ms;
		struct timed_call timed;
	} cases[] = {
		{4, 0, 0, {COLLECTIVE_ALLREDUCE, 1, 4 * MIB, 2}},
		{8, 10000, 5, {COLLECTIVE_ALLREDUCE, 1, 4 * MIB, 2}},
		{8, 0, 0, {COLLECTIVE_ALLGATHER, 1, 4 * MIB, 2}},
		{4, 0, 0, {COLLECTIVE_REDUCE_SCATTER, 4, 4 * MIB, 2}},
		{6, 0, 0, {COLLECTIVE_ALLTOALL, 3, MIB, 2}},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct cluster *cluster = speed_open_cluster(cases[i].hosts, 100, 1500);
		double percent;

		cluster->conditions.stated_mbps = cases[i].stated_mbps;
		cluster->conditions.latency_ns += cases[i].latency_ms * NS_PER_MS;
		cluster_start(cluster);
		percent = speed_percent_of_ideal(cluster, cases[i].timed);
		printf("%s on %u hosts: %.1f%% of their links' speed\n",
		       collective_name(cases[i].timed.collective), cases[i].hosts, percent);
		CU_ASSERT(percent >= 94);
		cluster_close(cluster);
	}
}

static void
idle_groups_cost_nothing(void)
{
	struct cluster *cluster = open_undisturbed(4, 10000, 9000);
	double alone = percent_of_ideal(cluster, 2 * MIB);
	struct job *jobs[200];
	uint64_t packets;
	char name[16];

	for (uint32_t i = 0; i < ARRAY_SIZE(jobs); i++) {
		snprintf(name, sizeof(name), "layer%u", i);
		jobs[i] = job_on_every_node(cluster, name, 2);
		jobs[i]->workload.lingers = true;
		job_complete(jobs[i]);
	}
	CU_ASSERT(percent_of_ideal(cluster, 2 * MIB) >= 0.95 * alone);
	cluster_run_for(cluster, 3 * NS_PER_S);
	packets = cluster->packets;
	cluster_run_for(cluster, 3 * NS_PER_S);
	CU_ASSERT(cluster->packets == packets);
	for (struct node *node = cluster->nodes; node < cluster->nodes + cluster->node_count;
	     node++) {
		const struct core *core = node->daemon->cores;

		CU_ASSERT(core->queues[0].held == 0 && core->worker.rails[0].commons.lent == 0);
		CU_ASSERT(core->worker.parked_count + core->worker.awake_count == ARRAY_SIZE(jobs));
		CU_ASSERT(core->worker.awake_count <= 4);
		CU_ASSERT(node->daemon->control.self.is_quiet);
	}
	cluster_close(cluster);
}

/* Each group's packets wait for its late rank, and together they are many times the pool. */
static void
stalled_groups_do_not_stop_another(void)
{
	struct cluster *cluster = cluster_open(3, 1);
	struct job *jobs[40];
	char name[16];

	for (uint32_t i = 0; i < cluster->node_count; i++) {
		cluster->nodes[i].buffers = 64;
	}
	cluster_start(cluster);
	for (uint32_t i = 0; i < ARRAY_SIZE(jobs); i++) {
		snprintf(name, sizeof(name), "layer%u", i);
		jobs[i] = job_on_every_node(cluster, name, 3);
		script_stall(jobs[i], i % 3);
	}
	job_complete(job_on_every_node(cluster, "other", 3));
	for (uint32_t i = ARRAY_SIZE(jobs); i-- > 0;) {
		script_release(jobs[i]);
		job_complete(jobs[i]);
	}
	cluster_close(cluster);
}

static void
a_path_starts_to_drop_large_frames(void)
{
	for (uint32_t round = 0; round < 4; round++) {
		struct cluster *cluster = script_cluster(3, 0, round + 1);
		struct job *job = job_on_every_node(cluster, "job", 3);

		script_stall(job, 0);
		cluster->conditions.latency_ns = round < 2 ? 5000 : 50 * NS_PER_MS;
		cluster_cut(cluster, (struct cut){1, 2, TRAFFIC_DATA, .above_bytes = 1000});
		if (round % 2 == 1) {
			cluster_cut(cluster, (struct cut){2, 1, TRAFFIC_DATA, .above_bytes = 1000});
		}
		job->workload.misconduct = MISCONDUCT_NONE;
		script_release(job);
		script_expect_errors(job, PEER_TIMEOUT_NS, -EHOSTUNREACH,
				     round < 2 ? WORDS("node1", "node2", "an MTU of 1028 passed")
					       : WORDS("node1", "node2", "drops large frames"));
		script_finish(job);
	}
}

static void
data_flows_again_soon_after_an_outage(void)
{
	struct cluster *cluster = open_undisturbed(3, 10000, 1500);
	struct job *job = job_on_every_node(cluster, "job", 20);
	uint64_t healed_ns;

	job_start(job);
	job_run_to(job, 10);
	cluster_cut(cluster, (struct cut){ANY_NODE, ANY_NODE, .traffic = TRAFFIC_DATA});
	cluster_run_for(cluster, PEER_TIMEOUT_NS * 8 / 10);
	cluster->cut_count = 0;
	healed_ns = cluster_now_ns(cluster);
	job_complete(job);
	CU_ASSERT(job->ranks[0].settled_ns - healed_ns < 200 * NS_PER_MS);
	cluster_close(cluster);
}

/* Daemons hear of the group at different times, so the early ones probe in vain. */
static void
probes_back_off(void)
{
	struct cluster *cluster = cluster_open(32, 1);
	struct job *job;

	cluster->conditions.message_jitter_ns = 500 * NS_PER_MS;
	cluster_start(cluster);
	job = job_on_every_node(cluster, "job", 1);
	job_start(job);
	job_run_to(job, 0);
	CU_ASSERT(cluster->packets <= 6 * 32 * 31);
	job_complete(job);
	cluster_close(cluster);
}

static struct job *
one_alltoallv(uint32_t features)
{
	struct cluster *cluster = cluster_open(3, 1);
	struct job *job = script_job(cluster, "job", cluster->node_count);

	cluster->nodes[0].info.features = features;
	cluster->conditions.latency_ns = FAR_NS;
	cluster_start(cluster);
	workload_repeat(&job->workload, job->layout,
			(struct call){16, .collective = COLLECTIVE_ALLTOALLV}, 0, 1,
			&cluster->random);
	return job;
}

static void
an_alltoallv_takes_one_hop_with_balances(void)
{
	for (uint32_t hops = 1; hops <= 2; hops++) {
		struct job *job =
			one_alltoallv(PROTOCOL_FEATURES & ~(hops == 1 ? 0 : FEATURE_BALANCES));
		uint64_t start_ns;

		job_start(job);
		job_run_to(job, 0);
		start_ns = cluster_now_ns(job->cluster);
		job_complete(job);
		CU_ASSERT((job->ranks[2].settled_ns - start_ns + FAR_NS / 2) / FAR_NS == hops);
		cluster_close(job->cluster);
	}
}

/* Rank 2 has all its own data a hop before it can hear of the failure. */
static void
counts_that_differ_fail_a_bystander_too(void)
{
	struct job *job = one_alltoallv(PROTOCOL_FEATURES);
	struct op variant = job->workload.ops[0];
	uint32_t pair_bytes[3 * 3];

	variant.pair_bytes = memcpy(pair_bytes, variant.pair_bytes, sizeof(pair_bytes));
	pair_bytes[1] = pair_bytes[1] == 0 ? sizeof(float) : 0;
	job->workload.ops[0].variant = &variant;
	job->workload.misconduct = MISCONDUCT_DIFFERS;
	job->workload.culprit = 1;
	job->workload.troubled = 0;
	job_start(job);
	job_run_to(job, 0);
	script_expect_errors(job, NS_PER_S, -EPROTO, WORDS("rank 0 on host node0 sends", "rank 1"));
	script_finish(job);
}

int
main(int argc, char **argv)
{
	CU_TestInfo tests[] = {TEST(sixteen_hosts_get_through_short_queues),
			       TEST(eighty_hosts_do_not_send_to_the_same_few),
			       TEST(every_collective_fills_slow_links_with_long_queues),
			       TEST(idle_groups_cost_nothing),
			       TEST(stalled_groups_do_not_stop_another),
			       TEST(a_path_starts_to_drop_large_frames),
			       TEST(data_flows_again_soon_after_an_outage),
			       TEST(probes_back_off),
			       TEST(an_alltoallv_takes_one_hop_with_balances),
			       TEST(counts_that_differ_fail_a_bystander_too),
			       CU_TEST_INFO_NULL};
	uint32_t numbers[4];

	if (argc == 1) {
		return run_tests(__FILE__, tests);
	}
	for (int i = 0; i < 4; i++) {
		numbers[i] = argc == 5 ? (uint32_t)strtoul(argv[i + 1], NULL, 10) : 0;
		if (numbers[i] == 0) {
			fputs("Usage: test_networks [HOSTS MBPS MTU MIB]\n", stderr);
			return 2;
		}
	}
	/* A loss at the very end costs a short operation a tenth of its time. */
	g_timed_ops = CLAMP(512 / numbers[0], 2, 8);
	incast(numbers[0], numbers[1], numbers[2], numbers[3]);
	return 0;
}
