/* SPDX-License-Identifier: Apache-2.0 */
#include "cluster.h"

#include "reduce/reduce.h"
#include "tests/unit/random.h"
#include "util/alloc.h"
#include "util/util.h"

#include <stdarg.h>
#include <stdlib.h>

#define START_NS (10 * NS_PER_S)
#define PREEMPTED_NS (30 * NS_PER_MS)
#define STOPPING_NS (2 * NS_PER_S)

static struct cluster *g_cluster; /* for libsodium, whose callbacks have no context */

static void
print_line(const struct cluster *cluster, const char *format, va_list arguments)
{
	printf("  %.6f s: ", (double)cluster_now_ns(cluster) / NS_PER_S);
	vprintf(format, arguments);
	printf("\n");
}

void
cluster_trace(const struct cluster *cluster, const char *format, ...)
{
	va_list arguments;

	if (cluster->verbose) {
		va_start(arguments, format);
		print_line(cluster, format, arguments);
		va_end(arguments);
	}
}

void
cluster_broken(const struct cluster *cluster, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_line(cluster, format, arguments);
	va_end(arguments);
	if (cluster->explain != NULL) {
		cluster->explain();
	}
	fflush(stdout);
	abort();
}

uint64_t
cluster_pause_ns(struct cluster *cluster)
{
	uint32_t usual_ns = cluster->conditions.pause_ns;
	bool preempted = usual_ns > 0 && !cluster->conditions.never_preempted &&
			 random_chance(&cluster->random, 0.02);

	return 1 + random_between(&cluster->random, 0, preempted ? PREEMPTED_NS : usual_ns);
}

static uint32_t
random_word(void)
{
	return (uint32_t)random_next(&g_cluster->random);
}

static void
random_bytes(void *out, size_t bytes)
{
	for (size_t i = 0; i < bytes; i++) {
		((uint8_t *)out)[i] = (uint8_t)random_word();
	}
	if (bytes == sizeof(uint64_t)) {
		memcpy(out, &g_cluster->conditions.first_number, sizeof(uint32_t));
	}
}

static void
describe_node(struct node *node)
{
	uint32_t ip = FIRST_IP + node->index;

	snprintf(node->name, sizeof(node->name), "node%u", node->index);
	snprintf(node->address, sizeof(node->address), "10.0.%u.%u:%u", ip >> 8 & 0xff, ip & 0xff,
		 config_defaults.control.port);
	node->settings = config_defaults;
	node->settings.port.speed_mbps = 10000;
	node->info = (struct daemon_info){.version_min = PROTOCOL_VERSION_MIN,
					  .version_max = PROTOCOL_VERSION,
					  .features = PROTOCOL_FEATURES};
	snprintf(node->info.name, sizeof(node->info.name), "%s", node->name);
	snprintf(node->info.address, sizeof(node->info.address), "%s", node->address);
	node->buffers = 50000;
	node->has_port = true;
	for (uint32_t rail = 0; rail < MAX_RAILS; rail++) {
		node->nics[rail] = (struct nic){node, .index = rail};
	}
}

struct cluster *
cluster_open(uint32_t nodes, uint64_t seed)
{
	static randombytes_implementation seeded = {.random = random_word, .buf = random_bytes};
	struct cluster *cluster = g_cluster = must_alloc(1, sizeof(*cluster));

	randombytes_set_implementation(&seeded);
	if (sodium_init() < 0) {
		abort();
	}
	reduce_init();
	log_set_level(LEVEL_ERROR);
	*cluster = (struct cluster){
		.random = seed,
		.events.now_ns = START_NS,
		.conditions = {.latency_ns = 5000, .queue_packets = 4096, .pause_ns = 2000},
		.nodes = must_alloc(nodes, sizeof(*cluster->nodes)),
		.node_count = nodes,
	};
	for (uint32_t index = 0; index < nodes; index++) {
		cluster->nodes[index] = (struct node){cluster, .index = index};
		describe_node(&cluster->nodes[index]);
	}
	return cluster;
}

void
cluster_start(struct cluster *cluster)
{
	for (uint32_t index = 0; index < cluster->node_count; index++) {
		if (cluster->nodes[index].daemon == NULL) {
			node_start(&cluster->nodes[index]);
		}
	}
}

void
cluster_use_aggregators(struct cluster *cluster, uint32_t first)
{
	for (uint32_t index = first; index < cluster->node_count; index++) {
		cluster->nodes[index].settings.aggregator.serve = true;
		for (uint32_t host = 0; host < first; host++) {
			struct settings *settings = &cluster->nodes[host].settings;

			settings->aggregator.use[settings->aggregator.use_count++] =
				cluster->nodes[index].address;
		}
	}
}

void
node_set_rails(struct node *node, uint32_t count, bool one_subnet)
{
	for (uint32_t rail = 0; rail < count; rail++) {
		struct port_settings *port = &node->settings.ports[rail];

		*port = node->settings.port;
		port->device = "simulated";
		port->address = (struct subnet_address){
			FIRST_IP + (rail << RAIL_IP_SHIFT) + node->index, one_subnet ? 8 : 16};
	}
}

void
node_set_rack(struct node *node, uint32_t rack)
{
	node->rack = &node->cluster->racks[rack];
	snprintf(node->info.rack, sizeof(node->info.rack), "rack%u", rack);
}

uint32_t
cluster_features(const struct cluster *cluster)
{
	uint32_t features = UINT32_MAX;

	for (uint32_t index = 0; index < cluster->node_count; index++) {
		features &= cluster->nodes[index].info.features;
	}
	return features;
}

void
cluster_seal(struct cluster *cluster)
{
	static const struct cluster_key key = {{1}};

	for (uint32_t index = 0; index < cluster->node_count; index++) {
		cluster->nodes[index].key = &key;
		cluster->nodes[index].settings.control.seal = true;
	}
}

void
cluster_cut(struct cluster *cluster, struct cut cut)
{
	cluster->cuts[cluster->cut_count++] = cut;
}

void
cluster_isolate(struct cluster *cluster, uint32_t node)
{
	cluster_cut(cluster, (struct cut){node, ANY_NODE, .traffic = TRAFFIC_ALL});
	cluster_cut(cluster, (struct cut){ANY_NODE, node, .traffic = TRAFFIC_ALL});
}

void
cluster_heal(struct cluster *cluster)
{
	cluster->cut_count = 0;
	cluster_start(cluster);
	for (uint32_t index = 0; index < cluster->node_count; index++) {
		struct nic *nics = cluster->nodes[index].nics;

		for (struct nic *nic = nics; nic < nics + MAX_RAILS; nic++) {
			nic->drops_sent = nic->drops_received = nic->is_down = false;
		}
		daemon_thaw(cluster->nodes[index].daemon);
		cluster->nodes[index].daemon->control.self.draining = false;
	}
}

static void
ring(void *rung, uint64_t unused)
{
	*(bool *)rung = true;
}

void
cluster_run_for(struct cluster *cluster, uint64_t duration_ns)
{
	bool rung = false;

	events_add(&cluster->events, duration_ns, ring, &rung, 0);
	while (!rung) {
		events_run_next(&cluster->events);
	}
}

void
cluster_close(struct cluster *cluster)
{
	struct daemon *daemon;

	cluster->cut_count = 0;
	SLIST_FOREACH(daemon, &cluster->daemons, entry)
	{
		if (daemon->state != DAEMON_DEAD) {
			daemon_thaw(daemon);
			node_strike(daemon->node, DEATH_STOPPED);
		}
	}
	cluster_run_for(cluster, STOPPING_NS);
	SLIST_FOREACH(daemon, &cluster->daemons, entry)
	{
		if (daemon->state != DAEMON_DEAD) {
			cluster_broken(cluster, "%s does not stop", daemon->node->name);
		}
	}
	while (events_run_next(&cluster->events)) {
	}
	while ((daemon = SLIST_FIRST(&cluster->daemons)) != NULL) {
		SLIST_REMOVE_HEAD(&cluster->daemons, entry);
		daemon_free(daemon);
	}
	connections_free(cluster);
	free(cluster->events.heap);
	free(cluster->nodes);
	free(cluster);
}
