/* SPDX-License-Identifier: Apache-2.0 */
#include "scenario.h"

#include "proto/link/wire.h"
#include "tests/unit/random.h"
#include "util/util.h"

#include <stdio.h>

const char *const trouble_names[TROUBLE_COUNT] = {
	"no trouble",  "late rank", "lost aggregator", "outage",      "dead daemon", "partition",
	"killed rank", "abort",	    "stuck rank",      "early leave", "mismatch",    "narrow path",
};

/* Every pair of hosts has a link, so large groups are dear and therefore rare. */
static uint32_t
choose_hosts(uint64_t *random)
{
	uint32_t draw = random_below(random, 1000);

	if (draw < 2) {
		return 256;
	}
	if (draw < 12) {
		return random_between(random, 21, 128);
	}
	return draw < 130 ? random_between(random, 9, 20)
			  : RANDOM_PICK(random, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8);
}

/* Ranks are dealt in runs or scattered; either way hosts are numbered by their lowest rank. */
static void
place_ranks(struct scenario *scenario, uint64_t *random)
{
	uint32_t most = scenario->hosts > 20 ? RANDOM_PICK(random, 1, 1, 2)
					     : RANDOM_PICK(random, 1, 1, 2, 3, 4, 8);
	uint16_t *hosts = scenario->placement;
	uint16_t numbers[GROUP_MAX_HOSTS] = {0};
	bool even = random_chance(random, 30);
	bool scattered = random_chance(random, 40);
	uint16_t seen = 0;

	for (uint32_t host = 0; host < scenario->hosts; host++) {
		for (uint32_t left = even ? most : random_between(random, 1, most); left > 0;
		     left--) {
			uint32_t place = scattered ? random_below(random, scenario->size + 1)
						   : scenario->size;

			hosts[scenario->size++] = hosts[place];
			hosts[place] = (uint16_t)host;
		}
	}
	for (uint32_t rank = 0; rank < scenario->size; rank++) {
		if (numbers[hosts[rank]] == 0) {
			numbers[hosts[rank]] = ++seen;
		}
		hosts[rank] = numbers[hosts[rank]] - 1;
	}
}

/* A counter's start, mostly just short of where it wraps or changes sign, in 16 or 32 bits. */
static uint32_t
choose_start(uint64_t *random)
{
	uint32_t edge = RANDOM_PICK(random, 0, 0, 1U << 31, 1U << 16, 1U << 15);

	return random_chance(random, 80)
		       ? edge - random_below(random, RANDOM_PICK(random, 4, 16, 200))
		       : (uint32_t)random_next(random);
}

static void
choose_nodes(struct scenario *scenario, uint64_t *random)
{
	struct cluster *cluster = scenario->cluster;
	uint32_t hosts = scenario->hosts;
	uint32_t lanes =
		hosts > 20 ? 1 : RANDOM_PICK(random, 1, 1, 1, 2, 2, 3, 4, hosts > 4 ? 2 : 16);
	uint32_t mtu = hosts > 20 ? GROUP_MIN_MTU
				  : RANDOM_PICK(random, 576, 576, 576, 777, 1500, 1500, 9000, 9600);
	uint32_t window = RANDOM_PICK(random, 1, 4, 16, 64, 128, 700);
	bool mixed = random_chance(random, 30);

	for (struct node *node = cluster->nodes; node < cluster->nodes + cluster->node_count;
	     node++) {
		struct settings *settings = &node->settings;
		bool differs = mixed || node->index >= hosts;

		settings->lcores.count = mixed ? random_between(random, 1, lanes) : lanes;
		settings->port.mtu = mtu;
		settings->port.speed_mbps =
			differs ? RANDOM_PICK(random, 1000, 10000, 100000) : 10000;
		settings->memory.window_kib =
			howmany((mixed ? RANDOM_PICK(random, 1, 16, 128) : window) * mtu, KIB);
		settings->port.packing =
			RANDOM_PICK(random, CHOICE_AUTO, CHOICE_YES, CHOICE_YES, CHOICE_NO);
		node->zero_copy = random_chance(random, 50);
		if (mixed && random_chance(random, 10)) {
			node->info.features = 0; /* as the first release */
		}
		/* Now and then the pool is so small that packets are kept on the heap. */
		node->buffers =
			RANDOM_PICK(random, 3, 16, 20000, 20000, 20000) * cluster->node_count;
	}
	cluster_use_aggregators(cluster, hosts);
}

static void
choose_conditions(struct conditions *conditions, uint64_t *random, uint32_t hosts)
{
	conditions->latency_ns = RANDOM_PICK(random, 1000, 5000, 50000, 500000);
	conditions->jitter_ns = RANDOM_PICK(random, 0, 0, 0, 2000, 100000, 2000000);
	conditions->flow_skew_ns = RANDOM_PICK(random, 0, 0, 5000, 200000);
	conditions->message_jitter_ns = RANDOM_PICK(random, 0, 10000, 1000000, 20000000);
	conditions->queue_packets = RANDOM_PICK(random, 4, 32, 256, 4096, 4096);
	conditions->loss_percent = RANDOM_PICK(random, 0, 0, 1, 1, 3, 10, 25);
	conditions->duplicate_percent = RANDOM_PICK(random, 0, 0, 1, 20);
	conditions->empty_pool_percent = RANDOM_PICK(random, 0, 0, 0, 0, 3, 30);
	conditions->pause_ns = RANDOM_PICK(random, 100, 2000, 20000, 500000);
	conditions->first_op = choose_start(random);
	conditions->first_number = choose_start(random);
	conditions->mark_packets = RANDOM_PICK(random, 0, 0, 1, 8);
	conditions->cross_percent = RANDOM_PICK(random, 0, 0, 0, 20, 50);
	/* Few pings fit in a timeout on such a path, so it loses little. */
	if (random_chance(random, 10)) {
		conditions->latency_ns = RANDOM_PICK(random, 5, 25, 50) * NS_PER_MS;
		conditions->loss_percent = MIN(conditions->loss_percent, 1);
	}
	if (hosts > 20) {
		conditions->queue_packets = MAX(conditions->queue_packets, 256);
	}
}

/* An aggregator may be in a rack that has no host. */
static void
choose_racks(struct scenario *scenario, uint64_t *random)
{
	struct cluster *cluster = scenario->cluster;
	uint32_t hosts = scenario->hosts, racks = RANDOM_PICK(random, 2, 2, 2, 3, 4, 6);
	bool scattered = random_chance(random, 50);

	if (hosts < 3 || !random_chance(random, 45)) {
		return;
	}
	for (uint32_t node = 0; node < cluster->node_count; node++) {
		node_set_rack(&cluster->nodes[node], scattered || node >= hosts
							     ? random_below(random, racks)
							     : node * racks / hosts);
	}
	cluster->conditions.uplink_mbps = RANDOM_PICK(random, 0, 1000, 10000, 100000);
	cluster->conditions.uplink_latency_ns = RANDOM_PICK(random, 0, 0, 50000, 2000000);
	cluster->sums_in_racks =
		random_chance(random, 70) && (cluster_features(cluster) & FEATURE_TREES);
}

static bool
can_take_over(const struct scenario *scenario)
{
	return scenario->cluster->node_count > scenario->hosts &&
	       (cluster_features(scenario->cluster) & FEATURE_TAKEOVER);
}

static bool
is_possible(const struct scenario *scenario, enum trouble trouble)
{
	switch (trouble) {
	case TROUBLE_NONE:
		return true;
	case TROUBLE_LOST_AGGREGATOR:
		return can_take_over(scenario);
	case TROUBLE_OUTAGE:
	case TROUBLE_DEAD_DAEMON:
	case TROUBLE_PARTITION:
	case TROUBLE_NARROW_PATH:
		return scenario->hosts > 1;
	default:
		return scenario->size > 1;
	}
}

static void
choose_trouble(struct scenario *scenario, uint64_t *random)
{
	const struct cluster *cluster = scenario->cluster;
	enum trouble trouble = random_below(random, TROUBLE_COUNT);

	if (random_chance(random, 20)) {
		trouble = RANDOM_PICK(random, TROUBLE_MISMATCH, TROUBLE_DEAD_DAEMON);
	}
	if (random_chance(random, 30) || !is_possible(scenario, trouble)) {
		trouble = TROUBLE_NONE;
	}
	scenario->strikes_join = random_chance(random, 25);
	scenario->rank = random_below(random, scenario->size);
	scenario->node = random_below(random, cluster->node_count);
	if (can_take_over(scenario) &&
	    (random_chance(random, 40) ||
	     (scenario->node >= scenario->hosts &&
	      (trouble == TROUBLE_DEAD_DAEMON || trouble == TROUBLE_PARTITION)))) {
		trouble = TROUBLE_LOST_AGGREGATOR;
	}
	scenario->trouble = trouble;
	do {
		scenario->other_node = random_below(random, scenario->hosts);
	} while (scenario->other_node == scenario->node && scenario->hosts > 1);
	scenario->death = random_below(random, DEATHS);
	scenario->traffic = RANDOM_PICK(random, TRAFFIC_DATA, TRAFFIC_CONTROL, TRAFFIC_ALL);
	scenario->narrow_bytes = random_between(
		random, 200, cluster->nodes[0].settings.port.mtu - IP_UDP_HEADER_BYTES - 1);
}

/* Draws from a stream of its own, so that a seed's other choices do not depend on these. */
static void
choose_rails(struct scenario *scenario, uint64_t random)
{
	struct cluster *cluster = scenario->cluster;
	uint32_t most = RANDOM_PICK(&random, 2, 2, 2, 3, 4, cluster->node_count > 3 ? 2 : 8);
	bool mixed = random_chance(&random, 40), one_subnet = random_chance(&random, 50);
	bool has_spare = !mixed && (cluster_features(cluster) & FEATURE_RAILS);

	if (cluster->node_count > 8 || !random_chance(&random, 30)) {
		return;
	}
	cluster->conditions.rails_apart = !one_subnet;
	for (struct node *node = cluster->nodes; node < cluster->nodes + cluster->node_count;
	     node++) {
		uint32_t count = mixed ? random_between(&random, 1, most) : most;

		node_set_rails(node, count, one_subnet);
		for (uint32_t rail = 1; mixed && rail < count; rail++) {
			node->settings.ports[rail].speed_mbps /= RANDOM_PICK(&random, 1, 1, 2, 4);
		}
		node->settings.lcores.count *= RANDOM_PICK(&random, 1, 1, 2);
		node->settings.lcores.count =
			MIN(node->settings.lcores.count, count * IPC_MAX_LANES);
	}
	/* Other troubles have deadlines and words of their own. */
	if (has_spare && scenario->trouble <= TROUBLE_LATE_RANK &&
	    cluster->conditions.loss_percent <= 10) {
		scenario->failing =
			&cluster->nodes[scenario->node].nics[random_below(&random, most)];
	}
}

void
scenario_choose(struct scenario *scenario, uint64_t seed, uint32_t max_hosts)
{
	uint32_t hosts = choose_hosts(&seed), aggregators;
	uint64_t *random;

	hosts = MIN(hosts, max_hosts);
	aggregators = hosts > 2 ? RANDOM_PICK(&seed, 0, 0, 0, 1, 1, 2, 5) : 0;
	*scenario = (struct scenario){cluster_open(hosts + aggregators, seed), .hosts = hosts};
	random = &scenario->cluster->random;
	place_ranks(scenario, random);
	choose_nodes(scenario, random);
	choose_conditions(&scenario->cluster->conditions, random, hosts);
	choose_racks(scenario, random);
	choose_trouble(scenario, random);
	choose_rails(scenario, ~*random);
	if (scenario->size <= 8 && random_chance(random, 15)) {
		scenario->idle_groups = random_between(random, 5, 30);
	}
}

void
scenario_print(const struct scenario *scenario)
{
	const struct cluster *cluster = scenario->cluster;
	const struct conditions *conditions = &cluster->conditions;
	const struct settings *first = &cluster->nodes[0].settings;

	printf("  %u ranks on %u hosts, %u aggregators; node0 has %u lcores, MTU %u, window %u "
	       "KiB\n",
	       scenario->size, scenario->hosts, cluster->node_count - scenario->hosts,
	       first->lcores.count, first->port.mtu, first->memory.window_kib);
	printf("  latency %u ns, jitter %u ns, queue %u, loss %u%%, duplicates %u%%, empty pool "
	       "%u%%, "
	       "first op %#x, first number %#x\n",
	       conditions->latency_ns, conditions->jitter_ns, conditions->queue_packets,
	       conditions->loss_percent, conditions->duplicate_percent,
	       conditions->empty_pool_percent, conditions->first_op, conditions->first_number);
	printf("  marks above %u, cross traffic %u%%, %u idle groups\n", conditions->mark_packets,
	       conditions->cross_percent, scenario->idle_groups);
	printf("  node0 has %u NICs%s\n", MAX(settings_port_count(first), 1),
	       scenario->failing != NULL ? ", and a node's NIC dies" : "");
	printf("  %s, with uplinks of %u Mb/s:", cluster->sums_in_racks ? "sums in racks" : "racks",
	       conditions->uplink_mbps);
	for (uint32_t node = 0; node < cluster->node_count && cluster->nodes[node].rack != NULL;
	     node++) {
		printf(" %td", cluster->nodes[node].rack - cluster->racks);
	}
	printf("\n  %s%s (rank %u on node%u, or node%u to node%u; death %d, traffic %d)\n",
	       trouble_names[scenario->trouble], scenario->strikes_join ? " at the join" : "",
	       scenario->rank, scenario->placement[scenario->rank], scenario->node,
	       scenario->other_node, scenario->death, scenario->traffic);
}
