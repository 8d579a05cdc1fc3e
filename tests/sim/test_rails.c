/* SPDX-License-Identifier: Apache-2.0 */
/* Daemons with several NICs: how lanes are dealt to them, and how they leave one that dies. */
#include "script.h"

#define MBPS 100
#define OP_BYTES (256 * KIB)
#define MOVE_NS (350 * NS_PER_MS)    /* from a rail's death until its links have moved */
#define RETURN_NS (1100 * NS_PER_MS) /* from its repair until they are back */

enum fate { LINK_DOWN, DROPS_SENT, DROPS_RECEIVED, DROPS_BOTH, FATES };

static struct cluster *
open_rails(uint32_t hosts, uint32_t rails, uint32_t lcores, bool one_subnet)
{
	struct cluster *cluster = cluster_open(hosts, hosts + rails + lcores);

	cluster->conditions.never_preempted = true;
	cluster->conditions.rails_apart = !one_subnet;
	for (struct node *node = cluster->nodes; node < cluster->nodes + hosts; node++) {
		node->settings.port.speed_mbps = MBPS;
		node->settings.port.mtu = 9000;
		node->settings.port.packing = CHOICE_NO;
		node->settings.lcores.count = lcores;
		node_set_rails(node, rails, one_subnet);
	}
	return cluster;
}

static struct job *
make_job(struct cluster *cluster, uint32_t ops, uint64_t bytes)
{
	struct job *job = script_job(cluster, "job", cluster->node_count);

	cluster_start(cluster);
	workload_repeat(&job->workload, job->layout,
			(struct call){bytes / sizeof(float), .collective = COLLECTIVE_ALLREDUCE}, 0,
			ops, &cluster->random);
	job->workload.plain = job->workload.lingers = true;
	return job;
}

static const struct group *
group_on(const struct cluster *cluster, uint32_t node)
{
	return LIST_FIRST(&cluster->nodes[node].daemon->control.groups.all);
}

static uint64_t
moved_links(const struct cluster *cluster)
{
	uint64_t moved = 0;

	for (uint32_t node = 0; node < cluster->node_count; node++) {
		const struct group *group = group_on(cluster, node);

		for (uint32_t lane = 0; lane < group->layout->lanes; lane++) {
			moved += lane_stats_moved_links(&group->lanes.stats[lane]);
		}
	}
	return moved;
}

/* The speed of two hosts' all-reduce, as a multiple of MBPS. Leaves the group running. */
static double
measure(struct cluster *cluster)
{
	struct job *job = make_job(cluster, 2, 2 * MIB);
	uint64_t start_ns;

	job_start(job);
	job_run_to(job, 1);
	start_ns = cluster_now_ns(cluster);
	job_complete(job);
	return 2.0 * MIB * 8000 / MBPS / (double)(job->ranks[0].settled_ns - start_ns);
}

static void
set_fate(struct nic *nic, enum fate fate)
{
	nic->is_down = fate == LINK_DOWN;
	nic->drops_sent = fate == DROPS_SENT || fate == DROPS_BOTH;
	nic->drops_received = fate == DROPS_RECEIVED || fate == DROPS_BOTH;
}

static void
rails_add_up(void)
{
	static const uint32_t shapes[][2] = {{2, 1}, {4, 3}, {3, 6}};

	for (uint32_t run = 0; run < ARRAY_SIZE(shapes); run++) {
		struct cluster *cluster = open_rails(2, shapes[run][0], shapes[run][1], run % 2);

		CU_ASSERT(measure(cluster) >= 0.9 * shapes[run][0]);
		CU_ASSERT(moved_links(cluster) == 0);
		cluster_close(cluster);
	}
}

static void
a_dead_rails_lanes_spread_over_the_others(void)
{
	struct cluster *cluster = open_rails(2, 4, 12, false);

	set_fate(&cluster->nodes[1].nics[1], DROPS_BOTH);
	CU_ASSERT(measure(cluster) >= 2.5);
	CU_ASSERT(moved_links(cluster) == 6);
	cluster_close(cluster);
}

static void
unequal_hosts_use_what_both_have(void)
{
	static const struct {
		uint32_t mbps[2][4];
		bool one_subnet;
		uint32_t percent[2][4]; /* of the data */
	} cases[] = {
		{{{200, 50}, {200, 50}}, false, {{80, 20}, {80, 20}}},
		{{{200, 50}, {50, 200}}, false, {{50, 50}, {50, 50}}},
		{{{200, 50}, {50, 200}}, true, {{80, 20}, {20, 80}}},
		{{{300}, {100, 100, 100}}, true, {{100}, {33, 33, 33}}},
		{{{100, 100}, {100, 100, 100, 100}}, false, {{50, 50}, {50, 50, 0, 0}}},
		{{{100, 100, 100}, {150, 150}}, true, {{33, 33, 33}, {50, 50}}},
		{{{1000, 10}, {1000, 10}}, false, {{100, 0}, {100, 0}}},
	};

	for (uint32_t run = 0; run < ARRAY_SIZE(cases); run++) {
		struct cluster *cluster = open_rails(2, 1, 2, cases[run].one_subnet);

		for (struct node *node = cluster->nodes; node < cluster->nodes + 2; node++) {
			const uint32_t *mbps = cases[run].mbps[node->index];
			uint32_t count = 0;

			while (count < 4 && mbps[count] > 0) {
				count++;
			}
			node_set_rails(node, count, cases[run].one_subnet);
			while (count-- > 0) {
				node->settings.ports[count].speed_mbps = mbps[count];
			}
		}
		job_complete(make_job(cluster, 1, MIB));
		for (uint32_t i = 0; i < 2 * 4; i++) {
			const struct nic *nic = &cluster->nodes[i / 4].nics[i % 4];
			double share = 100 * (double)nic->bytes_sent / MIB;
			uint32_t expected = cases[run].percent[i / 4][i % 4];

			/* Headers and probes come on top. */
			CU_ASSERT(share >= 0.9 * expected && share <= 1.25 * expected);
		}
		CU_ASSERT(moved_links(cluster) == 0);
		cluster_close(cluster);
	}
}

static void
an_old_daemon_keeps_the_group_to_the_first_ports(void)
{
	struct cluster *cluster = open_rails(3, 2, 4, false);

	cluster->nodes[1].info.features = 0;
	job_complete(make_job(cluster, 2, OP_BYTES));
	CU_ASSERT(group_on(cluster, 0)->layout->lanes == 2);
	for (uint32_t node = 0; node < cluster->node_count; node++) {
		CU_ASSERT(cluster->nodes[node].nics[1].bytes_sent == 0);
	}
	cluster_close(cluster);
}

static void
a_group_uses_64_lcores_unless_a_library_is_old(void)
{
	for (uint32_t run = 0; run < 4; run++) {
		struct cluster *cluster = open_rails(1 + run / 2, 8, DAEMON_MAX_LCORES, false);
		struct job *job = make_job(cluster, 1, MIB);
		const struct group *group;
		uint64_t lcores = 0;

		job->ranks[0].join.features = run % 2 == 0 ? IPC_FEATURES : 0;
		job_complete(job);
		group = group_on(cluster, 0);
		for (uint32_t lane = 0; lane < group->layout->lanes; lane++) {
			lcores |= UINT64_C(1) << group->lanes.handles[lane].lcore;
		}
		CU_ASSERT(__builtin_popcountll(lcores) ==
			  (run % 2 == 0 ? IPC_MANY_LANES : IPC_MAX_LANES));
		for (uint32_t rail = 0; cluster->node_count > 1 && rail < 8; rail++) {
			CU_ASSERT(cluster->nodes[0].nics[rail].bytes_sent > MIB / 10);
		}
		cluster_close(cluster);
	}
}

static void
lanes_leave_a_dead_rail_and_come_back(void)
{
	for (uint32_t run = 0; run < FATES; run++) {
		uint32_t hosts = 2 + run % 2, rails = 2 + run / 2;
		struct cluster *cluster = open_rails(hosts, rails, run % 3 == 0 ? rails : 1, false);
		struct nic *nic = &cluster->nodes[run % hosts].nics[run % rails];
		struct job *job;
		uint32_t ops;

		if (run == DROPS_BOTH) {
			cluster_seal(cluster);
		}
		for (uint32_t i = 0; i < hosts * rails; i++) {
			cluster->nodes[i / rails].settings.ports[i % rails].speed_mbps = MBPS / 4;
			cluster->nodes[i / rails].settings.ports[i % rails].mtu = 1500;
		}
		job = make_job(cluster, 160, OP_BYTES / 4);
		job_start(job);
		job_run_to(job, 2);
		cluster_run_for(cluster, run * NS_PER_MS);
		set_fate(nic, run);
		ops = job->newest_op;
		cluster_run_for(cluster, MOVE_NS);
		CU_ASSERT(moved_links(cluster) == 2 * (uint64_t)(hosts - 1));
		CU_ASSERT(job->newest_op > ops + 1);
		cluster_run_for(cluster, TICK_MS * NS_PER_MS);
		CU_ASSERT(group_on(cluster, nic->node->index)->lanes.left_rails ==
			  1U << nic->index);
		cluster_heal(cluster);
		cluster_run_for(cluster, RETURN_NS);
		CU_ASSERT(moved_links(cluster) == 0);
		job_complete(job);
		cluster_close(cluster);
	}
}

static void
the_last_rail_carries_all_and_then_its_death_is_named(void)
{
	struct cluster *cluster = open_rails(2, 4, 4, false);
	struct job *job = make_job(cluster, 20, OP_BYTES);

	job_start(job);
	for (uint32_t rail = 0; rail < 3; rail++) {
		job_run_to(job, 2 + 2 * rail);
		set_fate(&cluster->nodes[rail % 2].nics[rail], DROPS_BOTH);
	}
	job_run_to(job, 9);
	CU_ASSERT(moved_links(cluster) == 6);
	set_fate(&cluster->nodes[1].nics[3], LINK_DOWN);
	script_expect_errors(job, PEER_TIMEOUT_NS, -EHOSTUNREACH, WORDS("node1", "no answer"));
	script_finish(job);
}

/* The second host has one NIC, which the first one's second does not reach. */
static void
a_group_forms_around_rails_that_do_not_meet(void)
{
	for (uint32_t run = 0; run < 2; run++) {
		struct cluster *cluster = open_rails(2, 2, 2, true);
		uint64_t start_ns = cluster_now_ns(cluster), packets;
		struct job *job;

		if (run == 0) {
			set_fate(&cluster->nodes[0].nics[0], LINK_DOWN);
		} else {
			cluster->conditions.rails_apart = true;
			cluster->nodes[1].settings.ports[1].device = NULL;
		}
		job = make_job(cluster, 2, OP_BYTES);
		job_complete(job);
		CU_ASSERT(job->ranks[0].settled_ns - start_ns < MOVE_NS);
		CU_ASSERT(moved_links(cluster) == 2);
		cluster_run_for(cluster, 3 * NS_PER_S);
		packets = cluster->packets;
		cluster_run_for(cluster, 3 * NS_PER_S);
		CU_ASSERT(cluster->packets == packets);
		cluster_close(cluster);
	}
}

static void
a_peer_that_is_held_up_moves_nothing(void)
{
	struct cluster *cluster = open_rails(2, 2, 2, false);
	struct job *job = make_job(cluster, 10, OP_BYTES);

	job_start(job);
	job_run_to(job, 2);
	node_strike(&cluster->nodes[1], DEATH_FROZEN);
	cluster_run_for(cluster, NS_PER_S);
	cluster_heal(cluster);
	job_complete(job);
	for (uint32_t lane = 0; lane < 2; lane++) {
		CU_ASSERT(group_on(cluster, 0)->lanes.stats[lane].rail_moves == 0);
	}
	cluster_close(cluster);
}

RUN_TESTS(TEST(rails_add_up), TEST(a_dead_rails_lanes_spread_over_the_others),
	  TEST(unequal_hosts_use_what_both_have),
	  TEST(an_old_daemon_keeps_the_group_to_the_first_ports),
	  TEST(a_group_uses_64_lcores_unless_a_library_is_old),
	  TEST(lanes_leave_a_dead_rail_and_come_back),
	  TEST(the_last_rail_carries_all_and_then_its_death_is_named),
	  TEST(a_group_forms_around_rails_that_do_not_meet),
	  TEST(a_peer_that_is_held_up_moves_nothing))
