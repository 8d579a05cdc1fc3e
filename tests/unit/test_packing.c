/* SPDX-License-Identifier: Apache-2.0 */
/* When an lcore packs, against a model of a sender that a network or a CPU limits. */
#include "harness.h"
#include "proto/congestion/packing.h"
#include "util/util.h"

#define BLOCK_BYTES 8192

/* Rates are in bytes a nanosecond: of the wire, and of blocks before packing. */
struct sender {
	double network;
	double plain_cpu, packing_cpu;
	double own_share; /* of that CPU's work, which the lcore sees as its own */
	double kept;	  /* of a packed block */
};

static struct packing g_packing;
static uint64_t g_now_ns;

/* Returns the share of blocks that were packed. With nic_rate, they wait only in the network. */
static double
run_behind(struct sender sender, double nic_rate, uint32_t lcores, uint64_t duration_ms)
{
	uint64_t end_ns = g_now_ns + duration_ms * NS_PER_MS, blocks = 0, packed = 0;

	g_packing.link_rate = nic_rate > 0 ? nic_rate : sender.network;
	g_packing.share_rate = g_packing.link_rate / lcores;
	for (; g_now_ns < end_ns; blocks++) {
		bool packs = g_packing.on && (nic_rate == 0 || packing_link_is_loaded(&g_packing));
		uint32_t bytes = (uint32_t)(BLOCK_BYTES * (packs ? sender.kept : 1));
		double cpu_ns = BLOCK_BYTES / (packs ? sender.packing_cpu : sender.plain_cpu);
		uint64_t sent_ns = g_now_ns;

		packed += packs;
		g_packing.offered_bytes += packs ? BLOCK_BYTES : 0;
		g_packing.saved_bytes += BLOCK_BYTES - bytes;
		g_packing.busy_ns += (uint64_t)(cpu_ns * sender.own_share);
		g_now_ns += (uint64_t)MAX(cpu_ns, bytes / sender.network);
		packing_on_ack(&g_packing, bytes, sent_ns, g_now_ns);
	}
	return (double)packed / (double)blocks;
}

static double
run(struct sender sender, uint64_t duration_ms)
{
	return run_behind(sender, 0, 1, duration_ms);
}

static double
run_afresh(struct sender sender, uint64_t duration_ms)
{
	g_packing = (struct packing){0};
	return run(sender, duration_ms);
}

static void
it_packs_while_the_network_limits(void)
{
	CU_ASSERT(run_afresh((struct sender){0.125, 4, 2.5, 1, 0.5}, 1000) > 0.99);
	CU_ASSERT(run_afresh((struct sender){1.25, 4, 2.5, 1, 0.85}, 1000) > 0.99);
}

static void
it_does_not_even_try_while_the_lcore_is_busy(void)
{
	CU_ASSERT(run_afresh((struct sender){12.5, 4, 2.5, 1, 0.5}, 1000) == 0);
}

static void
it_packs_for_a_full_link_even_so(void)
{
	CU_ASSERT(run_afresh((struct sender){1.25, 1.4, 1.8, 1, 0.4}, 5000) > 0.9);
}

static void
a_burst_beyond_the_links_speed_is_forgotten(void)
{
	struct sender steady = {1.25, 4, 4, 1, 0.4}, burst = steady;

	burst.network *= 1.4;
	g_packing = (struct packing){0};
	for (int i = 0; i < 3; i++) {
		run_behind(burst, 1.25, 1, 70);
		CU_ASSERT(run_behind(steady, 1.25, 1, 2000) > 0.9);
	}
}

static void
an_lcore_packs_on_what_the_nics_other_lcores_leave_it(void)
{
	const struct sender idle = {0.9, 4, 4, 1, 0.4}, busy = {0.9, 1.1, 2.5, 1, 0.4};

	g_packing = (struct packing){0};
	CU_ASSERT(run_behind(idle, 1.25, 2, 5000) > 0.9);
	g_packing = (struct packing){0};
	CU_ASSERT(run_behind(busy, 1.25, 2, 5000) > 0.9);
}

static void
a_virtual_nic_beyond_its_speed_is_not_the_limit(void)
{
	g_packing = (struct packing){0};
	CU_ASSERT(run_behind((struct sender){2, 4, 4, 1, 0.4}, 1.25, 2, 2000) == 0);
}

static void
a_busy_lcore_that_only_passes_the_links_speed_does_not_try(void)
{
	g_packing = (struct packing){0};
	for (int i = 0; i < 10; i++) {
		CU_ASSERT(run((struct sender){1.25, 1.2, 0.9, 1, 0.4}, 50) == 0);
		CU_ASSERT(run((struct sender){1.25, 0.9, 0.7, 1, 0.4}, 100) == 0);
	}
}

static void
it_gives_up_when_another_cpu_limits(void)
{
	const struct sender senders[] = {{12.5, 0.4, 0.3, 0.25, 0.85},
					 {1.25, 0.08, 0.04, 0.25, 0.5}};

	for (size_t i = 0; i < ARRAY_SIZE(senders); i++) {
		run_afresh(senders[i], 2000);
		CU_ASSERT(run(senders[i], 20000) < 0.02);
	}
}

static void
it_follows_a_network_that_changes(void)
{
	struct sender slow = {0.125, 4, 2.5, 1, 0.5}, fast = {12.5, 4, 2.5, 1, 0.5}, slower = slow;

	slower.network /= 10;
	run_afresh(slow, 1000);
	CU_ASSERT(run(slower, 3000) > 0.95);
	run(fast, 1000);
	CU_ASSERT(run(fast, 1000) == 0);
	CU_ASSERT(run(slow, 3000) > 0.95);
}

static void
stalls_of_a_peer_do_not_make_trials_longer(void)
{
	struct sender busy = {12.5, 4, 2.5, 1, 0.5}, stalled = {0.5, 4, 2.5, 1, 0.5};

	run_afresh(busy, 100);
	for (uint32_t stall = 0; stall < 5; stall++) {
		run(stalled, 1000);
		CU_ASSERT(run(busy, 3000) < 0.3);
	}
}

static void
data_that_does_not_shrink_switches_it_off_on_a_fast_link(void)
{
	CU_ASSERT(run_afresh((struct sender){1.25, 4, 4, 1, 1}, 5000) < 0.15);
	run((struct sender){1.25, 4, 2.5, 1, 0.5}, 600);
	CU_ASSERT(g_packing.on);
}

static void
it_seldom_tries_data_that_does_not_shrink(void)
{
	uint32_t tries = 0;

	g_packing = (struct packing){0};
	for (uint32_t block = 0; block < 10000; block++) {
		if (packing_should_try(&g_packing)) {
			packing_note_try(&g_packing, false);
			tries++;
		}
	}
	CU_ASSERT(tries > 50 && tries < 100);
	packing_note_try(&g_packing, true);
	CU_ASSERT(packing_should_try(&g_packing));
}

RUN_TESTS(TEST(it_packs_while_the_network_limits),
	  TEST(it_does_not_even_try_while_the_lcore_is_busy),
	  TEST(it_packs_for_a_full_link_even_so), TEST(a_burst_beyond_the_links_speed_is_forgotten),
	  TEST(an_lcore_packs_on_what_the_nics_other_lcores_leave_it),
	  TEST(a_virtual_nic_beyond_its_speed_is_not_the_limit),
	  TEST(a_busy_lcore_that_only_passes_the_links_speed_does_not_try),
	  TEST(it_gives_up_when_another_cpu_limits), TEST(it_follows_a_network_that_changes),
	  TEST(stalls_of_a_peer_do_not_make_trials_longer),
	  TEST(data_that_does_not_shrink_switches_it_off_on_a_fast_link),
	  TEST(it_seldom_tries_data_that_does_not_shrink))
