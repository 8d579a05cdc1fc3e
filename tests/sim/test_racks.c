/* SPDX-License-Identifier: Apache-2.0 */
/* What crosses the uplinks, and small operations in a tree. With arguments, measures one case. */
#include "cost.h"
#include "script.h"

#include <stdlib.h>

struct site {
	uint32_t racks;
	uint32_t width; /* hosts in each */
	uint32_t mbps;
	uint32_t uplink_mbps;
	uint32_t mtu;
	uint32_t round_trip_ms; /* between racks */
	uint32_t aggregators;	/* in each rack */
	bool sums;
};

/* Of one operation. */
struct load {
	double uplink; /* the most rows over one uplink in one direction, without headers */
	double host;   /* likewise, sent by one host */
	double percent_of_bound;
};

static const struct site two_racks = {2, 4, 500, 100, 9000, .sums = true};

static struct cluster *
open_site(struct site site)
{
	uint32_t hosts = site.racks * site.width;
	struct cluster *cluster = cluster_open(hosts + site.racks * site.aggregators, 1);

	cluster->conditions.never_preempted = true;
	cluster->conditions.uplink_latency_ns = site.round_trip_ms * NS_PER_MS / 2;
	cluster->sums_in_racks = site.sums;
	for (struct node *node = cluster->nodes; node < cluster->nodes + cluster->node_count;
	     node++) {
		node_set_rack(node, node->index < hosts ? node->index / site.width
							: node->index % site.racks);
		node->settings.port.speed_mbps = site.mbps * (node->index < hosts ? 1 : site.width);
		node->settings.port.mtu = site.mtu;
		node->settings.port.packing = CHOICE_NO;
	}
	cluster_use_aggregators(cluster, hosts);
	return cluster;
}

/* The time for an all-reduce's packets on the hosts' links or on the uplinks, whichever is more. */
static double
bound_ns(struct site site, double wire_bytes)
{
	double across = 2.0 * (site.racks - 1) / site.racks;
	double within = (2.0 * (site.width - 1) + across) / site.width;

	return wire_bytes * 8000 * MAX(across / site.uplink_mbps, within / site.mbps);
}

static struct load
measure(struct site site, enum collective collective, uint64_t row_bytes)
{
	struct cluster *cluster = open_site(site);
	struct job *job = script_job(cluster, "job", site.racks * site.width);
	uint32_t block = job->layout->block_bytes, ops = 2; /* the second is timed */
	double wire_bytes =
		(double)row_bytes * (block + SML_HEADER_BYTES + FRAME_OVERHEAD_BYTES) / block;
	struct load load = {0};
	uint64_t start_ns, end_ns = 0;
	struct cost cost;

	workload_repeat(&job->workload, job->layout,
			(struct call){row_bytes / sizeof(float), .collective = collective}, 0, ops,
			&cluster->random);
	job->workload.plain = job->workload.lingers = true;
	cluster_start(cluster);
	/* Behind thin uplinks a large join takes seconds, whose heartbeats are slow to simulate. */
	cost = cost_of_join(job);
	cluster->conditions.uplink_mbps = site.uplink_mbps;
	for (struct node *node = cluster->nodes; node < cluster->nodes + job->size; node++) {
		node->nics->bytes_sent = 0;
	}
	cost_add_first_op(&cost, job);
	if (job->size >= TREE_MIN_HOSTS) {
		cost_print(&cost, job);
	}
	start_ns = cluster_now_ns(cluster);
	job_complete(job);
	for (const struct rank *rank = job->ranks; rank < job->ranks + job->size; rank++) {
		const struct rack *rack = rank->node->rack;

		end_ns = MAX(end_ns, rank->settled_ns);
		load.uplink = MAX(load.uplink,
				  (double)MAX(rack->out.bytes, rack->in.bytes) / ops / wire_bytes);
		load.host = MAX(load.host, (double)rank->node->nics->bytes_sent / ops / wire_bytes);
	}
	load.percent_of_bound = 100 * bound_ns(site, wire_bytes) / (double)(end_ns - start_ns);
	printf("%s on %u racks of %u hosts: %.2f rows over an uplink, %.2f from a host, and %.1f%% "
	       "of "
	       "an all-reduce's bound\n",
	       collective_name(collective), site.racks, site.width, load.uplink, load.host,
	       load.percent_of_bound);
	script_close(cluster);
	return load;
}

static void
one_copy_of_a_sum_crosses_each_uplink(void)
{
	struct site site = two_racks;
	struct load load;

	site.round_trip_ms = 20;
	site.uplink_mbps = 50;
	load = measure(site, COLLECTIVE_ALLREDUCE, 4 * MIB);
	CU_ASSERT(load.uplink <= 1.05);
	CU_ASSERT(load.percent_of_bound >= 80);
	CU_ASSERT(measure(two_racks, COLLECTIVE_REDUCE, MIB).uplink <= 1.1);
	CU_ASSERT(measure(two_racks, COLLECTIVE_REDUCE_SCATTER, MIB / 4).uplink <= 4.4);
}

static void
only_sums_need_the_setting(void)
{
	struct site site = {3, 3, 500, 100, .mtu = 9000};

	CU_ASSERT(measure(site, COLLECTIVE_BROADCAST, MIB).uplink <= 1.1);
	CU_ASSERT(measure(site, COLLECTIVE_ALLGATHER, MIB / 4).uplink <= 6.6);
	CU_ASSERT(measure(site, COLLECTIVE_ALLREDUCE, MIB).uplink >= 3.9);
}

static void
a_racks_aggregator_relieves_its_hosts(void)
{
	struct site site = {2, 8, 1000, 4000, 9000, .aggregators = 1, .sums = true};
	struct load load = measure(site, COLLECTIVE_ALLREDUCE, MIB);

	CU_ASSERT(load.uplink <= 1.1);
	CU_ASSERT(load.host <= 1.35);
}

static void
a_large_group_joins_through_a_short_queue(void)
{
	struct cluster *cluster = open_site((struct site){2, 20, 10000, .mtu = 1500});
	struct job *job = script_job(cluster, "job", cluster->node_count);
	uint64_t start_ns = cluster_now_ns(cluster);

	cluster->conditions.uplink_mbps = 1000;
	cluster->conditions.queue_packets = 4;
	workload_repeat(&job->workload, job->layout, ALLREDUCE, 0, 1, &cluster->random);
	cluster_start(cluster);
	job_start(job);
	job_run_to(job, 0);
	CU_ASSERT(cluster_now_ns(cluster) - start_ns < 2 * NS_PER_S);
	cluster->conditions.queue_packets = 256;
	script_finish(job);
}

static void
an_older_daemon_is_refused_with_the_reason(void)
{
	for (uint32_t old = 0; old < 2; old++) {
		struct cluster *cluster = open_site(two_racks);
		struct job *job = script_job(cluster, "job", 8);

		cluster->nodes[old].info.features = 0;
		cluster_start(cluster);
		job_start(job);
		script_expect_errors(job, NS_PER_S, -EOPNOTSUPP, WORDS("SML_RACKS", "0.1.0"));
		cluster->sums_in_racks = false;
		script_finish(job);
	}
}

static void
ranks_must_agree_on_the_setting(void)
{
	struct cluster *cluster = open_site(two_racks);
	struct job *job = SUMS(cluster, "job", 1, 0, 4);

	job->ranks[1].join.features &= ~IPC_JOIN_RACKS;
	cluster_start(cluster);
	job_start(job);
	script_expect_errors(job, NS_PER_S, -EPROTO,
			     WORDS("disagree on SML_RACKS", "0 for rank 1 on host node4"));
	script_finish(job);
}

/* Of a call whose result is checked as always, on links so slow that each packet counts. */
static uint64_t
latency_ns(uint32_t features, struct call call)
{
	struct cluster *cluster = cluster_open(49, 1);
	struct job *job = script_job(cluster, "job", cluster->node_count);
	uint64_t start_ns, took_ns;

	cluster->conditions.never_preempted = true;
	cluster->nodes[0].info.features = features;
	for (uint32_t host = 0; host < cluster->node_count; host++) {
		cluster->nodes[host].settings.port.speed_mbps = 100;
	}
	workload_repeat(&job->workload, job->layout, call, 0, 1, &cluster->random);
	job->workload.plain = true;
	cluster_start(cluster);
	job_start(job);
	job_run_to(job, 0);
	start_ns = cluster_now_ns(cluster);
	job_complete(job);
	took_ns = cluster_now_ns(cluster) - start_ns;
	cluster_close(cluster);
	return took_ns;
}

static void
small_operations_are_faster_in_a_tree(void)
{
	static const struct call calls[] = {
		{8, .collective = COLLECTIVE_ALLREDUCE},
		{300, .collective = COLLECTIVE_ALLREDUCE},
	};

	for (const struct call *call = calls; call < calls + ARRAY_SIZE(calls); call++) {
		double ratio = (double)latency_ns(PROTOCOL_FEATURES, *call) /
			       (double)latency_ns(PROTOCOL_FEATURES & ~FEATURE_TREES, *call);

		printf("%lu values on 49 hosts take %.2f of the time\n", call->count, ratio);
		CU_ASSERT(ratio < 0.8);
	}
}

int
main(int argc, char **argv)
{
	CU_TestInfo tests[] = {TEST(one_copy_of_a_sum_crosses_each_uplink),
			       TEST(only_sums_need_the_setting),
			       TEST(a_racks_aggregator_relieves_its_hosts),
			       TEST(a_large_group_joins_through_a_short_queue),
			       TEST(an_older_daemon_is_refused_with_the_reason),
			       TEST(ranks_must_agree_on_the_setting),
			       TEST(small_operations_are_faster_in_a_tree),
			       CU_TEST_INFO_NULL};
	uint32_t numbers[6];
	struct site site;

	if (argc == 1) {
		return run_tests(__FILE__, tests);
	}
	for (int i = 0; i < 6; i++) {
		numbers[i] = argc == 7 ? (uint32_t)strtoul(argv[i + 1], NULL, 10) : 0;
		if (numbers[i] == 0 || numbers[0] > MAX_RACKS) {
			fputs("Usage: test_racks [RACKS HOSTS_EACH MBPS UPLINK_MBPS MTU KIB]\n",
			      stderr);
			return 2;
		}
	}
	site = (struct site){numbers[0], numbers[1], numbers[2],
			     numbers[3], numbers[4], .sums = true};
	return measure(site, COLLECTIVE_ALLREDUCE, numbers[5] * KIB).percent_of_bound < 85;
}
