/* SPDX-License-Identifier: Apache-2.0 */
#include "scenario.h"

#include "core/packet.h"
#include "core/util.h"
#include "tests/unit/random.h"

#include <inttypes.h>
#include <stdlib.h>

const char *const trouble_names[TROUBLE_COUNT] = {
	"no trouble",  "late rank",  "outage",	    "crash",	"partition",
	"killed rank", "stuck rank", "early leave", "mismatch", "narrow path",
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
	uint16_t *hosts = scenario->host_of_rank;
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
choose_cluster(struct scenario *scenario, uint64_t *random, uint32_t max_hosts)
{
	uint32_t hosts = choose_hosts(random);
	uint32_t window = RANDOM_PICK(random, 1, 4, 16, 64, 128, 700);
	bool mixed = random_chance(random, 30);

	scenario->hosts = hosts = MIN(hosts, max_hosts);
	scenario->nodes = hosts + (hosts > 2 ? RANDOM_PICK(random, 0, 0, 0, 1, 1, 2, 5) : 0);
	scenario->lanes =
		hosts > 20 ? 1 : RANDOM_PICK(random, 1, 1, 1, 2, 2, 3, 4, hosts > 4 ? 2 : 16);
	scenario->mtu = hosts > 20
				? GROUP_MIN_MTU
				: RANDOM_PICK(random, 576, 576, 576, 777, 1500, 1500, 9000, 9600);
	scenario->group_id = random_next(random) << 32;
	scenario->group_id |= choose_start(random);
	scenario->first_op = choose_start(random);
	place_ranks(scenario, random);
	for (uint32_t node = 0; node < scenario->nodes; node++) {
		scenario->speed_mbps[node] =
			mixed || node >= hosts ? RANDOM_PICK(random, 1000, 10000, 100000) : 10000;
		scenario->window[node] = mixed ? RANDOM_PICK(random, 1, 16, 128) : window;
	}
}

static void
choose_network(struct scenario *scenario, uint64_t *random)
{
	scenario->latency_ns = RANDOM_PICK(random, 1000, 5000, 50000, 500000);
	scenario->jitter_ns = RANDOM_PICK(random, 0, 0, 0, 2000, 100000, 2000000);
	scenario->flow_skew_ns = RANDOM_PICK(random, 0, 0, 5000, 200000);
	scenario->queue_packets = RANDOM_PICK(random, 4, 32, 256, 4096, 4096);
	scenario->loss_percent = RANDOM_PICK(random, 0, 0, 1, 1, 3, 10, 25);
	scenario->duplicate_percent = RANDOM_PICK(random, 0, 0, 1, 20);
	scenario->empty_pool_percent = RANDOM_PICK(random, 0, 0, 0, 0, 3, 30);
	scenario->pause_ns = RANDOM_PICK(random, 100, 2000, 20000, 500000);
	if (scenario->hosts > 20) {
		scenario->queue_packets = MAX(scenario->queue_packets, 256);
	}
}

static bool
is_possible(const struct scenario *scenario, enum trouble trouble)
{
	switch (trouble) {
	case TROUBLE_NONE:
		return true;
	case TROUBLE_OUTAGE:
	case TROUBLE_CRASH:
	case TROUBLE_PARTITION:
	case TROUBLE_NARROW_PATH:
		return scenario->hosts > 1;
	default:
		return scenario->size > 1;
	}
}

void
scenario_choose(struct scenario *scenario, uint64_t *random, uint32_t max_hosts)
{
	*scenario = (struct scenario){0};
	choose_cluster(scenario, random, max_hosts);
	choose_network(scenario, random);
	scenario->trouble = random_below(random, TROUBLE_COUNT);
	if (random_chance(random, 10)) {
		scenario->trouble = TROUBLE_MISMATCH;
	}
	if (random_chance(random, 35) || !is_possible(scenario, scenario->trouble)) {
		scenario->trouble = TROUBLE_NONE;
	}
	scenario->rank = random_below(random, scenario->size);
	scenario->node = random_below(random, scenario->nodes);
	do {
		scenario->other_node = random_below(random, scenario->hosts);
	} while (scenario->other_node == scenario->node && scenario->hosts > 1);
	scenario->narrow_bytes =
		random_between(random, 200, scenario->mtu - IP_UDP_HEADER_BYTES - 1);
}

void
scenario_print(const struct scenario *scenario, FILE *out)
{
	fprintf(out,
		"  %u ranks on %u hosts, %u aggregators, %u lanes, MTU %u, window %u, id %#" PRIx64
		", first op %#x\n",
		scenario->size, scenario->hosts, scenario->nodes - scenario->hosts, scenario->lanes,
		scenario->mtu, scenario->window[0], scenario->group_id, scenario->first_op);
	fprintf(out,
		"  latency %u ns, jitter %u ns, queue %u, loss %u%%, duplicates %u%%, empty pool "
		"%u%%\n",
		scenario->latency_ns, scenario->jitter_ns, scenario->queue_packets,
		scenario->loss_percent, scenario->duplicate_percent, scenario->empty_pool_percent);
	fprintf(out, "  %s (rank %u on host %u, or node %u to %u)\n",
		trouble_names[scenario->trouble], scenario->rank,
		scenario->host_of_rank[scenario->rank], scenario->node, scenario->other_node);
}

struct group_layout *
scenario_layout(const struct scenario *scenario, uint32_t self)
{
	struct group_layout *layout = group_layout_create(scenario->size, scenario->nodes);
	struct error error;

	layout->id = scenario->group_id;
	layout->lanes = scenario->lanes;
	layout->mtu = scenario->mtu;
	layout->self = self;
	for (uint32_t rank = 0; rank < scenario->size; rank++) {
		layout->host_of_rank[rank] = scenario->host_of_rank[rank];
	}
	for (uint32_t node = 0; node < scenario->nodes; node++) {
		snprintf(layout->node[node].name, NODE_NAME_BYTES, "node%u", node);
		layout->node[node].speed_mbps = scenario->speed_mbps[node];
	}
	if (group_layout_finish(layout, &error) != 0) {
		fprintf(stderr, "%s\n", error.text);
		abort();
	}
	return layout;
}
