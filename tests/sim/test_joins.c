/* SPDX-License-Identifier: Apache-2.0 */
/* Joins that must be refused, and joins that must get through. */
#include "script.h"

#define AT_ONCE_NS (50 * NS_PER_MS)

static void
expect_refusal(struct job *job, uint64_t within_ns, int code, const char *const *words)
{
	job_start(job);
	script_expect_errors(job, within_ns, code, words);
}

static void
two_processes_claim_one_rank(void)
{
	struct job *job = SUMS(script_cluster(2, 0, 1), "job", 1, 0, 1);

	job->ranks[0].join.size = job->ranks[1].join.size = 3;
	job->ranks[0].join.rank = 1;
	expect_refusal(job, AT_ONCE_NS, -EEXIST, WORDS("rank 1", "node0", "node1"));
	script_finish(job);
}

static void
sizes_differ(void)
{
	struct job *job = SUMS(script_cluster(2, 0, 1), "job", 1, 0, 1);

	job->ranks[1].join.size = 3;
	expect_refusal(job, AT_ONCE_NS, -EPROTO,
		       WORDS("rank 0 on host node0 says 2", "rank 1 on host node1 says 3"));
	script_finish(job);
}

static void
a_running_job_keeps_its_name(void)
{
	struct cluster *cluster = script_cluster(2, 0, 1);
	struct job *running = SUMS(cluster, "job", 2, 0, 1);

	script_stall(running, 1);
	expect_refusal(SUMS(cluster, "job", 1, 0, 1), 1200 * NS_PER_MS, -EEXIST,
		       WORDS("group \"job\": a running job has that name"));
	expect_refusal(SUMS(cluster, "job", 1, 0, 1, 1), 1200 * NS_PER_MS, -EEXIST,
		       WORDS("group \"job\": a running job has that name"));
	script_release(running);
	job_complete(running);
	script_finish(running);
}

static void
a_name_is_free_as_soon_as_its_ranks_have_left(void)
{
	struct cluster *cluster = script_cluster(2, 0, 1);
	uint64_t since_ns = cluster_now_ns(cluster);

	cluster->conditions.message_jitter_ns = NS_PER_MS;
	for (uint32_t round = 0; round < 30; round++) {
		job_complete(SUMS(cluster, "job", 1, 0, 1));
	}
	CU_ASSERT(cluster_now_ns(cluster) - since_ns < NS_PER_S);
	cluster_close(cluster);
}

/* The old job's host has lost power, which the rendezvous does not know yet. */
static void
a_name_held_over_a_silent_connection_is_waited_for(void)
{
	struct cluster *cluster = script_cluster(3, 0, 1);
	struct job *old = SUMS(cluster, "job", 2, 0, 1);

	script_stall(old, 1);
	node_strike(&cluster->nodes[1], DEATH_POWER);
	rank_exit(&old->ranks[0]);
	cluster_run_for(cluster, NS_PER_S);
	job_complete(SUMS(cluster, "job", 1, 0, 2));
	script_finish(old);
}

static void
a_rank_that_never_joins_is_named(void)
{
	struct job *job = SUMS(script_cluster(3, 0, 1), "job", 1, 0, 1, 2);

	job_set_timeout(job, 3000);
	rank_start(&job->ranks[1]);
	rank_start(&job->ranks[2]);
	script_expect_errors(job, 3150 * NS_PER_MS, -ETIMEDOUT, WORDS("rank 0 never joined"));
	script_finish(job);
}

static void
a_name_like_the_survivors_has_no_timeout_of_its_own(void)
{
	struct cluster *cluster = script_cluster(2, 0, 1);
	struct job *job = SUMS(cluster, "survivors of the titanic", 1, 0, 1);

	rank_start(&job->ranks[0]);
	cluster_run_for(cluster, 60 * NS_PER_S);
	job_complete(job);
	cluster_close(cluster);
}

static void
the_rendezvous_may_start_after_other_ranks(void)
{
	struct cluster *cluster = cluster_open(2, 1);
	struct job *job = SUMS(cluster, "job", 1, 0, 1);

	node_start(&cluster->nodes[1]);
	rank_start(&job->ranks[1]);
	cluster_run_for(cluster, 20 * NS_PER_S);
	node_start(&cluster->nodes[0]);
	job_complete(job);
	cluster_close(cluster);
}

static void
a_tokens_daemon_is_not_waited_for_and_not_mistaken(void)
{
	for (int answers = 0; answers < 2; answers++) {
		struct cluster *cluster = cluster_open(2, 1);
		struct job *job = SUMS(cluster, "job", 1, 0, 1);

		job->ranks[1].join.host_tag = 1;
		node_start(&cluster->nodes[1]);
		if (answers) {
			node_start(&cluster->nodes[0]);
		}
		rank_start(&job->ranks[1]);
		script_expect_errors(
			job, (answers ? 0 : PEER_TIMEOUT_NS) + 150 * NS_PER_MS, -ENXIO,
			WORDS(answers ? "node0, which did not make it" : "does not answer",
			      "SML_SOCKET_IFNAME"));
		script_finish(job);
	}
}

/* The rendezvous's machine restarts, so node1's connection to it is dead and does not know it. */
static void
a_join_gets_past_a_dead_connection(void)
{
	for (uint32_t pause_ms = 0; pause_ms < 4000; pause_ms += 700) {
		struct cluster *cluster = script_cluster(2, 0, pause_ms);
		uint64_t since_ns;

		job_complete(SUMS(cluster, "first", 1, 0, 1));
		cluster_run_for(cluster, NS_PER_S);
		node_strike(&cluster->nodes[0], DEATH_POWER);
		cluster_run_for(cluster, pause_ms * NS_PER_MS);
		node_start(&cluster->nodes[0]);
		since_ns = cluster_now_ns(cluster);
		job_complete(SUMS(cluster, "second", 1, 0, 1));
		CU_ASSERT(cluster_now_ns(cluster) - since_ns < 2 * NS_PER_S);
		cluster_close(cluster);
	}
}

static void
a_join_is_repeated_only_once_for_a_rendezvous_that_died(void)
{
	struct cluster *cluster = script_cluster(2, 0, 1);
	struct job *job = SUMS(cluster, "second", 1, 0, 1);

	job_complete(SUMS(cluster, "first", 1, 0, 1));
	cluster_run_for(cluster, NS_PER_S);
	rank_start(&job->ranks[1]);
	node_strike(&cluster->nodes[0], DEATH_KILLED);
	script_expect_errors(job, NS_PER_S, -ECONNREFUSED, WORDS("The rendezvous at TCP 10.0.0.1"));
	script_finish(job);
}

static void
an_enrolment_that_never_got_through_harms_no_later_job(void)
{
	struct cluster *cluster = script_cluster(2, 0, 1);
	struct job *old = SUMS(cluster, "job", 1, 0, 1), *job = SUMS(cluster, "job", 1, 0, 1);

	cluster_isolate(cluster, 1);
	job_set_timeout(old, 500);
	rank_start(&old->ranks[1]);
	script_expect_errors(old, 600 * NS_PER_MS, -ETIMEDOUT, WORDS("10.0.0.1:7730"));
	cluster_heal(cluster);
	job_complete(job);
	cluster_close(cluster);
}

/* Node 2 advertises node 1's address, to which node 0 already has a connection. */
static void
the_wrong_daemon_is_noticed_on_a_cached_connection(void)
{
	struct cluster *cluster = cluster_open(3, 1);

	snprintf(cluster->nodes[2].info.address, sizeof(cluster->nodes[2].info.address), "%s",
		 cluster->nodes[1].address);
	cluster_start(cluster);
	job_complete(SUMS(cluster, "first", 1, 0, 1));
	expect_refusal(SUMS(cluster, "second", 1, 0, 2), NS_PER_S, -EHOSTUNREACH,
		       WORDS("node2", "another daemon answers there"));
	cluster_close(cluster);
}

static void
no_protocol_version_is_shared(void)
{
	struct cluster *cluster = cluster_open(2, 1);
	struct job *job = SUMS(cluster, "job", 1, 0, 1);

	cluster->nodes[0].info.version_min = 8;
	cluster->nodes[0].info.version_max = 9;
	cluster_start(cluster);
	rank_start(&job->ranks[1]);
	script_expect_errors(
		job, AT_ONCE_NS, -ECONNREFUSED,
		WORDS("no protocol version is shared: node0 speaks 8 to 9, and node1"));
	cluster_close(cluster);
}

static void
a_group_uses_what_all_its_daemons_share(void)
{
	struct cluster *cluster = cluster_open(3, 1);
	struct job *job = SUMS(cluster, "job", 2, 0, 1, 2);
	const struct group *group;

	cluster->nodes[1].info.version_max = 9;
	cluster->nodes[1].info.features = UINT32_MAX;
	cluster->nodes[2].info.features = 0;
	cluster_start(cluster);
	script_stall(job, 1);
	group = LIST_FIRST(&cluster->nodes[1].daemon->control.groups.all);
	CU_ASSERT_FATAL(group != NULL);
	CU_ASSERT(group->layout->version == PROTOCOL_VERSION && group->layout->features == 0);
	script_finish(job);
}

static void
daemons_need_the_same_key(void)
{
	static const struct cluster_key keys[] = {{{1}}, {{2}}};
	struct cluster *cluster = cluster_open(4, 1);
	struct job *other_key = SUMS(cluster, "job", 1, 0, 2),
		   *no_key = SUMS(cluster, "job", 1, 0, 3);

	cluster->nodes[0].key = cluster->nodes[1].key = &keys[0];
	cluster->nodes[2].key = &keys[1];
	cluster_start(cluster);
	job_complete(SUMS(cluster, "job", 1, 0, 1));
	rank_start(&other_key->ranks[1]);
	script_expect_errors(other_key, AT_ONCE_NS, -ECONNREFUSED,
			     WORDS("its cluster key differs"));
	rank_start(&no_key->ranks[1]);
	script_expect_errors(no_key, AT_ONCE_NS, -ECONNREFUSED,
			     WORDS("only one of the two daemons"));
	cluster_close(cluster);
}

static void
a_path_that_drops_large_frames_gives_the_size_that_passed(void)
{
	struct job *job = SUMS(script_cluster(3, 0, 1), "job", 1, 0, 1, 2);

	cluster_cut(job->cluster, (struct cut){ANY_NODE, 2, TRAFFIC_DATA,
					       .above_bytes = 1234 - IP_UDP_HEADER_BYTES});
	expect_refusal(job, PEER_TIMEOUT_NS, -EHOSTUNREACH,
		       WORDS("an MTU of 1234 passed, but port.mtu is 1500",
			     "to host node2 (rank 2) at UDP 10.0.0.3:7740"));
	script_finish(job);
}

static void
a_firewall_is_named_by_protocol_address_and_port(void)
{
	struct cluster *cluster = cluster_open(2, 1);
	struct job *job = SUMS(cluster, "job", 1, 0, 1);

	cluster->nodes[0].settings.lcores.count = 2;
	cluster_start(cluster);
	cluster_cut(cluster, (struct cut){ANY_NODE, ANY_NODE, TRAFFIC_DATA, .spared_lanes = 1});
	expect_refusal(job, PEER_TIMEOUT_NS, -EHOSTUNREACH, WORDS("UDP 10.0.0.", ":7741"));
	script_finish(job);
}

static void
a_host_without_a_port_is_named(void)
{
	struct cluster *cluster = cluster_open(2, 1);

	cluster->nodes[1].has_port = false;
	cluster_start(cluster);
	expect_refusal(SUMS(cluster, "job", 1, 0, 1), AT_ONCE_NS, -ECONNREFUSED,
		       WORDS("The daemon on node1 has no port"));
	job_complete(SUMS(cluster, "job", 1, 1, 1));
	cluster_close(cluster);
}

static void
a_dead_aggregator_is_left_out(void)
{
	for (enum death death = DEATH_KILLED; death < DEATHS; death++) {
		struct cluster *cluster = script_cluster(5, 2, death);
		struct job *job = SUMS(cluster, "job", 2, 0, 1, 2);
		const struct group *group;

		node_strike(&cluster->nodes[3], death);
		script_stall(job, 1);
		group = LIST_FIRST(&cluster->nodes[0].daemon->control.groups.all);
		CU_ASSERT_FATAL(group != NULL && group->layout->nodes == 4);
		CU_ASSERT(group != NULL &&
			  strstr(group->notes, "Aggregator 10.0.0.4:7730 was left out") != NULL);
		script_finish(job);
	}
}

RUN_TESTS(TEST(two_processes_claim_one_rank), TEST(sizes_differ),
	  TEST(a_running_job_keeps_its_name), TEST(a_name_is_free_as_soon_as_its_ranks_have_left),
	  TEST(a_name_held_over_a_silent_connection_is_waited_for),
	  TEST(a_rank_that_never_joins_is_named),
	  TEST(a_name_like_the_survivors_has_no_timeout_of_its_own),
	  TEST(the_rendezvous_may_start_after_other_ranks),
	  TEST(a_tokens_daemon_is_not_waited_for_and_not_mistaken),
	  TEST(a_join_gets_past_a_dead_connection),
	  TEST(a_join_is_repeated_only_once_for_a_rendezvous_that_died),
	  TEST(an_enrolment_that_never_got_through_harms_no_later_job),
	  TEST(the_wrong_daemon_is_noticed_on_a_cached_connection),
	  TEST(no_protocol_version_is_shared), TEST(a_group_uses_what_all_its_daemons_share),
	  TEST(daemons_need_the_same_key),
	  TEST(a_path_that_drops_large_frames_gives_the_size_that_passed),
	  TEST(a_firewall_is_named_by_protocol_address_and_port),
	  TEST(a_host_without_a_port_is_named), TEST(a_dead_aggregator_is_left_out))
