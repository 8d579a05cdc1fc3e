/* SPDX-License-Identifier: Apache-2.0 */
/* Packing and the int8 wire save the time that their sizes promise, also in small packets. */
#include "script.h"

#define WARM_UP_OPS 2
#define TIMED_OPS 6

/* The simulator's f32 has four exponents and full fractions, so 64 values pack into 218 bytes. */
#define PACKED_F32 (218.0 / 256)

/* The least that any timed all-reduce took. */
struct outcome {
	uint64_t ns;
	uint64_t packets;
};

struct network {
	uint32_t hosts;
	uint32_t mbps;
	uint64_t count;	    /* of an all-reduce */
	uint32_t path_mbps; /* between the hosts, if it is slower than their NICs */
};

static const struct network slow = {4, 500, MIB / 2, 0}, fast = {2, 10000, 2 * MIB, 0};

static struct outcome
run(struct network network, uint32_t mtu, enum choice packing, enum wire wire,
    uint32_t last_features)
{
	struct cluster *cluster = cluster_open(network.hosts, 1);
	struct job *job;
	struct outcome best = {NEVER, UINT64_MAX};

	cluster->conditions.never_preempted = true;
	cluster->conditions.uplink_mbps = network.path_mbps;
	cluster->nodes[network.hosts - 1].info.features = last_features;
	for (struct node *node = cluster->nodes; node < cluster->nodes + network.hosts; node++) {
		node->settings.port.speed_mbps = network.mbps;
		node->settings.port.mtu = mtu;
		node->settings.port.packing = packing;
		if (network.path_mbps > 0) {
			node_set_rack(node, node->index);
		}
	}
	cluster_start(cluster);
	job = script_job(cluster, "job", network.hosts);
	workload_repeat(
		&job->workload, job->layout,
		(struct call){network.count, .collective = COLLECTIVE_ALLREDUCE, .wire = wire}, 0,
		WARM_UP_OPS + TIMED_OPS, &cluster->random);
	job->workload.plain = true;
	job_start(job);
	job_run_to(job, WARM_UP_OPS);
	for (uint32_t op = WARM_UP_OPS + 1; op < WARM_UP_OPS + TIMED_OPS; op++) {
		uint64_t start_ns = cluster_now_ns(cluster), packets = cluster->packets;

		job_run_to(job, op);
		best.ns = MIN(best.ns, cluster_now_ns(cluster) - start_ns);
		best.packets = MIN(best.packets, cluster->packets - packets);
	}
	job_complete(job);
	cluster_close(cluster);
	return best;
}

static void
expect_share(struct outcome outcome, struct outcome plain, double share, uint32_t mtu)
{
	double time = (double)outcome.ns / (double)plain.ns,
	       packets = (double)outcome.packets / (double)plain.packets;

	/* Acknowledgements do not shrink, and with jumbo frames are a third of the packets. */
	if (time > share * 1.08 || time < share * 0.94 || (mtu == 1500 && packets > share + 0.1)) {
		printf("%.3f of the time and %.3f of the packets, for %.3f of the bytes\n", time,
		       packets, share);
		CU_FAIL("out of proportion");
	}
}

static void
fewer_bytes_take_less_time_and_fewer_packets(void)
{
	for (uint32_t mtu = 1500; mtu <= 9000; mtu += 7500) {
		struct outcome plain = run(slow, mtu, CHOICE_NO, WIRE_NATIVE, PROTOCOL_FEATURES);

		expect_share(run(slow, mtu, CHOICE_AUTO, WIRE_NATIVE, PROTOCOL_FEATURES), plain,
			     PACKED_F32, mtu);
		expect_share(run(slow, mtu, CHOICE_NO, WIRE_INT8, PROTOCOL_FEATURES), plain,
			     34.0 / 128, mtu);
	}
}

/* On a fast link, credit runs out before any packet waits in the sender's queue. */
static void
a_fast_link_packs_too(void)
{
	expect_share(run(fast, 9000, CHOICE_AUTO, WIRE_NATIVE, PROTOCOL_FEATURES),
		     run(fast, 9000, CHOICE_NO, WIRE_NATIVE, PROTOCOL_FEATURES), PACKED_F32, 9000);
}

/* Packets wait at the bottleneck, and not in the sender's queue. */
static void
a_slow_path_behind_a_fast_nic_packs_too(void)
{
	for (uint32_t mbps = 400; mbps <= 1600; mbps *= 4) {
		struct network network = {2, 10000, 2 * MIB, mbps};

		expect_share(run(network, 9000, CHOICE_AUTO, WIRE_NATIVE, PROTOCOL_FEATURES),
			     run(network, 9000, CHOICE_NO, WIRE_NATIVE, PROTOCOL_FEATURES),
			     PACKED_F32, 9000);
	}
}

static void
a_group_with_an_older_daemon_does_not_pack(void)
{
	uint32_t older = PROTOCOL_FEATURES & ~FEATURE_PACKING;

	expect_share(run(slow, 9000, CHOICE_YES, WIRE_NATIVE, older),
		     run(slow, 9000, CHOICE_NO, WIRE_NATIVE, older), 1, 9000);
}

RUN_TESTS(TEST(fewer_bytes_take_less_time_and_fewer_packets), TEST(a_fast_link_packs_too),
	  TEST(a_slow_path_behind_a_fast_nic_packs_too),
	  TEST(a_group_with_an_older_daemon_does_not_pack))
