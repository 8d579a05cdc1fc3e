/* SPDX-License-Identifier: Apache-2.0 */
#include "control/admin/report.h"

#include "util/util.h"

#include <inttypes.h>
#include <string.h>

#define ID_FORMAT "%016" PRIx64

bool
report_may_see(const struct viewer *viewer, const struct group *group)
{
	for (uint32_t i = 0; i < group->ranks.local_count; i++) {
		if (group->ranks.local[i].user == viewer->user) {
			return true;
		}
	}
	return viewer->privileged;
}

struct group *
report_find_group(const struct stats_connection *connection, json_t *request)
{
	const char *wanted = json_string_value(json_object_get(request, "id"));
	char id[sizeof("0123456789abcdef")];
	struct group *group;

	LIST_FOREACH (group, &connection->admin->groups->all, entry) {
		snprintf(id, sizeof(id), ID_FORMAT, group->layout->id);
		if (wanted != NULL && strcmp(wanted, id) == 0 &&
		    report_may_see(&connection->viewer, group)) {
			return group;
		}
	}
	return NULL;
}

/* Of one counter, over all lanes. A node of NO_NODE stands for all of them. */
static uint64_t
fold_links(const struct group *group, uint32_t node, size_t offset, bool takes_max)
{
	uint64_t result = 0;

	for (uint32_t lane = 0; group->lanes.stats != NULL && lane < group->layout->lanes; lane++) {
		uint32_t end = node == NO_NODE ? group->layout->nodes : node + 1;

		for (uint32_t i = node == NO_NODE ? 0 : node; i < end; i++) {
			const char *link = (const char *)&group->lanes.stats[lane].links[i];
			uint64_t value = counter_get((const counter *)(link + offset));

			result = takes_max ? MAX(result, value) : result + value;
		}
	}
	return result;
}

#define FOLD_LINKS(group, node, member, takes_max)                                                 \
	fold_links(group, node, offsetof(struct link_stats, member), takes_max)
#define ADD_LINKS(object, group, node, member)                                                     \
	add_count(object, #member, FOLD_LINKS(group, node, member, false))

/* A path is shared by groups, so the one that has used it last knows best. */
static void
add_path(json_t *object, const struct group *group, uint32_t node)
{
	static const char *const limits[LIMIT_COUNT] = {
		"sender", "receiver", "buffers", "ramp", "bandwidth", "competition", "ecn", "loss",
	};
	uint64_t measured_ns = FOLD_LINKS(group, node, measured_ns, true);
	uint64_t age_ns = group->self->now_ns - MIN(measured_ns, group->self->now_ns);
	json_t *known = json_object_get(object, "path");

	if (measured_ns > 0 && (known == NULL || age_ns < get_count(known, "age_ns"))) {
		json_object_set_new(
			object, "path",
			json_pack("{sI sI sI ss}", "age_ns", (json_int_t)age_ns, "least_rtt_ns",
				  (json_int_t)FOLD_LINKS(group, node, least_rtt_ns, true),
				  "rate_bps", (json_int_t)FOLD_LINKS(group, node, rate_bps, false),
				  "limit", limits[FOLD_LINKS(group, node, limit, true)]));
	}
}

void
report_add_link(json_t *object, const struct group *group, uint32_t node)
{
	uint64_t rtt_ns = FOLD_LINKS(group, node, rtt_ns, true);

	ADD_LINKS(object, group, node, tx_packets);
	ADD_LINKS(object, group, node, tx_bytes);
	ADD_LINKS(object, group, node, rx_packets);
	ADD_LINKS(object, group, node, rx_bytes);
	ADD_LINKS(object, group, node, retransmits);
	ADD_LINKS(object, group, node, timeouts);
	ADD_LINKS(object, group, node, ecn_marks);
	add_count(object, "rtt_ns", rtt_ns - MIN(rtt_ns, get_count(object, "rtt_ns")));
}

static void
add_operations(json_t *object, const struct group *group)
{
	static const struct lane_stats none;
	const struct lane_stats *lanes = group->lanes.stats != NULL ? group->lanes.stats : &none;

	for (uint32_t i = 0; i < (lanes == &none ? 1 : group->layout->lanes); i++) {
		ADD_MEMBER(object, &lanes[i], operations);
		ADD_MEMBER(object, &lanes[i], bytes);
		ADD_MEMBER(object, &lanes[i], transfers);
		ADD_MEMBER(object, &lanes[i], transfer_bytes);
		ADD_MEMBER(object, &lanes[i], zero_blocks);
		ADD_MEMBER(object, &lanes[i], packing_saved_bytes);
		ADD_MEMBER(object, &lanes[i], rail_moves);
	}
}

void
report_add_counters(json_t *counters, const struct group *group)
{
	uint64_t switch_operations = 0, switch_retransmits = 0;

	ADD_LINKS(counters, group, NO_NODE, rx_repeated);
	ADD_LINKS(counters, group, NO_NODE, rx_rejected);
	add_operations(counters, group);
	ADD_LINKS(counters, group, NO_NODE, retransmits);
	ADD_LINKS(counters, group, NO_NODE, timeouts);
	switchml_add_counts(group->with_switch, &switch_operations, &switch_retransmits);
	add_count(counters, "retransmits", switch_retransmits);
	add_count(counters, "switchml_operations", switch_operations);
}

void
report_add_peers(json_t *peers, const struct group *group, bool is_running)
{
	const struct group_layout *layout = group->layout;
	char address[ENDPOINT_TEXT_BYTES], key[NODE_NAME_BYTES + ENDPOINT_TEXT_BYTES];

	for (uint32_t node = 0; group_has_started(group) && node < layout->nodes; node++) {
		json_t *peer;

		if (!group_has_link(layout, node)) {
			continue;
		}
		endpoint_address(&layout->node[node].endpoint, address);
		/* Not by port: each job's private daemon has a new one. */
		snprintf(key, sizeof(key), "%s %s", layout->node[node].name, address);
		peer = json_pack("{ss ss ss}", "host", layout->node[node].name, "address", address,
				 "control_address", group->nodes.all[node].address);
		json_object_update_missing(peer, json_object_get(peers, key));
		add_count(peer, "groups", is_running);
		report_add_link(peer, group, node);
		if (is_running) {
			add_path(peer, group, node);
		} else {
			json_object_set_new(peer, "rtt_ns", json_integer(0));
		}
		json_object_set_new(peers, key, peer);
	}
}

/* Each is the middle of its bucket, so it is within an eighth of the truth. */
static json_t *
describe_latency(const struct lane_stats *stats)
{
	static const char *const keys[] = {"p50", "p90", "p99", "max"};
	static const uint64_t percents[] = {50, 90, 99, 100};
	uint64_t at_most[LATENCY_BUCKETS], total = 0;
	json_t *latency = json_object();
	uint32_t bucket;

	for (bucket = 0; bucket < LATENCY_BUCKETS; bucket++) {
		total += stats == NULL ? 0 : counter_get(&stats->latency[bucket]);
		at_most[bucket] = total;
	}
	bucket = 0;
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		while (at_most[bucket] * 100 < total * percents[i]) {
			bucket++;
		}
		add_count(latency, keys[i],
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
	uint64_t now_ns = group->self->now_ns;

	for (uint32_t lane = 0; lane < group->layout->lanes; lane++) {
		uint32_t ahead = posted - (uint32_t)(IPC_LANE(rings, lane)->position >> 32);

		pending = ahead <= IPC_RING_OPS ? MAX(pending, ahead) : pending;
	}
	add_count(rank, "posted", posted);
	add_count(rank, "pending", pending);
	if (pending > 0) {
		oldest = rings->ops[(posted - pending) % IPC_RING_OPS].descriptor;
		json_object_set_new(rank, "call", json_string(call_describe(&oldest.call, text)));
		add_count(rank, "call_ns", now_ns - MIN(oldest.posted_ns, now_ns));
	}
}

static json_t *
describe_ranks(const struct group *group)
{
	json_t *ranks = json_array();

	for (uint32_t i = 0; group->lanes.stats != NULL && i < group->ranks.local_count; i++) {
		const struct local_rank *local = &group->ranks.local[i];
		bool present = local->rings != NULL;
		json_t *rank = json_pack("{si sb}", "rank", (int)ranks_number_of(&group->ranks, i),
					 "left", !present);

		add_count(rank, "waited_ns", counter_get(&group->lanes.stats->waited_ns[i]));
		if (present) {
			ADD_MEMBER(rank, local->client, pid);
			put_position(rank, group, local->rings);
		}
		json_array_append_new(ranks, rank);
	}
	return ranks;
}

static const char *
state_of(const struct group *group)
{
	if (group->failure.error.code != 0) {
		return "failed";
	}
	if (!group_has_started(group)) {
		return "forming";
	}
	return group->state == GROUP_RUNNING ? "running" : "finishing";
}

static json_t *
describe_cause(const struct group *group)
{
	const struct group_layout *layout = group->layout;
	const struct failure *failure = &group->failure;
	uint32_t node = failure_node(failure, layout);

	if (failure->error.code == 0) {
		return json_null();
	}
	return json_pack("{ss ss? so}", "kind", failure_name(failure), "host",
			 node < layout->nodes ? layout->node[node].name : NULL, "rank",
			 failure_has_rank(failure, layout) ? json_integer(failure->rank)
							   : json_null());
}

static void
add_rails(json_t *object, const struct group *group)
{
	const struct group_layout *layout = group->layout;
	uint32_t used = layout->rails != NULL
				? rails_in_use(&layout->rails[layout->self], layout->lanes)
				: layout->nodes > 1;
	uint64_t moved = 0;

	for (uint32_t lane = 0; group->lanes.stats != NULL && lane < layout->lanes; lane++) {
		moved += lane_stats_moved_links(&group->lanes.stats[lane]);
	}
	add_count(object, "rails", (uint64_t)__builtin_popcount(used));
	add_count(object, "moved_links", moved);
}

json_t *
report_group(const struct group *group)
{
	const struct group_layout *layout = group->layout;
	const struct lane_stats *first_lane = group->lanes.stats;
	json_t *object =
		json_pack("{so ss ss ss ss? ss so so so so}", "id",
			  json_sprintf(ID_FORMAT, layout->id), "name", group->name, "role",
			  group_is_aggregator(layout, layout->self) ? "aggregator" : "host",
			  "state", state_of(group), "failure",
			  group->failure.error.code != 0 ? group->failure.error.text : NULL,
			  "notes", group->notes, "latency_ns", describe_latency(first_lane),
			  "switchml", switchml_describe(group->with_switch), "cause",
			  describe_cause(group), "ranks", describe_ranks(group));

	ADD_MEMBER(object, layout, size);
	ADD_MEMBER(object, layout, hosts);
	add_count(object, "aggregators",
		  (uint64_t)__builtin_popcountll(aggregators_serving(&group->aggregators)));
	add_count(object, "racks", layout->tree.of_racks ? layout->tree.branches : 1);
	json_object_set_new(object, "sums_in_racks", json_boolean(layout->sums_in_racks));
	ADD_MEMBER(object, layout, lanes);
	add_rails(object, group);
	ADD_MEMBER(object, layout, mtu);
	json_object_set_new(object, "sealed", json_boolean(layout->sealed));
	ADD_MEMBER(object, &group->lanes.reservation, window);
	add_count(object, "age_ns",
		  group_has_started(group) ? group->self->now_ns - group->started_ns : 0);
	add_count(object, "moving_ns", first_lane == NULL ? 0 : first_lane->moving_ns);
	add_operations(object, group);
	report_add_link(object, group, NO_NODE);
	return object;
}
