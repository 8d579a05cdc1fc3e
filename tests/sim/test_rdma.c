/* SPDX-License-Identifier: Apache-2.0 */
/* Daemons that have both UDP and RDMA: which of the two a group runs on. */
#include "script.h"

/* Both give the same blocks, since a simulated rank knows their size before the plan. */
#define UDP_MTU 4130
#define RDMA_MTU 4122

/* The first `with_rdma` nodes have it as their second port. */
static struct cluster *
open_hosts(uint32_t nodes, uint32_t with_rdma, bool are_private)
{
	struct cluster *cluster = cluster_open(nodes, nodes + with_rdma);

	cluster->conditions.rails_apart = true;
	for (uint32_t i = 0; i < nodes; i++) {
		struct settings *settings = &cluster->nodes[i].settings;

		settings->is_private = are_private;
		settings->port.mtu = UDP_MTU;
		node_set_rails(&cluster->nodes[i], i < with_rdma ? 2 : 1, false);
		if (i < with_rdma) {
			settings->ports[1].device = VERBS_DEVICE;
			settings->ports[1].address = (struct subnet_address){0};
			settings->ports[1].mtu = RDMA_MTU;
		}
	}
	cluster_start(cluster);
	return cluster;
}

/* Runs the job to its end, and returns how long its first sum took, with the join. */
static uint64_t
check_job(struct job *job, struct cluster *cluster, uint32_t mtu, const char *note)
{
	uint64_t start_ns = cluster_now_ns(cluster), took_ns;
	const struct group *group;

	job_start(job);
	job_run_to(job, 1);
	took_ns = cluster_now_ns(cluster) - start_ns;
	group = LIST_FIRST(&cluster->nodes[0].daemon->control.groups.all);
	CU_ASSERT(group != NULL && group->layout->mtu == mtu &&
		  (note != NULL ? strstr(group->notes, note) != NULL : group->notes[0] == '\0'));
	job_complete(job);
	return took_ns;
}

static void
a_group_uses_rdma_only_if_every_host_has_it(void)
{
	struct cluster *cluster = open_hosts(4, 3, false);

	cluster->nodes[1].nics[0].is_down = true;
	check_job(SUMS(cluster, "all", 3, 0, 1, 2), cluster, RDMA_MTU, NULL);
	cluster->nodes[1].nics[0].is_down = false;
	cluster->nodes[1].nics[1].is_down = true;
	check_job(SUMS(cluster, "some", 3, 0, 1, 3), cluster, UDP_MTU,
		  "RDMA was left out: node0 has a port on RoCE v2 over IPv4, and node3 has none.");
	cluster_close(cluster);
}

static void
rdma_that_does_not_connect_costs_a_private_daemon_one_timeout(void)
{
	struct cluster *cluster = open_hosts(3, 3, true);

	cluster->nodes[2].nics[1].drops_received = true;
	CU_ASSERT(check_job(SUMS(cluster, "first", 3, 0, 1, 2), cluster, UDP_MTU,
			    "gave no answer") < PEER_TIMEOUT_NS);
	CU_ASSERT(check_job(SUMS(cluster, "second", 3, 0, 2), cluster, UDP_MTU,
			    "an earlier group found this") < PEER_TIMEOUT_NS / 10);
	cluster_close(cluster);
}

static void
a_service_tries_rdma_again(void)
{
	struct cluster *cluster = open_hosts(2, 2, false);

	cluster->nodes[1].nics[1].is_down = true;
	check_job(SUMS(cluster, "first", 3, 0, 1), cluster, UDP_MTU, "RDMA was left out");
	cluster->nodes[1].nics[1].is_down = false;
	check_job(SUMS(cluster, "second", 3, 0, 1), cluster, RDMA_MTU, NULL);
	cluster_close(cluster);
}

static void
with_neither_the_join_fails(void)
{
	struct cluster *cluster = open_hosts(2, 2, false);
	struct job *job = SUMS(cluster, "job", 3, 0, 1);

	cluster->nodes[1].nics[0].drops_sent = cluster->nodes[1].nics[1].drops_sent = true;
	job_start(job);
	script_expect_errors(job, 2 * PEER_TIMEOUT_NS, -EHOSTUNREACH, WORDS("UDP", "no answer"));
	script_finish(job);
}

RUN_TESTS(TEST(a_group_uses_rdma_only_if_every_host_has_it),
	  TEST(rdma_that_does_not_connect_costs_a_private_daemon_one_timeout),
	  TEST(a_service_tries_rdma_again), TEST(with_neither_the_join_fails))
