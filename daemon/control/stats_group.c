/* SPDX-License-Identifier: Apache-2.0 */
/* This daemon's part of a group, from its lanes' counters and its ranks' rings. */
#include "control/stats.h"

#include "control/switchml_group.h"
#include "core/util.h"

#include <inttypes.h>
#include <string.h>

#define GROUP_ID_TEXT_BYTES 17

bool
stats_may_see(const struct viewer *viewer, const struct group *group)
{
	for (uint32_t i = 0; i < group->local_count; i++) {
		if (group->local[i].user == viewer->user) {
			return true;
		}
	}
	return viewer->privileged;
}

static const char *
text_of_id(uint64_t id, char text[GROUP_ID_TEXT_BYTES])
{
	snprintf(text, GROUP_ID_TEXT_BYTES, "%016" PRIx64, id);
	return text;
}

struct group *
stats_find_group(const struct asker *asker, json_t *request)
{
	const char *wanted = json_string_value(json_object_get(request, "id"));
	char id[GROUP_ID_TEXT_BYTES];
	struct group *group;

	LIST_FOREACH (group, &asker->control->groups, entry) {
		if (wanted != NULL && strcmp(wanted, text_of_id(group->layout->id, id)) == 0 &&
		    stats_may_see(&asker->viewer, group)) {
			return group;
		}
	}
	return NULL;
}

void
stats_add_link(const struct group *group, uint32_t node, struct link_totals *totals)
{
	for (uint32_t lane = 0; group->lane_stats != NULL && lane < group->layout->lanes; lane++) {
		const struct link_stats *link = &group->lane_stats[lane].links[node];
		uint64_t rtt_ns = counter_get(&link->rtt_ns);

		totals->tx_packets += counter_get(&link->tx_packets);
		totals->tx_bytes += counter_get(&link->tx_bytes);
		totals->rx_packets += counter_get(&link->rx_packets);
		totals->rx_bytes += counter_get(&link->rx_bytes);
		totals->retransmits += counter_get(&link->retransmits);
		totals->timeouts += counter_get(&link->timeouts);
		totals->rtt_ns = MAX(totals->rtt_ns, rtt_ns);
	}
}

void
stats_put_link(json_t *object, const struct link_totals *totals)
{
	PUT_MEMBER(object, totals, tx_packets);
	PUT_MEMBER(object, totals, tx_bytes);
	PUT_MEMBER(object, totals, rx_packets);
	PUT_MEMBER(object, totals, rx_bytes);
	PUT_MEMBER(object, totals, retransmits);
	PUT_MEMBER(object, totals, timeouts);
	PUT_MEMBER(object, totals, rtt_ns);
}

void
stats_put_totals(json_t *object, const struct group_totals *totals)
{
	PUT_MEMBER(object, totals, operations);
	PUT_MEMBER(object, totals, bytes);
	PUT_MEMBER(object, totals, transfers);
	PUT_MEMBER(object, totals, transfer_bytes);
	PUT_MEMBER(object, totals, zero_blocks);
}

/* Each is the middle of its bucket, so it is within an eighth of the truth. */
static json_t *
describe_latency(const struct lane_stats *stats)
{
	static const struct {
		const char *key;
		uint64_t percent;
	} percentiles[] = {{"p50", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}};
	uint64_t at_most[LATENCY_BUCKETS], total = 0;
	json_t *latency = json_object();
	uint32_t bucket;

	for (bucket = 0; bucket < LATENCY_BUCKETS; bucket++) {
		total += stats == NULL ? 0 : counter_get(&stats->latency[bucket]);
		at_most[bucket] = total;
	}
	bucket = 0;
	for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++) {
		while (at_most[bucket] * 100 < total * percentiles[i].percent) {
			bucket++;
		}
		put_count(latency, percentiles[i].key,
			  (latency_bucket_floor_ns(bucket) + latency_bucket_floor_ns(bucket + 1)) /
				  2);
	}
	return latency;
}

/* The rank can write anything in its rings, which then misleads only about itself. */
static void
put_position(json_t *rank, const struct group *group, const struct ipc_rings *rings)
{
	uint32_t posted = rings->ops_posted, pending = 0;
	struct ipc_descriptor oldest;
	char text[CALL_TEXT_BYTES];
	uint64_t now_ns;

	for (uint32_t lane = 0; lane < group->layout->lanes; lane++) {
		uint32_t ahead = posted - (uint32_t)(rings->lanes[lane].position >> 32);

		pending = ahead <= IPC_RING_OPS ? MAX(pending, ahead) : pending;
	}
	put_count(rank, "posted", posted);
	put_count(rank, "pending", pending);
	if (pending > 0) {
		oldest = rings->ops[(posted - pending) % IPC_RING_OPS].descriptor;
		now_ns = clock_now_ns();
		json_object_set_new(rank, "call", json_string(call_describe(&oldest.call, text)));
		put_count(rank, "call_ns", now_ns - MIN(oldest.posted_ns, now_ns));
	}
}

static json_t *
describe_ranks(const struct group *group)
{
	json_t *ranks = json_array();

	for (uint32_t i = 0; group->lane_stats != NULL && i < group->local_count; i++) {
		const struct local_rank *local = &group->local[i];
		bool present = local->rings != NULL && local->client != NULL;
		json_t *rank = json_object();

		put_count(rank, "rank", group_rank_at(group->layout, group->layout->self, i));
		json_object_set_new(rank, "left", json_boolean(!present));
		put_count(rank, "waited_ns", counter_get(&group->lane_stats->waited_ns[i]));
		if (present) {
			PUT_MEMBER(rank, &local->client->credentials, pid);
			put_position(rank, group, local->rings);
		}
		json_array_append_new(ranks, rank);
	}
	return ranks;
}

static const char *
state_of(const struct group *group)
{
	if (group->error.code != 0) {
		return "failed";
	}
	if (!group->started) {
		return "forming";
	}
	return group->lanes_state == LANES_RUNNING ? "running" : "finishing";
}

json_t *
stats_describe_group(const struct group *group)
{
	const struct group_layout *layout = group->layout;
	const struct lane_stats *first_lane = group->lane_stats;
	struct group_totals totals = {0};
	struct link_totals links = {0};
	char id[GROUP_ID_TEXT_BYTES];
	json_t *object = json_pack(
		"{ss ss ss ss ss? ss}", "id", text_of_id(layout->id, id), "name", group->name,
		"role", group_is_aggregator(layout, layout->self) ? "aggregator" : "host", "state",
		state_of(group), "failure", group->error.code != 0 ? group->error.text : NULL,
		"notes", group->notes);

	PUT_MEMBER(object, layout, size);
	PUT_MEMBER(object, layout, hosts);
	put_count(object, "aggregators", layout->nodes - layout->hosts);
	PUT_MEMBER(object, layout, lanes);
	PUT_MEMBER(object, layout, mtu);
	PUT_MEMBER(object, group, window);
	put_count(object, "age_ns", group->started ? clock_now_ns() - group->started_ns : 0);
	put_count(object, "moving_ns", first_lane == NULL ? 0 : first_lane->moving_ns);
	group_add_totals(group, &totals);
	stats_put_totals(object, &totals);
	for (uint32_t node = 0; node < layout->nodes; node++) {
		stats_add_link(group, node, &links);
	}
	stats_put_link(object, &links);
	json_object_set_new(object, "latency_ns", describe_latency(first_lane));
	json_object_set_new(object, "switchml", switchml_group_describe(group));
	json_object_set_new(object, "ranks", describe_ranks(group));
	return object;
}
